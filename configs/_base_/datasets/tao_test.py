# TAO's test videos with BURST's labels.
_base_ = "tao_val.py"

test_dataloader = dict(dataset=dict(ann_file="annotations/tao_test_burst_v1.json"))
