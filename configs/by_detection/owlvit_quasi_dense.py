# Our OWL-ViT, with its embeddings, in front of mmdet's QuasiDenseTracker.
_base_ = "../ovtrack_owlvit.py"

model = dict(tracker=dict(_delete_=True, type="QuasiDenseTracker", birth_thr=0.22))
