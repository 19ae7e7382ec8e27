# A frozen OWL-ViT and the affinity tracker: the default with texts. Its weights ship with ovtr.
_base_ = [
    "_base_/models/affinity_tracker.py",
    "_base_/default_runtime.py",
    "_base_/hooks.py",
    "_base_/datasets/videos.py",
]

backbone = dict(type="OwlViT", name="google/owlvit-base-patch32")
text_encoder = dict(type="OwlViTTextEncoder", name=backbone["name"])
model = dict(
    type="TrackingByDetection",
    detector=dict(
        type="OwlViTDetector",
        backbone=backbone,
        text_encoder=dict(type="OwlViTTextEncoder"),
        calibrator=dict(type="Calibrator"),
    ),
    tracker=_base_.affinity_tracker,
    scheduler=dict(type="Scheduler", rate=4, idle_seconds=2.0, extra_rate=1.0),
    rotation=dict(type="RotationSearch"),
    zoom=dict(type="Zoom"),
    flow=dict(type="BoxFlow"),
    look_ahead=dict(type="LookAhead"),
    criterion=dict(type="DetectorCriterion"),
    reset_at_cuts=True,
    weights="ovtr_owlvit.safetensors",  # training starts from them too, unless this is None
)
inference = dict(precision="auto")

# Trains the calibrator on images. affinity_tracker.py and ovtr_owlvit_videos.py train the tracker.
frozen = ["tracker"]
train_dataloader = dict(
    batch_size=14,
    sampler=dict(type="InfiniteSampler"),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="CalibrationBatches",
        ann_file="data/images/train.json",
        num_photos=1500,
        cache_dir="work_dirs/owlvit_cache",
        backbone=backbone,
        text_encoder=text_encoder,
    ),
)
train_cfg = dict(by_epoch=False, max_iters=1200)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.02), clip_grad=dict(max_norm=1.0)
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.1, end=30),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=30),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2))
log_processor = dict(by_epoch=False, window_size=50)
randomness = dict(seed=0)
