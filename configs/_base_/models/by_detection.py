# What the configs in by_detection/ share. Each adds a detector and a tracker; see docs/parts.md.
_base_ = ["affinity_tracker.py", "../default_runtime.py", "../hooks.py", "../datasets/videos.py"]

model = dict(type="TrackingByDetection", reset_at_cuts=True)
inference = dict(rate=8)
