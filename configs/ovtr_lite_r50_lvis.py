# OVTR-Lite: no category isolation.
_base_ = "ovtr_r50_lvis.py"

model = dict(
    decoder=dict(category_isolation=None),
    tracker=dict(birth_thr=0.19, keep_thr=0.19, iou_thr=0.45),
)

inference = dict(
    weights_help="get the authors' ovtr_lite.pth (--checkpoint) from "
    "https://drive.google.com/file/d/1x6DciXsRIOzT24typcuryqmtdVJKnXZI/view "
    "and iou_neg5_ens.pth (--text-embeddings) from "
    "https://drive.google.com/file/d/1OYvyCQ_y65oq6SDJQKrVm3syzvXStL-0/view"
)
