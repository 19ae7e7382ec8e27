# OVTR as the paper describes and trains it, with the modules that the released code disables.
_base_ = "ovtr_r50_lvis.py"

model = dict(
    encoder=dict(fusion=dict(embed_dim=1024, num_heads=4, dropout=0.0), with_cp=True),
    decoder=dict(category_isolation=dict(ratio=3.5, train_ratio=3.5), content_isolation=True),
    criterion=dict(sampler=dict(counts="box_counts", power=0.65), align_mse=True),
)

# The paper's mosaic also mirrors single images.
train_pipeline = [dict(_base_.train_pipeline[0], flip_prob=0.5), *_base_.train_pipeline[1:]]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))

load_from = "work_dirs/ovtr_r50_lvis_paper_pretrain/epoch_24.pth"
load_from_help = "train ovtr_r50_lvis_paper_pretrain first, or name its checkpoint with load_from"

# Table 12 gives the backbone a learning rate, so only the rest of the encoder is frozen.
frozen = [
    f"encoder.{part}"
    for part in ("neck", "level_embed", "*layers", "selector", "content", "text_proj")
]
optim_wrapper = dict(
    optimizer=dict(lr=4e-5), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
train_cfg = dict(max_epochs=15)
param_scheduler = [dict(type="MultiStepLR", milestones=[10, 13], gamma=0.1)]
default_hooks = dict(unfreezing=dict(until=0), clip_length=dict(milestones=[4, 7, 14]))

inference = dict(
    weights_help="the authors released no weights with image-text fusion, so train your own "
    "(docs/training.md), or use their weights with --config ovtr_r50_lvis"
)
