"""Single-object tracking: each object is specified by one box prompt."""
