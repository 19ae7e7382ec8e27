"""Drawing tracks, and writing the annotated frames. Needs no deep-learning library."""
