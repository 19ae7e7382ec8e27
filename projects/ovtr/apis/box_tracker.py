"""`BoxTracker`: the default tracker for your own detections."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ovtr.association.colors import compute_color_embeddings
from ovtr.association.matcher import Matcher, MatcherState
from ovtr.association.network import AffinityScorer, create_scorers, load_shipped_arrays
from ovtr.association.records import BoxDetections
from ovtr.errors import InputError
from ovtr.structures.tracks import Tracks


class BoxTracker:
    """Gives ids to the boxes of any detector, frame by frame. It downloads nothing.

    Args:
        fps: The frame rate, which gives the time of frames for which `update` gets none.
        score_thr: A track is reported only once one of its detections has this score. Pass the
            weaker detections too, down to 0.1: they continue tracks through occlusions.
        memory_seconds: The timeout of a lost track.
        checkpoint: A checkpoint of a trained `AffinityTracker`, in place of the shipped weights.
    """

    def __init__(
        self,
        fps: float = 30.0,
        score_thr: float = Matcher.birth_thr,
        memory_seconds: float = Matcher.memory_seconds,
        checkpoint: str | Path | None = None,
    ) -> None:
        if not 0 < fps < math.inf:
            raise InputError(f"fps={fps} must be a positive number")
        if not 0 <= score_thr <= 1:
            raise InputError(f"score_thr={score_thr} must be from 0 to 1")
        if not memory_seconds >= 0:
            raise InputError(f"memory_seconds={memory_seconds} must be 0 or more")
        scorers = (
            create_scorers(load_shipped_arrays())
            if checkpoint is None
            else _load_checkpoint(checkpoint)
        )
        self.fps = fps
        self._matcher = Matcher(*scorers, birth_thr=score_thr, memory_seconds=memory_seconds)
        self.reset()

    def reset(self) -> None:
        """Start a new video, whose ids count from 0."""
        self._state, self._frame_index, self._id_count = MatcherState(), 0, 0
        self._output_ids: dict[int, int] = {}

    def update(
        self, detections: Any, image: np.ndarray | None = None, time: float | None = None
    ) -> Tracks:
        """Track one frame. Call it for frames without detections too.

        Args:
            detections: An [N, 5] or [N, 6] array of x1, y1, x2, y2 in pixels, score and class, or
                supervision's `Detections`.
            image: The [H, W, 3] uint8 RGB frame, so that colors help to tell objects apart.
            time: The frame's time in seconds. By default it is `1 / fps` after the previous one.

        Returns:
            The detections that belong to a confirmed track, unchanged and in their order.
            `detection_indices` are their rows in `detections`.
        """
        boxes, scores, labels, names = _parse_detections(detections)
        time = self._resolve_time(time)
        is_valid = (scores >= self._matcher.min_score) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        indices = np.flatnonzero(is_valid)
        inputs = BoxDetections(boxes[indices].astype(float), scores[indices], labels[indices])
        if image is not None:
            image = _validate_image(image)
            embeddings = compute_color_embeddings(image, inputs.boxes)
            inputs = inputs._replace(embeddings=embeddings, frame_size=image.shape[1::-1])
        observations = self._matcher.match_frame(self._state, inputs, time)
        indices = indices[observations.is_confirmed]
        self._frame_index += 1
        return Tracks(
            frame=self._frame_index - 1,
            time=time,
            ids=self._assign_output_ids(observations.track_ids[observations.is_confirmed]),
            boxes=boxes[indices],
            scores=scores[indices],
            names=[names[index] for index in indices.tolist()],
            labels=labels[indices],
            detection_indices=indices,
        )

    def _resolve_time(self, time: float | None) -> float:
        previous = self._state.time
        if time is None:
            return 0.0 if previous is None else previous + 1 / self.fps
        if not math.isfinite(time):
            raise InputError(f"time={time} must be a finite number of seconds")
        if previous is not None and time < previous:
            raise InputError(
                f"time={time} is less than the previous time={previous}; call reset() to start a "
                "new video"
            )
        return float(time)

    def _assign_output_ids(self, track_ids: np.ndarray) -> np.ndarray:
        """[N] consecutive ids, which tentative tracks do not use up."""
        active_ids, previous = self._state.get_active_ids(), self._output_ids
        self._output_ids = {key: previous[key] for key in active_ids if key in previous}
        for track_id in track_ids.tolist():
            if track_id not in self._output_ids:
                self._output_ids[track_id] = self._id_count
                self._id_count += 1
        return np.array([self._output_ids[key] for key in track_ids.tolist()], np.int64)


def _load_checkpoint(path: str | Path) -> tuple[AffinityScorer, AffinityScorer]:
    from ovtr.checkpoints.weights import read_weights  # it imports PyTorch

    tensors = read_weights(path).tensors
    arrays = {key.removeprefix("tracker."): value.float().numpy() for key, value in tensors.items()}
    scorers = create_scorers(arrays)
    if not all(scorer.arrays for scorer in scorers):
        raise InputError(f"checkpoint={path} contains no weights of an AffinityTracker")
    return scorers


def _parse_detections(detections: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """[N, 4] boxes, [N] scores, [N] labels and N names."""
    names = None
    if hasattr(detections, "xyxy"):  # supervision's Detections
        boxes, scores, labels = detections.xyxy, detections.confidence, detections.class_id
        scores = np.ones(len(boxes)) if scores is None else scores
        names = detections.data.get("class_name")
    else:
        array = _convert_to_array(detections)
        boxes, scores, labels = (
            array[:, :4],
            array[:, 4],
            array[:, 5] if array.shape[1] > 5 else None,
        )
    if not (np.isfinite(boxes).all() and (labels is None or np.isfinite(labels).all())):
        raise InputError("detections contains a coordinate or a class that is NaN or infinite")
    if (is_invalid := ~((scores >= 0) & (scores <= 1))).any():
        raise InputError(f"detections contains the score {scores[is_invalid][0]}; expected 0 to 1")
    if (is_inverted := (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        raise InputError(
            f"detections contains the box {boxes[is_inverted][0].tolist()}; expected corners "
            "x1, y1, x2, y2, not a width and a height"
        )
    if labels is None:
        default_names, labels = ["object"] * len(boxes), np.zeros(len(boxes), np.int64)
    else:
        labels = labels.astype(np.int64)
        default_names = list(map(str, labels.tolist()))
    return boxes, scores, labels, default_names if names is None else list(map(str, names))


def _convert_to_array(detections: Any) -> np.ndarray:
    expected = (
        "an [N, 5] or [N, 6] array (x1, y1, x2, y2, score, class) or supervision's Detections"
    )
    try:
        array = np.asarray(
            detections.detach().cpu() if hasattr(detections, "detach") else detections
        )
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"detections is a {type(detections).__name__}; expected {expected}"
        ) from error
    if array.ndim and len(array) == 0:
        return np.zeros((0, 5), array.dtype)
    if array.ndim != 2 or array.shape[1] not in (5, 6):
        raise InputError(f"detections has the shape {list(array.shape)}; expected {expected}")
    return array


def _validate_image(image: Any) -> np.ndarray:
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise InputError(
            f"image is a {list(image.shape)} {image.dtype} array; expected [H, W, 3] uint8"
        )
    return image
