"""OWL-ViT as an open-vocabulary detector with calibrated scores."""
