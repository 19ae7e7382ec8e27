# transformers' DETR, with COCO's classes, in front of the default tracker.
_base_ = "../_base_/models/by_detection.py"

model = dict(
    detector=dict(
        type="TransformersDetector",
        name="facebook/detr-resnet-50",
        # Fitted on 60 COCO images: half of the boxes that DETR scores 0.95 are true positives.
        presets={"facebook/detr-resnet-50": dict(size=480, calibration=(0.93, -2.7))},
    ),
    tracker=_base_.affinity_tracker,
    flow=dict(type="BoxFlow"),
    look_ahead=dict(type="LookAhead"),
)
