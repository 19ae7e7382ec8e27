# Table 8: clips grow to 3 frames only.
_base_ = "full.py"

default_hooks = dict(clip_length=dict(lengths=[2, 3], milestones=[4]))
