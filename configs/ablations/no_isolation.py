# Table 4, row 1, and Table 7, row 4: neither isolation.
_base_ = "full.py"

model = dict(decoder=dict(category_isolation=None, content_isolation=False))
