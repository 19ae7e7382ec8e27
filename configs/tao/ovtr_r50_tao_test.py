# OVTR on TAO's test set, with the same thresholds.
_base_ = "ovtr_r50_tao_val.py"

test_dataloader = dict(dataset=dict(ann_file="annotations/tao_test_burst_v1.json"))
