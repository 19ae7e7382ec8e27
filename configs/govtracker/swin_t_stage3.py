# Stage 3: the association head again, on 24 consecutive frames of any videos, without labels.
_base_ = ["../govtracker_swin_t.py", "../_base_/schedules/adamw.py"]

model = dict(criterion=dict(type="CycleCriterion"))
load_from = "work_dirs/swin_t_stage2/epoch_6.pth"
load_from_help = "train stage 2, or set load_from to its checkpoint with --cfg-options"
frozen = ["detector", "generator"]

train_dataloader = dict(
    batch_size=1,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="UnlabelledClips",
        videos="data/tao/frames/train",
        clip_length=24,
        pipeline=[
            dict(
                type="TransformBroadcaster",
                transforms=[dict(type="Resize", scale=(1333, 800), keep_ratio=True)],
            ),
            dict(type="PackTrackInputs"),
        ],
    ),
)
train_cfg = dict(by_epoch=True, max_epochs=14)
optim_wrapper = dict(optimizer=dict(lr=2e-4, weight_decay=0.05))
