# Table 4, row 3.
_base_ = "full.py"

model = dict(decoder=dict(category_isolation=None))
