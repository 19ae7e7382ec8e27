"""The default tracker: `ovtr.association` as a registered, trainable module."""
