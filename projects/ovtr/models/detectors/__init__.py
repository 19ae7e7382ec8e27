"""Detectors: pictures to boxes, scores and labels, without memory."""
