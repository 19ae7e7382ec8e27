# Detections from a file in front of the default tracker.
# Name the file with --cfg-options model.detector.path=FILE.
_base_ = "../_base_/models/by_detection.py"

model = dict(
    detector=dict(type="PublicDetections", path=None, ann_file=None),
    tracker=_base_.affinity_tracker,
    look_ahead=dict(type="LookAhead"),
    clip_boxes=False,  # public detections and their labels extend beyond the frame
)
inference = dict(rate=None)
