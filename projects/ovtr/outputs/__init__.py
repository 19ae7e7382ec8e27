"""The guard that every command's output files pass before they are written."""

from ovtr.outputs.guard import guard_outputs, validate_outputs
from ovtr.outputs.output import Output

__all__ = ["Output", "guard_outputs", "validate_outputs"]
