# Fine-tunes OVTR on your own COCO-format data. Only the four paths need changing.
_base_ = "ovtr_r50_lvis.py"

_annotations = "data/custom/annotations.json"
_images = None  # the root of its file names; None is the directory of the annotations
_embeddings = "data/custom/embeddings.safetensors"  # from `ovtr prepare embeddings`
load_from = "data/ovtr_5_frame.pth"
load_from_help = (
    "set load_from to the authors' ovtr_5_frame.pth or to a checkpoint of ovtr_r50_lvis, "
    "or train the config ovtr_tiny_custom, which needs no weights"
)

model = dict(
    text_encoder=dict(embeddings=_embeddings), criterion=dict(image_embeddings=_embeddings)
)
train_dataloader = dict(
    dataset=dict(
        ann_file=_annotations,
        image_root=_images,
        base_only=False,
        missing_help="set train_dataloader.dataset.ann_file to your annotations",
    )
)

# The embeddings may come from another encoder, so all modules that read them are trained.
new_modules = [*_base_.new_modules, "text_encoder"]
frozen = ["encoder.backbone", "encoder.neck", "encoder.level_embed", "encoder.layers"]
optim_wrapper = dict(optimizer=dict(lr=4e-5))
train_cfg = dict(max_epochs=12)
param_scheduler = [dict(type="MultiStepLR", milestones=[9], gamma=0.1)]
default_hooks = dict(unfreezing=dict(until=0), clip_length=dict(lengths=[2, 3], milestones=[6]))

inference = dict(weights_help="train it first (docs/training.md)")
