# Table 5: queries are aligned with text embeddings.
_base_ = "full.py"

model = dict(criterion=dict(align_to="text"))
