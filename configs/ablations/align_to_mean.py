# Table 5: queries are aligned with the mean of text and image embeddings.
_base_ = "full.py"

model = dict(criterion=dict(align_to="mean"))
