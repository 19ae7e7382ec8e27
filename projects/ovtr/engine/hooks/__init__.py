"""Hooks for mmengine's Runner. configs/_base_/hooks.py lists the default ones."""
