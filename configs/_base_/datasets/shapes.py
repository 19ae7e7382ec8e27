# Generated shapes. The test videos have another seed, so training never sees them.
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(type="ShapeClips", seed=0, pipeline=[dict(type="PackTrackInputs")]),
)

test_dataloader = dict(
    dataset=dict(
        type="ShapeVideos",
        seed=1,
        pipeline=[
            dict(type="TransformBroadcaster", transforms=[]),
            dict(type="mmdet.PackTrackInputs"),
        ],
    ),
    sampler=dict(type="WholeVideoSampler"),
)
test_cfg = dict(type="VideoTestLoop")
test_evaluator = dict(type="TrackingMetric", metric=["TETA", "HOTA"])
