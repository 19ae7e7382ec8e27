"""Simulated boxes without pixels, as training data for `AffinityTracker`."""
