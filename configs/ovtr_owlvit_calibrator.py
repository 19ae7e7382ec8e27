# The schedule with which the shipped calibrator of ovtr_owlvit was trained.
_base_ = ["ovtr_owlvit.py"]

train_dataloader = dict(batch_size=1, dataset=dict(num_photos=600, count=2048))
train_cfg = dict(max_iters=2000)
optim_wrapper = dict(optimizer=dict(lr=6e-3, weight_decay=0.05))
default_hooks = dict(checkpoint=dict(interval=2000), logger=dict(interval=200))
