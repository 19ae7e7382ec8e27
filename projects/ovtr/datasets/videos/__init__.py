"""Training and test sets of videos."""
