"""Association of boxes over time, in NumPy. It depends on no detector and no model."""
