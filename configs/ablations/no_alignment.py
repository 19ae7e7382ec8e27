# Table 3, row 2: both branches, without the alignment head and loss.
_base_ = "full.py"

model = dict(head=dict(align_dims=None))
