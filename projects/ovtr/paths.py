"""The locations of the configs and the shipped weights."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# Inside the package in a wheel, at the top level in a checkout.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parents[1] / "configs"
WEIGHTS = PACKAGE / "weights"
