# A custom test set: a directory with videos or frames, and labels in any supported format.
# Set it with --cfg-options videos=DIR. The other test sets inherit from this one.
videos = "data/videos"

test_dataloader = dict(
    dataset=dict(
        type="LabelledVideos",
        # Only mmdet's inference_mot reads this. It changes no pixel: models resize frames.
        pipeline=[
            dict(type="TransformBroadcaster", transforms=[]),
            dict(type="mmdet.PackTrackInputs"),
        ],
    ),
    sampler=dict(type="WholeVideoSampler"),
)
test_cfg = dict(type="VideoTestLoop")
test_evaluator = dict(
    type="TrackingMetric",
    metric=["TETA", "HOTA"],
    # Matches generated names to labels. The ready-made models have already downloaded it.
    text_encoder=dict(type="HubTextEncoder", name="google/owlvit-base-patch32"),
)
