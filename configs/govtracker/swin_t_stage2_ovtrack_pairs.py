# Stage 2 on the pairs that OVTrack's authors made with Stable Diffusion, as in the paper.
_base_ = "swin_t_stage2.py"

_pairs = "data/lvis/ovtrack_lvis_generated_image_pairs_repeat_1"
train_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="PublishedPairs",
        ann_file=f"{_pairs}.json",
        image_file=f"{_pairs}.h5",
        pipeline=_base_.train_pipeline,
    )
)
