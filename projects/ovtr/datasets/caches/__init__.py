"""Training data computed once from the frozen OWL-ViT's outputs."""
