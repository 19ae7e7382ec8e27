"""Transforms that turn the copies of an image into a clip."""
