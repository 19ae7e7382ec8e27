# GOVTrackB, with labels in TAO's format. Its paper mentions no majority vote.
_base_ = "tao_val.py"

videos = "data/govtrackb"
test_dataloader = dict(dataset=dict(ann_file="annotations.json"))
test_evaluator = dict(vote=False)
