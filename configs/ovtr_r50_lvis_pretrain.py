# Detection pretraining, for both ovtr_r50_lvis and ovtr_lite_r50_lvis.
_base_ = [
    "_base_/models/ovtr_r50.py",
    "_base_/datasets/lvis_detection.py",
    "_base_/schedules/pretraining.py",
    "_base_/default_runtime.py",
]

model = dict(
    text_encoder=dict(embeddings="data/lvis/embeddings.safetensors"),
    decoder=dict(category_isolation=None, track_attn=False, text_position=True),
    updater=None,
    criterion=dict(
        type="PretrainingCriterion",
        sampler=dict(num_categories=13, power=1),
        image_embeddings="data/lvis/embeddings.safetensors",
    ),
)

load_from = "data/dino-4scale_r50.pth"
load_from_help = (
    "give mmdet's DINO checkpoint with --cfg-options load_from=https://download.openmmlab.com/"
    "mmdetection/v3.0/dino/dino-4scale_r50_8xb2-12e_coco/"
    "dino-4scale_r50_8xb2-12e_coco_20221202_182705-55b2bba2.pth, or another (docs/training.md)"
)

inference = dict(weights_help="train it first (docs/training.md)")
