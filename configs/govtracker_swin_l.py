# GOVTracker with Swin-L. To train it, make this the first base of each stage's config.
_base_ = "govtracker_swin_t.py"

model = dict(
    detector=dict(
        encoder=dict(
            backbone=dict(
                name="microsoft/swin-large-patch4-window12-384-in22k",
                embed_dims=192,
                depths=(2, 2, 18, 2),
                num_heads=(6, 12, 24, 48),
                window_size=12,
                drop_path_rate=0.2,
            ),
            neck=dict(in_channels=[384, 768, 1536]),
        )
    )
)
