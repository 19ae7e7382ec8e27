# Stage 2 of the tiny model: the association head, on pairs of augmented images.
_base_ = "shapes_stage1.py"

model = dict(
    criterion=dict(_delete_=True, type="PairCriterion", weight=dict(type="ConsistencyFocalWeight")),
)
load_from = "work_dirs/shapes_stage1/iter_3000.pth"
load_from_help = "train configs/govtracker/shapes_stage1.py first"
frozen = ["detector", "generator"]

_pipeline = [
    dict(type="AffineMotion", scale=(0.8, 1.2), max_rotation=5),
    dict(type="DropTinyBoxes"),
    dict(type="PackTrackInputs"),
]
train_dataloader = dict(
    batch_size=8, dataset=dict(clip_length=2, seed=2, max_stride=1, pipeline=_pipeline)
)
train_cfg = dict(max_iters=20)  # short, so that stage 3 has a measurable effect
optim_wrapper = dict(optimizer=dict(lr=2e-3))
log_processor = dict(window_size=5)
default_hooks = dict(logger=dict(interval=5))
