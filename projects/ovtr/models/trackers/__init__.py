"""Trackers: they give detections their ids, one key frame after the other."""
