# Stage 2: the association head, on pairs that are augmented from single images.
_base_ = [
    "../govtracker_swin_t.py",
    "../_base_/datasets/lvis_clips.py",
    "../_base_/schedules/adamw.py",
]

model = dict(criterion=dict(type="PairCriterion", weight=dict(type="ConsistencyFocalWeight")))
load_from = "work_dirs/swin_t_stage1/epoch_20.pth"
load_from_help = "train stage 1, or set load_from to a GenerateU checkpoint with --cfg-options"
frozen, new_modules = ["detector", "generator"], ["association_head"]

train_dataloader = dict(batch_size=2, dataset=dict(clip_length=2, repeat_below=1e-3))
train_cfg = dict(by_epoch=True, max_epochs=6)
optim_wrapper = dict(optimizer=dict(lr=2e-3, weight_decay=0.05))
param_scheduler = dict(type="MultiStepLR", milestones=[3, 5], end=6)
