# Stage 3 of the tiny model: the association head, on unlabeled clips of 24 frames.
_base_ = "shapes_stage2.py"

model = dict(criterion=dict(_delete_=True, type="CycleCriterion"))
load_from = "work_dirs/shapes_stage2/iter_20.pth"
load_from_help = "train configs/govtracker/shapes_stage2.py first"

train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        type="SlowShapeClips",
        step=0.25,
        clip_length=24,
        seed=3,
        pipeline=[dict(type="PackTrackInputs")],
    ),
)
train_cfg = dict(max_iters=200)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
log_processor = dict(window_size=50)
default_hooks = dict(logger=dict(interval=10))
