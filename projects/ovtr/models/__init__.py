"""Networks, losses and trackers. Importing this registers them."""

from ovtr.registry import register_package

register_package(__name__)
