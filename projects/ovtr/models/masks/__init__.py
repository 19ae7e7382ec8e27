"""The interface of the networks that segment boxes."""
