# Table 6: the updater reads the category-text branch.
_base_ = "full.py"

model = dict(updater=dict(source="cti"))
