"""Registration of our modules in mmdet's registries."""

import importlib
import pkgutil
import sys

from ovtr import compat


def register_package(name: str) -> None:
    """Import every module of the package `name`, except those that start with an underscore.

    Those need an optional library, and are imported where they are used.
    """
    compat.prepare_openmmlab()
    for module in pkgutil.walk_packages(sys.modules[name].__path__, f"{name}."):
        if not module.name.rpartition(".")[2].startswith("_"):
            importlib.import_module(module.name)
