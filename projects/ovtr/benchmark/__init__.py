"""Measurements of speed and quality, each beside its baselines in the same run."""
