default_scope = "mmdet"
custom_imports = dict(imports=["ovtr.engine"])

env_cfg = dict(mp_cfg=dict(mp_start_method="fork"), dist_cfg=dict(backend="nccl"))
log_level = "INFO"
visualizer = dict(
    type="mmdet.TrackLocalVisualizer",
    name="visualizer",
    vis_backends=[dict(type="LocalVisBackend")],
)

# How the model tracks, in the command, the Python API and tools/test.py.
inference = dict(
    weights_help="",  # where to get a checkpoint, if the model has no `weights`
    precision="fp32",  # fp32, half, int8, or auto: the fastest on the device
    rate=None,  # key frames a second, as --rate; None leaves them to model.scheduler
    # Also `masks` (True, or a part such as Sam2Masks) and `follower`: see docs/masks.md.
)
