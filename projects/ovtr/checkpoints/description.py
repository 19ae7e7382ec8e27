"""Checkpoint metadata: plain JSON data from which the model can be rebuilt."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from mmdet.registry import MODELS, TASK_UTILS

from ovtr.errors import InputError

FORMAT_VERSION = 1
# mmengine imports or unpickles the values of these keys.
UNSAFE_KEYS = ("_scope_", "custom_imports", "init_cfg")
UNSAVED_INFERENCE_KEYS = ("weights", "weights_help", "device")  # specific to one run
# The OpenMMLab modules that a stored config may use. Some full detectors execute a config file.
SAFE_MODULE_PREFIXES = (
    "mmcv.cnn.",
    "mmdet.models.backbones.",
    "mmdet.models.layers.",
    "mmdet.models.losses.",
    "mmdet.models.necks.",
    "mmdet.models.task_modules.",
)


class CheckpointInfo(msgspec.Struct):
    """Stored as JSON under the key `ovtr`. Readers ignore unknown fields."""

    format: int
    model: dict[str, Any]
    inference: dict[str, Any] = {}
    vocabulary: list[str] = []  # the class names of the training set

    @classmethod
    def from_config(
        cls, model: Mapping[str, Any], inference: Mapping[str, Any], vocabulary: Sequence[str]
    ) -> Self:
        """Build the metadata from the `model` and `inference` sections of a config."""
        model = {key: value for key, value in model.items() if key != "weights"}
        inference = {k: v for k, v in inference.items() if k not in UNSAVED_INFERENCE_KEYS}
        return cls(FORMAT_VERSION, to_plain_data(model), to_plain_data(inference), list(vocabulary))


def decode_metadata[Metadata](text: str, metadata_type: type[Metadata], path: Path) -> Metadata:
    """Decode the JSON `text` from the file `path`, after checking its `format` version."""
    try:
        fields = msgspec.json.decode(text, type=dict)
        if fields.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {fields['format']}, but this release supports up to "
                f"{FORMAT_VERSION}; upgrade ovtr"
            )
        return msgspec.convert(fields, metadata_type)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        raise InputError(f"{path} has invalid metadata: {error}") from error


def encode_metadata(metadata: msgspec.Struct) -> str:
    return msgspec.json.encode(metadata).decode()


def validate_stored_config(config: Mapping[str, Any], path: Path) -> None:
    """Raise `InputError` if building the `config` stored in `path` could import or execute code."""
    for component in iter_component_configs(config):
        if unsafe_keys := [key for key in UNSAFE_KEYS if key in component]:
            raise InputError(f"{path} is unsafe to load: its config has the key {unsafe_keys[0]}")
        if "type" in component and not _is_safe_type(component["type"]):
            raise InputError(
                f"{path} requires type={component['type']!r}, which is not registered or executes "
                "code; pass the --config that it was trained with"
            )


def iter_component_configs(config: Any) -> Iterator[Mapping[str, Any]]:
    """Yield every mapping nested in `config`, including `config` itself."""
    if isinstance(config, Mapping):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from iter_component_configs(value)


def _is_safe_type(name: Any) -> bool:
    if not isinstance(name, str):
        return False
    # `Registry.get` would import an unknown name.
    classes = {**MODELS.parent.module_dict, **MODELS.module_dict, **TASK_UTILS.module_dict}
    if name not in classes or getattr(classes[name], "runs_code", False):
        return False
    module_name = classes[name].__module__
    is_openmmlab = module_name.startswith(("mmcv", "mmdet", "mmengine"))
    return not is_openmmlab or module_name.startswith(SAFE_MODULE_PREFIXES)


def to_plain_data(value: Any, key: str = "") -> Any:
    """Convert the config `value` of `key` to JSON types, and drop the `UNSAFE_KEYS`."""
    if isinstance(value, Mapping):
        return {k: to_plain_data(v, k) for k, v in value.items() if k not in UNSAFE_KEYS}
    if isinstance(value, list | tuple | range):
        return [to_plain_data(item) for item in value]
    if key == "type":
        return value.removeprefix("mmdet.") if isinstance(value, str) else value.__name__
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str | int | float | None) or value in (math.inf, -math.inf):
        raise InputError(f"{key}={value!r} cannot be stored in a checkpoint; expected a JSON value")
    return value
