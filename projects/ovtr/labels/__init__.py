"""Label, result and track files: one module per format, with its reader and its writer."""
