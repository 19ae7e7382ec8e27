# OVTR as its authors released and trained it.
_base_ = [
    "_base_/models/ovtr_r50.py",
    "_base_/datasets/lvis_clips.py",
    "_base_/schedules/tracking.py",
    "_base_/default_runtime.py",
]

model = dict(
    text_encoder=dict(embeddings="data/lvis/embeddings.safetensors"),
    criterion=dict(image_embeddings="data/lvis/embeddings.safetensors"),
)

load_from = "work_dirs/ovtr_r50_lvis_pretrain/epoch_33.pth"
load_from_help = (
    "train ovtr_r50_lvis_pretrain first, or take the authors' with --cfg-options "
    "load_from=ovtr_det_pretrain.pth model.text_encoder.embeddings=iou_neg5_ens.pth "
    "(docs/training.md)"
)

inference = dict(
    weights_help="get the authors' ovtr_5_frame.pth (--checkpoint) from "
    "https://drive.google.com/file/d/10GKAIBxAseTiXnJXV1MnxnJBTmOHVFh5/view "
    "and iou_neg5_ens.pth (--text-embeddings) from "
    "https://drive.google.com/file/d/1OYvyCQ_y65oq6SDJQKrVm3syzvXStL-0/view"
)
