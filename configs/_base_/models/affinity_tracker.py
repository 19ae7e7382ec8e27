# The default tracker. It loads its own weights; docs/tracker.md lists its settings.
affinity_tracker = dict(type="AffinityTracker")
