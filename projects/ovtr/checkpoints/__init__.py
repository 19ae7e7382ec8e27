"""Reading, validating, migrating and writing checkpoint files."""
