# What `ovtr finetune` runs: it learns an embedding for each class, and changes nothing else.
_base_ = ["ovtr_owlvit.py"]

names = ["object"]  # the command sets both uses of this, and ann_file
model = dict(
    detector=dict(learned_classes=dict(type="LearnedClasses", names=names)),
    criterion=dict(type="LearnedClassCriterion"),
)
frozen = ["tracker", "detector.calibrator"]

train_dataloader = dict(
    batch_size=1,  # an item is all the patches
    dataset=dict(
        _delete_=True,
        type="LabelledPatches",
        ann_file="data/labels",
        names=names,
        backbone=_base_.backbone,
        text_encoder=_base_.text_encoder,
    ),
)
train_cfg = dict(max_iters=200)
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=0.0), clip_grad=None)
log_level = "ERROR"
visualizer = None
