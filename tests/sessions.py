"""A causal session over a bare model, for tests that feed it single images."""

from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession, push_image


class ImageSession(TrackingSession):
    def __init__(self, model, prompts):
        super().__init__(model, lambda: prompts, VideoInfo(is_causal=True))

    def track_image(self, rgb, time):
        """Return the `Tracks` of the next image."""
        return push_image(self, rgb, self.state.frame, time)
