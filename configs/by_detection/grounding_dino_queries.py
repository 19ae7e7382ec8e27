# transformers' Grounding DINO, which takes any words, in front of the default tracker.
_base_ = "../_base_/models/by_detection.py"

model = dict(
    detector=dict(type="ZeroShotDetector", name="IDEA-Research/grounding-dino-tiny"),
    tracker=dict(_base_.affinity_tracker, birth_thr=0.35),
)
