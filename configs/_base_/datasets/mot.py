# MOTChallenge's sequences. Set another year or split with --cfg-options videos=DIR.
_base_ = "videos.py"

videos = "data/MOT17/train"
test_dataloader = dict(dataset=dict(words=dict(pedestrian="person")))
test_evaluator = dict(metric=["HOTA"], text_format="mot")
