# A smoke test of training: a tiny OVTR on generated shapes, in a few minutes and with no download.
_base_ = [
    "_base_/models/ovtr_tiny.py",
    "_base_/datasets/shapes.py",
    "_base_/schedules/from_scratch.py",
    "_base_/default_runtime.py",
]

inference = dict(
    weights_help="train it with tools/train.py, or try random weights with "
    "--cfg-options model.weights=random"
)
