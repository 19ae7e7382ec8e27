# Table 3, row 3: one branch, which is also aligned.
_base_ = "full.py"

model = dict(decoder=dict(dual_branch=False))
