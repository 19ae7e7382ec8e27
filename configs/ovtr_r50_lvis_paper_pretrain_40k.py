# Detection pretraining for ablations/, on the same image sample, which excludes the novel classes.
_base_ = "ovtr_r50_lvis_paper_pretrain.py"

train_dataloader = dict(dataset=dict(max_images=40_000, sample_seed=0))
