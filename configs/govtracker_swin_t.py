# The paper's GOVTracker. configs/govtracker/ holds its three training stages.
_base_ = [
    "_base_/models/govtracker_swin_t.py",
    "_base_/datasets/govtrackb.py",
    "_base_/default_runtime.py",
]

inference = dict(
    weights_help="its authors publish no weights. Train it (docs/govtracker.md), or take "
    "GenerateU's detector from https://huggingface.co/clin1223/GenerateU"
)
