# For tiny models with random weights. The schedule's length is train_cfg.max_iters.
_base_ = "../hooks.py"

train_cfg = dict(type="IterBasedTrainLoop", max_iters=400)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=50, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(
    clip_length=dict(type="ClipLengthHook", lengths=[2, 3], milestones=[300], by_epoch=False),
    checkpoint=dict(interval=50, by_epoch=False, max_keep_ckpts=3),
    logger=dict(interval=25, log_metric_by_epoch=False),
)
log_processor = dict(by_epoch=False, window_size=25)
randomness = dict(seed=0)
