"""The model fingerprint by which `--resume` decides whether saved results are still valid."""

import hashlib
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any, Protocol

import torch
from mmdet.registry import MODELS, TASK_UTILS

from ovtr.checkpoints.description import iter_component_configs
from ovtr.files import compute_digest, find_config_paths, get_file_stamps
from ovtr.paths import PACKAGE


class ConfiguredModel(Protocol):
    """A module that records its config and the files that its weights were loaded from."""

    settings: dict[str, Any]
    weight_files: list[Path]

    def get_submodule(self, target: str) -> torch.nn.Module: ...


def compute_fingerprint(model: ConfiguredModel, *settings: object, part: str = "") -> str:
    """Hash the model's config, weights and source code, together with the plain-data `settings`.

    A file named in the config or in `settings` is hashed by content, and a directory by the sizes
    and modification times of its files. If `part` names a submodule, only its weights are hashed.
    """
    configs = [model.settings, *settings]
    config_paths = list(find_config_paths(configs))
    files = [*_find_source_files(model), *(() if part else model.weight_files), *config_paths]
    file_hashes = [_hash_file(path) for path in files if path.is_file()]
    directories = [path for path in config_paths if path.is_dir()]
    stamps = [get_file_stamps(sorted(directory.glob("[!.]*"))) for directory in directories]
    return compute_digest(configs, file_hashes, stamps, _hash_tensors(model.get_submodule(part)))


def _find_source_files(model: ConfiguredModel) -> list[Path]:
    """Return the sources of ovtr, of the model's components, and of imported user modules."""
    registered = {**TASK_UTILS.module_dict, **MODELS.module_dict}
    types = [config.get("type") for config in iter_component_configs(model.settings)]
    classes = [type(model), *(registered.get(t) if isinstance(t, str) else t for t in types)]
    model_modules = {base.__module__ for cls in classes for base in getattr(cls, "__mro__", ())}
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    files = set(PACKAGE.rglob("*.py"))
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_user_module = name not in ("__main__", "__mp_main__") and not file.startswith(libraries)
        if file.endswith(".py") and (name in model_modules or is_user_module):
            files.add(Path(file))
    return sorted(files)


def _hash_tensors(module: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
