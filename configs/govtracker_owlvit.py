# GOVTracker on a frozen OWL-ViT: the default without words. See docs/govtracker.md.
_base_ = [
    "_base_/models/affinity_tracker.py",
    "_base_/datasets/videos.py",
    "_base_/default_runtime.py",
    "_base_/hooks.py",
]

hub_name = "google/owlvit-base-patch32"
attributes = ["black", "white", "grey", "brown", "red", "orange", "yellow", "green", "blue"]
attributes += ["purple", "pink", "wooden"]
memory_size = 2560

model = dict(
    type="GOVTracker",
    detector=dict(type="ObjectnessDetector", backbone=dict(type="OwlViT", name=hub_name)),
    tracker=dict(_base_.affinity_tracker, birth_thr=0.45, tentative_share=0.8),
    scheduler=dict(type="Scheduler", rate=4, idle_seconds=2.0, extra_rate=1.0),
    zoom=dict(type="Zoom"),
    flow=dict(type="BoxFlow"),
    look_ahead=dict(type="LookAhead"),
    generator=dict(
        type="GroundedNameGenerator",
        name="google/flan-t5-small",
        in_channels=512,
        memory_size=memory_size,
        num_tokens=4864,
    ),
    checker=dict(
        type="NameChecker",
        text_encoder=dict(type="HubTextEncoder", name=hub_name),
        attributes=attributes,
    ),
    naming=dict(type="TrackNaming"),  # the paper's is FrameNaming
    criterion=dict(type="CachedNamingCriterion"),
    reset_at_cuts=True,
    weights="govtracker_owlvit.safetensors",
)
inference = dict(precision="auto")

# Training starts from `model.weights`. The tracker has its own.
frozen = ["tracker"]
steps = 1400
train_dataloader = dict(
    batch_size=1,  # an item is 128 names and 512 patches
    sampler=dict(type="InfiniteSampler", shuffle=False),
    dataset=dict(
        type="NamingBatches",
        ann_file="data/images/train.json",
        name=hub_name,
        nouns=dict(attributes=attributes, memory_size=memory_size, withheld=500, compounds=40_000),
        photos=600,
        length=1_000_000,
        cache="work_dirs/cache/naming",
    ),
)
train_cfg = dict(by_epoch=False, max_iters=steps)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-4, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
    paramwise_cfg=dict(
        custom_keys={"objectness": dict(lr_mult=3, decay_mult=10), "updates.up": dict(lr_mult=30)}
    ),
    clip_grad=dict(max_norm=1.0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
    dict(type="LinearLR", start_factor=1, end_factor=0.01, by_epoch=False, begin=300, end=steps),
]
default_hooks = dict(
    statistics=dict(type="FitStatisticsHook"),
    checkpoint=dict(by_epoch=False, interval=250, max_keep_ckpts=2),
)
log_processor = dict(by_epoch=False, window_size=50)
randomness = dict(seed=0)
