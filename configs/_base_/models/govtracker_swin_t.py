# GOVTracker as its paper describes it, with the other settings from GenerateU and OVTrack.
model = dict(
    type="GOVTracker",
    detector=dict(
        type="DeformableObjects",
        preprocessor=dict(type="FramePreprocessor", size=800),
        encoder=dict(
            type="DeformableEncoder",
            backbone=dict(
                type="HubSwin",
                name="microsoft/swin-tiny-patch4-window7-224",
                embed_dims=96,
                depths=(2, 2, 6, 2),
                num_heads=(3, 6, 12, 24),
                window_size=7,
                drop_path_rate=0.3,
                out_indices=(1, 2, 3),
            ),
            neck=dict(
                type="ChannelMapper",
                in_channels=[192, 384, 768],
                out_channels=256,
                kernel_size=1,
                norm_cfg=dict(type="GN", num_groups=32),
                act_cfg=None,
                bias=True,
                num_outs=4,
            ),
            temperature=10000,
            offset=-0.5,
        ),
        num_queries=300,
        num_layers=6,
    ),
    generator=dict(
        type="NameGenerator",
        name="google/flan-t5-base",
        in_channels=256,
        beams=2,
        overrides=dict(dense_act_fn="gelu"),  # as GenerateU's weights expect
    ),
    association_head=dict(
        type="RoIEmbedder",
        channels=256,
        strides=(8, 16, 32, 64),
        head=dict(num_convs=4, num_groups=32, hidden_dims=1024, embed_dims=256),
    ),
    # The paper gives no thresholds. These two are untuned; the others are OVTrack's.
    tracker=dict(type="Association", birth_thr=0.3, keep_thr=0.1),
    naming=dict(type="FrameNaming"),  # ours is TrackNaming
)
