"""What programs call: the tracker, and the look-up of configs and weights."""
