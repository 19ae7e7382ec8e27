"""The tracking session and its stages. Importing this registers the stages and the models."""

import ovtr.models  # noqa: F401
from ovtr.registry import register_package

register_package(__name__)
