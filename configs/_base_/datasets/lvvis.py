# LV-VIS's validation set, after `ovtr prepare lvvis`.
_base_ = "tao_val.py"

videos = "data/LVVIS/val"
test_dataloader = dict(dataset=dict(ann_file="annotations.json", frame_root="JPEGImages"))
test_evaluator = dict(vote=False)
