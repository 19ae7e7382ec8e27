# Clips made from the base classes of LVIS, as `ovtr prepare lvis` writes them.
train_pipeline = [
    dict(type="DynamicMosaic", prob=0.5, size=(800, 1332)),
    dict(type="RandomOcclusion"),
    dict(type="ClipFlip"),
    dict(type="AffineMotion"),
    dict(type="TransformBroadcaster", transforms=[dict(type="YOLOXHSVRandomAug")]),
    dict(
        type="TransformBroadcaster",
        share_random_params=True,
        transforms=[
            dict(
                type="RandomChoiceResize",
                scales=[(1333, side) for side in range(640, 801, 32)],
                keep_ratio=True,
            ),
            # The mean color, which is zero after normalization.
            dict(type="Pad", size_divisor=32, pad_val=dict(img=(124, 116, 104))),
        ],
    ),
    dict(type="DropTinyBoxes"),
    dict(type="PackTrackInputs"),
]

train_dataloader = dict(
    batch_size=1,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="ImageClips",
        ann_file="data/lvis/train_base.json",
        image_root=None,  # the directory of ann_file
        base_only=True,
        repeat_below=0.006,
        missing_help="make it with `ovtr prepare lvis` (docs/training.md)",
        pipeline=train_pipeline,
    ),
)
