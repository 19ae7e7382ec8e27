"""Training sets of labeled images."""
