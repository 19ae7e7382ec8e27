# Box AP on LVIS's validation images, each tracked as a video of one frame.
_base_ = "videos.py"

videos = "data/lvis"
test_dataloader = dict(dataset=dict(ann_file="annotations/lvis_v1_val.json"))
test_evaluator = dict(metric=["AP"])
