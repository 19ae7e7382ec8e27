"""Naming: from a track's detections so far to its name."""
