# OVTR with small modules, which learns simple scenes on a CPU.
_base_ = "ovtr_r50.py"

_width = dict(embed_dims=64, feedforward_dims=128, num_heads=4)

model = dict(
    data_preprocessor=dict(size=64),
    text_encoder=dict(_delete_=True, type="HashedWordEncoder", dims=32),
    encoder=dict(
        backbone=dict(
            depth=18,
            base_channels=32,
            num_stages=2,
            strides=(1, 2),
            dilations=(1, 1),
            out_indices=(0, 1),
            frozen_stages=-1,
            norm_cfg=dict(type="GN", num_groups=8, requires_grad=True),
            norm_eval=False,
        ),
        neck=dict(in_channels=[32, 64], out_channels=64, norm_cfg=dict(num_groups=8), num_outs=2),
        num_layers=1,
        num_levels=2,
        text_dims=32,
        num_queries=12,
        **_width,
    ),
    decoder=dict(num_layers=2, cross_attn=dict(num_heads=4, num_levels=2), **_width),
    head=dict(embed_dims=64, num_layers=2, align_dims=32),
    updater=dict(**_width),
    tracker=dict(birth_thr=0.5, keep_thr=0.4, iou_thr=0.7, max_misses=3, max_tracks=16),
    # Training from random weights also needs losses on the encoder's proposals.
    criterion=dict(
        type="PretrainingCriterion", align_to="text", embed_dims=64, text_dims=32, num_layers=2
    ),
)
