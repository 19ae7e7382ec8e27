# The same DETR in front of mmdet's ByteTracker, with its own thresholds.
_base_ = "detr_queries.py"

model = dict(tracker=dict(_delete_=True, type="ByteTracker"), flow=None, look_ahead=None)
