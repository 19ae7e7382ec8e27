# Table 7, row 2: one branch and no isolation.
_base_ = "cti_only.py"

model = dict(decoder=dict(category_isolation=None, content_isolation=False))
