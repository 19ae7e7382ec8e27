"""Masks for any model's tracks, from SAM 2."""
