# A tiny GOVTracker learns to detect and name generated shapes, from random weights, on a CPU.
_base_ = [
    "../_base_/models/govtracker_swin_t.py",
    "../_base_/datasets/shapes.py",
    "../_base_/hooks.py",
    "../_base_/default_runtime.py",
]

_norm = dict(num_groups=8)
model = dict(
    detector=dict(
        preprocessor=dict(size=64),
        encoder=dict(
            backbone=dict(
                _delete_=True,
                type="SwinTransformer",
                embed_dims=32,
                depths=(1, 2),
                num_heads=(2, 4),
                strides=(4, 2),
                window_size=4,
                mlp_ratio=2,
                drop_path_rate=0.0,
                out_indices=(1,),
            ),
            neck=dict(in_channels=[64], out_channels=64, norm_cfg=_norm, num_outs=2),
            embed_dims=64,
            feedforward_dims=128,
            num_layers=1,
            num_heads=4,
            num_levels=2,
        ),
        num_queries=10,
        num_layers=2,
        feedforward_dims=128,
        text_dims=32,
    ),
    generator=dict(
        name="google/flan-t5-small",  # for its tokenizer
        pretrained=False,
        in_channels=64,
        max_tokens=4,
        overrides=dict(
            d_model=32,
            dropout_rate=0.0,
            d_ff=64,
            d_kv=16,
            num_heads=2,
            num_layers=1,
            num_decoder_layers=1,
        ),
    ),
    association_head=dict(
        channels=64,
        strides=(8,),
        roi_size=3,
        head=dict(num_convs=1, num_groups=8, hidden_dims=128, embed_dims=32),
    ),
    naming=dict(type="TrackNaming"),
    criterion=dict(type="DetectAndNameCriterion", text_encoder=dict(type="HashedWordEncoder")),
)

train_dataloader = dict(batch_size=16, dataset=dict(clip_length=1))
train_cfg = dict(by_epoch=False, max_iters=3000)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1.5e-3, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=50, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=500, by_epoch=False, max_keep_ckpts=2))
log_processor = dict(by_epoch=False, window_size=50)
randomness = dict(seed=0)

test_dataloader = dict(dataset=dict(count=120))  # fewer videos leave AssocA too noisy
inference = dict(weights_help="train it with tools/train.py (docs/govtracker.md)")
