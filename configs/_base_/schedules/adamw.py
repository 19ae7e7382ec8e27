# The optimizer settings shared by all stages.
_base_ = "../hooks.py"

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(custom_keys=dict(sampling_offsets=dict(lr_mult=0.1))),
    accumulative_counts=1,
)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3), logger=dict(interval=50))
log_processor = dict(window_size=50)
randomness = dict(seed=0)
