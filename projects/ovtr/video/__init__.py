"""Reads videos, images, cameras and streams as frames. Does not import PyTorch."""
