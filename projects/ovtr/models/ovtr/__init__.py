"""OVTR: tracking with track queries."""
