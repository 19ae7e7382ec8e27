# Table 3, row 1, and Table 7, row 3: one branch, and no alignment.
_base_ = "full.py"

model = dict(decoder=dict(dual_branch=False), head=dict(align_dims=None))
