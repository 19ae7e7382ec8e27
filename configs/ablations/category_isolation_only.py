# Table 4, row 2.
_base_ = "full.py"

model = dict(decoder=dict(content_isolation=False))
