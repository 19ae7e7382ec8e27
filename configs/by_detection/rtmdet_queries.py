# mmdet's RTMDet in front of the default tracker.
# It needs --checkpoint FILE_OR_URL: rtmdet_tiny_8xb32-300e_coco of mmdet's model zoo.
_base_ = "../_base_/models/by_detection.py"

model = dict(
    detector=dict(type="MMDetDetector", config="mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"),
    tracker=_base_.affinity_tracker,
)
