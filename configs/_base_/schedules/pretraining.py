# The authors' 33 epochs of detection, from DINO. The first trains only what DINO lacks.
_base_ = "adamw.py"

_new = ["*text*", "head.log_scale", "head.bias", "head.align"]
new_modules = [*_new, "text_encoder"]

optim_wrapper = dict(
    optimizer=dict(lr=4e-4), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5)))
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=33)
param_scheduler = [dict(type="MultiStepLR", milestones=[1, 20], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=8)
default_hooks = dict(unfreezing=dict(type="StagedUnfreezingHook", modules=_new, until=1))
