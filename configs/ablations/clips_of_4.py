# Table 8: clips grow to 4 frames only.
_base_ = "full.py"

default_hooks = dict(clip_length=dict(lengths=[2, 3, 4], milestones=[4, 7]))
