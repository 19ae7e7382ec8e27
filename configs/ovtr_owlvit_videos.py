# Fine-tunes the default model's tracker on your labeled videos, by their ids.
_base_ = "ovtr_owlvit.py"

videos = "data/videos/val"  # to validate and test on
model = dict(criterion=dict(type="AffinityCriterion"))
frozen = ["detector"]
train_dataloader = dict(
    batch_size=1,  # an item is about 1,000 pairs for each network
    dataset=dict(
        _delete_=True,
        type="VideoProposalClips",
        data_root="data/videos/train",
        cache_dir="work_dirs/cache/proposals",
    ),
)
train_cfg = dict(max_iters=200, val_interval=100)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]

val_dataloader = _base_.test_dataloader
val_cfg = dict(type="VideoValLoop")
val_evaluator = dict(type="TrackingMetric", metric=["HOTA"])
default_hooks = dict(
    proposals=dict(type="RecordProposalsHook"),
    examples=dict(type="CollectExamplesHook", initial_clips=60),
    checkpoint=dict(interval=100, save_best="track/HOTA"),
    logger=dict(log_metric_by_epoch=False),
)
