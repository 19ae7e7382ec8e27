"""Finding and reading configs."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovtr import compat
from ovtr.errors import InputError
from ovtr.paths import CONFIGS

if TYPE_CHECKING:
    from mmengine.config import Config

DEFAULT_TEXT_CONFIG = "ovtr_owlvit"
DEFAULT_GENERATIVE_CONFIG = "govtracker_owlvit"
# Variables of the OWL-ViT configs. Their values are copied into `model` before options apply.
BACKBONE_VARIABLES = ("hub_name", "backbone", "text_encoder")


def find_config(name: str | Path) -> Path:
    """Return the file of a config. `name` is a path, or the name of a shipped config."""
    for path in (Path(name), CONFIGS / name, CONFIGS / f"{name}.py"):
        if path.is_file():
            return path
    config_names = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.py")))
    raise InputError(f"unknown config {name}: expected a file or one of {config_names}")


def load_config(
    name: str | Path, options: Mapping[str, Any] | None = None, *, for_runner: bool = True
) -> "Config":
    """Read a config and apply `options`. It may inherit from `ovtr::NAME.py` or `mmdet::...`.

    It registers our models, and `for_runner` also our data sets, loops and hooks.
    """
    path = find_config(name)
    from mmengine.config import Config
    from mmengine.utils import import_modules_from_strings

    compat.enable_package_bases()
    try:
        with compat.allow_byte_order_marks():
            config = apply_options(Config.fromfile(path, import_custom_modules=False), options)
        # Our modules come first, since they make mmdet importable.
        import_modules_from_strings("ovtr.engine" if for_runner else "ovtr.tracking")
        custom = config.get("custom_imports") or dict(imports=[])
        names = [custom["imports"]] if isinstance(custom["imports"], str) else custom["imports"]
        with _extend_import_path(path.parent, Path.cwd()):
            user_modules = [name for name in names if name != "ovtr.engine"]
            import_modules_from_strings(**dict(custom, imports=user_modules))
    except InputError:
        raise
    except Exception as error:  # a config is a program, so it can raise anything
        raise InputError(
            f"cannot read the config {path}: {_describe_error(error, path)}"
        ) from error
    return config


def apply_options(config: "Config", options: Mapping[str, Any] | None) -> "Config":
    """Override settings in place. Keys may be dotted paths."""
    detector = (config.get("model") or {}).get("detector") or {}
    has_named_backbone = "name" in (detector.get("backbone") or {})
    for key, value in (options or {}).items():
        if has_named_backbone and key.partition(".")[0] in BACKBONE_VARIABLES:
            raise InputError(f"{key}={value} has no effect; set model.detector.backbone.name")
        try:
            config.merge_from_dict({key: value})
        except (AssertionError, KeyError, TypeError) as error:
            raise InputError(f"cannot set {key}: the config has no such key") from error
    return config


@contextmanager
def _extend_import_path(*directories: Path) -> Iterator[None]:
    """Append `directories` to `sys.path` temporarily, for a user's `custom_imports`."""
    paths = [str(directory.resolve()) for directory in directories]
    sys.path.extend(paths)
    try:
        yield
    finally:
        for directory in paths:
            sys.path.remove(directory)


def _describe_error(error: Exception, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == path.absolute()]
    if isinstance(error, SyntaxError) and error.lineno:
        return f"line {error.lineno}: {error.msg}"
    location = f"line {lines[-1]}: " if lines else ""
    return f"{location}{' '.join(str(error).split()) or type(error).__name__}"
