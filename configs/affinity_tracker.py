# Trains the default tracker from random weights, on simulated boxes and on MOTChallenge sequences
# with public detections. The shipped weights come from DanceTrack's validation set.
_base_ = "by_detection/public_queries.py"

sequences = "data/dancetrack_val"  # set both uses of this
model = dict(
    detector=dict(path=sequences),
    tracker=dict(pretrained=False),
    criterion=dict(type="AffinityCriterion"),
)

steps = 3000
train_dataloader = dict(
    batch_size=1,  # an item is about 1,000 pairs for each network
    sampler=dict(type="InfiniteSampler", shuffle=False),
    collate_fn=dict(type="default_collate"),
    dataset=dict(type="AffinityClips", sequences=sequences, sequence_step=2, length=steps),
)
train_cfg = dict(by_epoch=False, max_iters=steps)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05), clip_grad=dict(max_norm=0.5)
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.1, end=50),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=300),
]
default_hooks = dict(
    examples=dict(type="CollectExamplesHook"),
    checkpoint=dict(by_epoch=False, interval=1000, max_keep_ckpts=2),
    logger=dict(interval=200),
)
log_processor = dict(by_epoch=False, window_size=200)
randomness = dict(seed=0)
