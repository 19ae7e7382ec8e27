# The baseline: a frozen OWL-ViT with OVTrack's association. Nothing in it is trained.
_base_ = ["_base_/default_runtime.py", "_base_/hooks.py", "_base_/datasets/videos.py"]

model = dict(
    type="TrackingByDetection",
    detector=dict(
        type="OwlViTDetector",
        backbone=dict(type="OwlViT", name="google/owlvit-base-patch32"),
        text_encoder=dict(type="OwlViTTextEncoder"),
    ),
    tracker=dict(
        type="Association",
        birth_thr=0.22,
        keep_thr=0.14,
        match_thr=0.55,
        overlap_thr=0.4,
        momentum=0.2,
        memory_frames=1,
        memory_seconds=3.0,
        motion_weight=0.15,
        sharpness=30.0,
    ),
    reset_at_cuts=True,
)
inference = dict(precision="auto")
