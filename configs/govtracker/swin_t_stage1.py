# Stage 1: detection and naming. The paper does not name its data; any COCO-format file works.
_base_ = [
    "../govtracker_swin_t.py",
    "../_base_/datasets/lvis_detection.py",
    "../_base_/schedules/adamw.py",
]

model = dict(
    association_head=dict(head=None),
    criterion=dict(
        type="DetectAndNameCriterion",
        text_encoder=dict(
            type="OpenClipTextEncoder", name="ViT-L-14-336-quickgelu", templates=["a {}"]
        ),
    ),
)

train_cfg = dict(by_epoch=True, max_epochs=20)
optim_wrapper = dict(
    optimizer=dict(lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(_delete_=True, generator=dict(lr_mult=1.5))),
)
param_scheduler = dict(type="MultiStepLR", milestones=[18], end=20)
