# A tiny OVTR that learns your own COCO-format data from random weights, on a CPU. It suits simple
# scenes, and checks a data set before the large model trains on it.
_base_ = [
    "_base_/models/ovtr_tiny.py",
    "_base_/datasets/videos.py",
    "_base_/schedules/from_scratch.py",
    "_base_/default_runtime.py",
]

model = dict(
    data_preprocessor=dict(size=128),
    text_encoder=dict(_delete_=True, type="HubTextEncoder", name="google/owlvit-base-patch32"),
    encoder=dict(
        backbone=dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(1, 2)),
        neck=dict(in_channels=[64, 128]),
        text_dims=512,
        num_queries=30,
    ),
    head=dict(align_dims=512),
    tracker=dict(birth_thr=0.4, keep_thr=0.3, max_tracks=30),
    criterion=dict(text_dims=512),
)

train_pipeline = [
    dict(
        type="TransformBroadcaster",
        transforms=[dict(type="Resize", scale=(213, 128), keep_ratio=True)],
    ),
    dict(type="RandomOcclusion", patches=(0, 2)),
    dict(type="ClipFlip", per_frame_prob=0),
    dict(type="AffineMotion", scale=(0.9, 1.1), max_rotation=3, max_shear=1, reach=(0.05, 0.1)),
    dict(type="TransformBroadcaster", transforms=[dict(type="YOLOXHSVRandomAug")]),
    dict(type="DropTinyBoxes", allow_empty=True),
    dict(type="PackTrackInputs"),
]
train_dataloader = dict(
    batch_size=4,
    num_workers=1,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(
        type="ImageClips",
        ann_file="data/custom/annotations.json",
        image_root=None,  # default: the directory of ann_file
        pipeline=train_pipeline,
    ),
)
train_cfg = dict(max_iters=2000)

inference = dict(weights_help="train it first (docs/training.md)")
