# The same images one at a time, with DETR's augmentation.
_base_ = "lvis_clips.py"

_resize = dict(
    type="RandomChoiceResize",
    scales=[(1333, side) for side in range(480, 801, 32)],
    keep_ratio=True,
)
_crop = [
    dict(type="RandomChoiceResize", scales=[(4200, s) for s in (400, 500, 600)], keep_ratio=True),
    dict(
        type="RandomCrop",
        crop_type="absolute_range",
        crop_size=(384, 600),
        allow_negative_crop=True,
    ),
]
train_pipeline = [
    dict(
        type="TransformBroadcaster",
        transforms=[
            dict(type="RandomFlip", prob=0.5),
            dict(type="RandomChoice", transforms=[[_resize], [*_crop, _resize]]),
        ],
    ),
    dict(type="DropTinyBoxes", allow_empty=True),
    dict(type="PackTrackInputs"),
]

train_dataloader = dict(batch_size=2, dataset=dict(clip_length=1, pipeline=train_pipeline))
