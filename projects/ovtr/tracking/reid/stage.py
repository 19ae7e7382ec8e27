"""The re-identification stage of a tracking session."""

import logging
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from mmdet.registry import MODELS
from torch import nn

from ovtr.errors import InputError
from ovtr.structures.track_rows import select_track_rows
from ovtr.structures.tracks import Tracks
from ovtr.tracking.reid.crops import select_crops
from ovtr.tracking.reid.gallery import Gallery
from ovtr.tracking.reid.identity import Identity
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.stages import TrackedFrame
from ovtr.video.frames import Frame

logger = logging.getLogger("ovtr")

MAX_BUFFERED_PIXELS = 250_000_000  # shortens `delay` for large frames


@MODELS.register_module()
class ReIdentifier(nn.Module):
    """A config's `inference.reid`: replaces track ids by the ids of individuals.

    Args:
        embedder: The config of a module that maps a list of N uint8 RGB crops to [N, D] unit
            vectors. The default is `Dinov2Embedder`.
        similarity_thr: The minimum cosine similarity of a match, after the mean embedding of the
            class is subtracted.
        max_objects: The default of `start_video`'s parameter.
        gallery_size: The number of absent individuals that can be re-identified.
        crops_per_frame: The maximum number of crops to embed in one key frame.
        delay: Seconds by which a file's frames are delayed, so that a match also applies to the
            first frames of its track.
    """

    def __init__(
        self,
        embedder: Mapping[str, Any] | None = None,
        similarity_thr: float = 0.25,
        max_objects: int | None = None,
        gallery_size: int = 1000,
        crops_per_frame: int = 4,
        delay: float = 10.0,
    ) -> None:
        super().__init__()
        if not -1 <= similarity_thr <= 1:
            raise InputError(f"similarity_thr={similarity_thr} is invalid; expected -1 to 1")
        if not delay >= 0:
            raise InputError(f"delay={delay} is invalid; expected 0 or more seconds")
        validate_count("gallery_size", gallery_size)
        validate_count("crops_per_frame", crops_per_frame)
        if max_objects is not None:
            validate_count("max_objects", max_objects)
        self.similarity_thr, self.max_objects, self.delay = similarity_thr, max_objects, delay
        self.gallery_size, self.crops_per_frame = gallery_size, crops_per_frame
        self.embedder = MODELS.build({"type": "Dinov2Embedder", **(embedder or {})})

    def start_video(self, video: VideoInfo, max_objects: int | None = None) -> "VideoReIdentifier":
        """Return the state for one video. It must outlive cuts.

        Args:
            video: If it is causal, no frame is delayed, and a track's id changes at its match.
            max_objects: The number of individuals in the video. Ids stay below it, and a frame
                with more boxes loses those with the lowest scores.
        """
        gallery = Gallery(self.similarity_thr, max_objects or self.max_objects, self.gallery_size)
        return VideoReIdentifier(self, gallery, 0.0 if video.is_causal else self.delay)


class VideoReIdentifier:
    """One video's gallery and delayed frames. Track ids must not be reused, also after a cut."""

    def __init__(self, module: ReIdentifier, gallery: Gallery, delay: float) -> None:
        self.module, self.gallery, self.delay = module, gallery, delay
        self._buffer: deque[tuple[Frame, Tracks, list[Identity]]] = deque()
        self._has_dropped_boxes = False

    def push_frame(self, frame: Frame, tracks: Tracks) -> list[TrackedFrame]:
        """Add the next frame, and return the frames whose delay has passed, in order."""
        tracks = self._drop_excess_boxes(tracks)
        identities = self.gallery.update_tracks(tracks)
        has_new_embeddings = not tracks.filled and self._embed_crops(frame, tracks, identities)
        self.gallery.match_tracks(has_new_embeddings)
        self._buffer.append((frame, tracks, identities))
        max_length = MAX_BUFFERED_PIXELS // math.prod(frame.size)
        outputs = []
        while self._buffer and (
            tracks.time - self._buffer[0][1].time >= self.delay or len(self._buffer) > max_length
        ):
            outputs.append(self._emit_frame())
        return outputs

    def flush_frames(self) -> list[TrackedFrame]:
        """Return all delayed frames."""
        return [self._emit_frame() for _ in range(len(self._buffer))]

    def _drop_excess_boxes(self, tracks: Tracks) -> Tracks:
        max_objects = self.gallery.max_objects
        if max_objects is None or len(tracks) <= max_objects:
            return tracks
        if not self._has_dropped_boxes:
            self._has_dropped_boxes = True
            logger.warning(
                "frame %d has %d boxes but max_objects=%d; excess boxes are dropped, by score",
                *(tracks.frame, len(tracks), max_objects),
            )
        return select_track_rows(tracks, self.gallery.select_rows(tracks))

    def _embed_crops(self, frame: Frame, tracks: Tracks, identities: list[Identity]) -> bool:
        """Add this frame's selected crops to their identities. Return whether there were any."""
        crops = list(select_crops(tracks, identities, frame.size, self.module.crops_per_frame))
        if crops:
            rgb = frame.rgb()
            embeddings = self.module.embedder([rgb[crop.window] for crop in crops])
            for crop, embedding in zip(crops, embeddings, strict=True):
                crop.identity.add_embedding(embedding, crop.weight)
        return bool(crops)

    def _emit_frame(self) -> TrackedFrame:
        frame, tracks, identities = self._buffer.popleft()
        ids = tracks.ids.copy()
        ids[:] = [self.gallery.get_output_id(identity) for identity in identities]
        return frame, replace(tracks, ids=ids)


def validate_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name}={value!r} is invalid; expected an integer of at least 1")
