"""Tracking metrics, error analysis, and their adapter for mmengine's Runner."""
