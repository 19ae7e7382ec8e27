# The authors' 1 + 16 epochs of tracking, as one run. Epochs count from 0.
_base_ = "adamw.py"

frozen = ["encoder"]
new_modules = ["updater", "decoder.layers.*.track_attn"]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=17)
param_scheduler = [  # 2e-4, then 4e-5, then 4e-6
    dict(type="MultiStepLR", milestones=[1], gamma=0.2),
    dict(type="MultiStepLR", milestones=[14], gamma=0.1),
]
auto_scale_lr = dict(enable=False, base_batch_size=4)
default_hooks = dict(
    unfreezing=dict(
        type="StagedUnfreezingHook", modules=[*new_modules, "decoder.layers.0"], until=1
    ),
    clip_length=dict(type="ClipLengthHook", lengths=[2, 3, 4, 5], milestones=[5, 8, 15]),
)
