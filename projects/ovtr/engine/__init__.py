"""Loops, hooks and samplers for mmengine's Runner. Importing this registers all our components."""

import ovtr.datasets
import ovtr.tracking  # noqa: F401
from ovtr.registry import register_package

register_package(__name__)
