# Detection pretraining for ovtr_r50_lvis_paper, on the paper's schedule (its Table 11).
_base_ = "ovtr_r50_lvis_pretrain.py"

model = dict(
    encoder=dict(fusion=dict(embed_dim=1024, num_heads=4, dropout=0.0)),
    decoder=dict(text_position=False),
    criterion=dict(
        sampler=dict(num_categories=250, counts="box_counts", power=0.65),
        align_mse=True,
        weights=dict(text=0.0),
    ),
)

new_modules = [*_base_.new_modules, "encoder.fusion_layers"]
optim_wrapper = dict(
    optimizer=dict(lr=2e-4), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
train_cfg = dict(max_epochs=24)
param_scheduler = [dict(type="MultiStepLR", milestones=[10, 20], gamma=0.1)]
default_hooks = dict(unfreezing=dict(until=0))
