# The complete model of Tables 3 to 8. As in the paper's section 4.5, it trains on 40,000 images,
# and TAO's classes that are in none of them count as novel.
_base_ = ["../ovtr_r50_lvis_paper.py", "../_base_/datasets/tao_val.py"]

_sample = dict(max_images=40_000, sample_seed=0)
train_dataloader = dict(dataset=_sample)
test_evaluator = dict(
    trained_on=dict(ann_file=_base_.train_dataloader.dataset.ann_file, base_only=True, **_sample)
)

load_from = "work_dirs/ovtr_r50_lvis_paper_pretrain_40k/epoch_24.pth"
load_from_help = "train ovtr_r50_lvis_paper_pretrain_40k first, or name a checkpoint with load_from"
