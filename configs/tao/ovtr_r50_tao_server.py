# OVTR on TAO's official test file, which has no boxes. It writes the archive for the test server.
_base_ = "ovtr_r50_tao_val.py"

test_dataloader = dict(dataset=dict(ann_file="annotations/test_without_annotations.json"))
test_evaluator = dict(format_only=True)
