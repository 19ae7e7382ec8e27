# The hooks of every run. A config's `default_hooks` and `custom_hooks` are added to these.
default_hooks = dict(
    setup=dict(type="ModelSetupHook"),
    finite_loss=dict(type="FiniteLossHook"),
    safe_checkpoint=dict(type="SafeCheckpointHook"),
    checkpoint=dict(
        type="CheckpointHook",
        interval=1,
        # For `save_best`: metric name suffixes for which greater or less is better.
        greater_keys=["OTA", "ETA", "IDF1", "/Ass", "/Det", "/Loc", "/Cls", "ReA", "/AP"],
        less_keys=["loss", "/IDSW", "/FP", "/FN"],
    ),
    logger=dict(type="LoggerHook"),
)
# Clips without objects and frozen modules both leave parameters without a gradient.
model_wrapper_cfg = dict(type="AnyDeviceDDP", broadcast_buffers=False, find_unused_parameters=True)
