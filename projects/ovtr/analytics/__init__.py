"""Counts, speeds and reports from tracks. Nothing here imports PyTorch."""
