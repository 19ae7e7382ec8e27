# mmdet's Faster R-CNN in front of mmdet's OC-SORT.
# It needs --checkpoint FILE_OR_URL: faster-rcnn_r50_fpn_1x_coco of mmdet's model zoo.
_base_ = "../_base_/models/by_detection.py"

model = dict(
    detector=dict(type="MMDetDetector", config="mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"),
    tracker=dict(type="OCSORTTracker"),
)
