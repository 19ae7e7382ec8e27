# Table 8: clips keep 2 frames.
_base_ = "full.py"

default_hooks = dict(clip_length=dict(lengths=[2], milestones=[]))
