# TAO's validation set under LVIS v1 ids, with the majority vote of OVTrack and OVTR.
_base_ = "videos.py"

videos = "data/tao"
test_dataloader = dict(
    dataset=dict(ann_file="annotations/validation_ours_v1.json", frame_root="frames")
)
test_evaluator = dict(
    metric=["TETA"], vote=True, text_encoder=dict(_delete_=True, type="OpenClipTextEncoder")
)
