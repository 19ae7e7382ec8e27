"""Matching each frame's detections to the tracks so far, with or without their futures."""

from dataclasses import dataclass, field, replace

import numpy as np

from ovtr.association import appearance, geometry, motion
from ovtr.association.features import compute_future_features, compute_match_features
from ovtr.association.motion import BOX, CHANNEL_COUNT, OCCLUSION, OFFSET, OVERLAP, SCORE
from ovtr.association.network import Pairs, PairScorer
from ovtr.association.records import BoxDetections, Futures, Observations, Table, TrackFlow

CANDIDATE_COUNT = 4  # nearest detections for each track, and nearest tracks for each detection
# Added between strong detections in consecutive frames, for a new track or a low frame rate. With
# two equally probable candidates, each pair has a probability below a half, yet one is the match.
CONTINUITY_LOGIT, UNCERTAIN_INTERVAL = 3.5, 0.15
MIN_REVISED_LOGIT = -6.0  # the future cannot make a less probable pair a match
MIN_SCORE = 0.1
# Beyond this interval between frames, a track of one observation needs this IoU with its match.
MAX_BLIND_SECONDS, MIN_BLIND_IOU = 2.5, 0.3
REVISION_WEIGHT = 0.6  # below 1, since the revision is overconfident in unfamiliar scenes
MIN_INTERVAL = 1e-3  # seconds
SPARSE_INTERVAL = 0.4  # seconds between frames, from which one detection confirms a track
TENTATIVE_SECONDS = 0.2  # the timeout of a track that is not confirmed
DUPLICATE_IOU = 0.6  # a detection that overlaps one of higher score this much starts no track
EDGE_RATIO = 0.02  # of the frame: a box this close to its edge touches it
STATIONARY_FACTOR = 3.0  # multiplies the timeout of a track that did not move
STATIONARY_SPEED = 0.05  # box sides a second


@dataclass
class ActiveTracks(Table):
    """The T tracks that can be continued."""

    track_ids: np.ndarray  # [T] ascending
    moments: np.ndarray  # [T, K, M] of `motion`
    last: np.ndarray  # [T, C] the last observation
    times: np.ndarray  # [T] its time
    indices: np.ndarray  # [T] its index
    labels: np.ndarray  # [T] its label
    embeddings: np.ndarray  # [T, D] the mean direction of the recent embeddings
    max_scores: np.ndarray  # [T]
    is_confirmed: np.ndarray  # [T]
    timeouts: np.ndarray  # [T] seconds without an observation after which the track ends

    @classmethod
    def from_observations(cls, observations: Observations) -> "ActiveTracks":
        return cls(
            observations.track_ids,
            motion.create_moments(observations.values),
            observations.values,
            observations.times,
            observations.indices,
            observations.labels,
            observations.embeddings,
            observations.values[:, SCORE].copy(),
            observations.is_confirmed,
            np.full(len(observations), TENTATIVE_SECONDS),
        )


@dataclass
class MatcherState:
    """All that the matcher keeps of one video."""

    next_id: int = 0
    tracks: ActiveTracks | None = None
    time: float | None = None  # of the previous frame
    frame_size: tuple[int, int] | None = None
    observation_count: int = 0
    offset: np.ndarray = field(default_factory=lambda: np.zeros(2))  # the scene's translation
    distances: appearance.DistanceModel = field(default_factory=appearance.DistanceModel)

    def get_active_ids(self) -> list[int]:
        return [] if self.tracks is None else self.tracks.track_ids.tolist()


@dataclass(frozen=True)
class Matcher:
    """The weights and settings; `AffinityTracker` documents the settings."""

    match_scorer: PairScorer
    revision_scorer: PairScorer
    birth_thr: float = 0.5
    tentative_share: float = 0.7
    keep_share: float = 0.5
    memory_seconds: float = 4.0
    appearance_weight: float = 4.0

    @property
    def min_score(self) -> float:
        """The score below which callers leave a detection out."""
        return min(MIN_SCORE, self.tentative_share * self.birth_thr)

    def match_frame(
        self,
        state: MatcherState,
        detections: BoxDetections,
        time: float,
        flow: TrackFlow | None = None,
    ) -> Observations:
        """Advance `state` to `time`, and return one row for each detection, in their order."""
        interval = 1.0 if state.time is None else max(time - state.time, MIN_INTERVAL)
        observations = _create_observations(state, detections, time, interval)
        state.observation_count += len(observations)
        state.frame_size = detections.frame_size
        _align_embeddings(state.tracks, observations)
        self._advance_tracks(state, observations, time, flow, None)
        return observations

    def revise_frame(
        self,
        state: MatcherState,
        observations: Observations,
        futures: Futures,
        time: float,
        flow: TrackFlow | None = None,
    ) -> Observations:
        """Match a result of `match_frame` again, in a second `state` that runs behind the first."""
        revised = replace(
            observations,
            track_ids=np.full(len(observations), -1),
            is_confirmed=np.zeros(len(observations), bool),
            predecessors=np.full(len(observations), -1),
        )
        self._advance_tracks(state, revised, time, flow, futures)
        return revised

    def _advance_tracks(
        self,
        state: MatcherState,
        observations: Observations,
        time: float,
        flow: TrackFlow | None,
        futures: Futures | None,
    ) -> None:
        tables = []
        if (tracks := state.tracks) is not None:
            # A track of the previous frame never times out, however long ago that was.
            is_alive = (time - tracks.times <= tracks.timeouts) | (tracks.times == state.time)
            tables = [tracks := tracks if is_alive.all() else tracks[is_alive]]
            if len(tracks) and len(observations):
                self._continue_tracks(state, tracks, observations, flow, futures)
        state.tracks = ActiveTracks.concatenate([*tables, self._start_tracks(state, observations)])
        state.time = time

    def _continue_tracks(
        self,
        state: MatcherState,
        tracks: ActiveTracks,
        observations: Observations,
        flow: TrackFlow | None,
        futures: Futures | None,
    ) -> None:
        values, interval = observations.values, observations.intervals[0]
        gaps = np.maximum(observations.times[0] - tracks.times, MIN_INTERVAL)
        ends, track_flow = (
            motion.fit_endpoints(tracks.moments, tracks.last),
            _align_flow(tracks, flow),
        )
        extrapolated = ends.extrapolate_boxes(gaps)
        predictions = np.where(track_flow[:, 4:] > 0.3, track_flow[:, :4], extrapolated[:, 1])
        rows, columns = _find_candidates(predictions, values[:, BOX], gaps, interval)
        if interval > MAX_BLIND_SECONDS:
            # A track of unknown velocity could be anywhere by now, so only an overlap is evidence.
            ious = geometry.compute_iou(predictions[rows], values[columns, BOX])
            is_plausible = (ends.weight[rows, -1] > 1) | (ious > MIN_BLIND_IOU)
            rows, columns = rows[is_plausible], columns[is_plausible]
        if len(rows) == 0:
            return
        if futures is None:
            is_recent = (tracks.is_confirmed & (tracks.times == state.time))[rows]
            recent = rows[is_recent], values[columns[is_recent]]
            state.offset += _estimate_scene_shift(ends, predictions, *recent, interval)
            values[:, OFFSET] = state.offset

        features = compute_match_features(
            ends, extrapolated, values, (rows, columns), gaps, interval, track_flow
        )
        sources, targets = tracks.indices[rows], observations.indices[columns]
        pairs = Pairs(features, rows, columns, sources, targets, np.zeros(len(rows), np.float32))
        logits = self.match_scorer(pairs)
        if futures is not None:
            heads = motion.fit_endpoints(futures.moments, values)
            logits = self._revise_logits(pairs._replace(priors=logits), ends, heads, gaps)
        is_relabeled = tracks.labels[rows] != observations.labels[columns]
        logits = logits - appearance.LABEL_CHANGE_PENALTY * is_relabeled
        distances, is_compared = np.zeros(len(rows)), tracks.embeddings.any(1)[rows]
        if is_compared.any():
            embeddings = tracks.embeddings[rows], (futures or observations).embeddings[columns]
            distances = appearance.compute_distances(*embeddings)
            evidence = state.distances.compute_evidence(distances)
            logits += self.appearance_weight * evidence * is_compared

        is_expected = np.minimum(tracks.last[rows, SCORE], values[columns, SCORE]) >= self.birth_thr
        is_uncertain = (interval > UNCERTAIN_INTERVAL) | ~tracks.is_confirmed
        is_expected &= (is_uncertain & (tracks.times == state.time))[rows]
        matches = geometry.solve_assignment(rows, columns, logits + CONTINUITY_LOGIT * is_expected)
        if is_compared.any():
            is_match = np.isin(np.arange(len(rows)), matches)
            state.distances.update_means(distances[is_compared], is_match[is_compared], interval)
        rows, columns = rows[matches], columns[matches]
        observations.track_ids[columns] = tracks.track_ids[rows]
        observations.predecessors[columns] = tracks.indices[rows]
        self._update_tracks(tracks, rows, observations[columns], ends, state.frame_size)
        is_strong = motion.get_mean_scores(tracks.moments[rows]) >= self.keep_share * self.birth_thr
        observations.is_confirmed[columns] = tracks.is_confirmed[rows] & is_strong

    def _revise_logits(
        self, pairs: Pairs, tails: motion.Endpoints, heads: motion.Endpoints, gaps: np.ndarray
    ) -> np.ndarray:
        """[P] `pairs.priors`, corrected with the futures `heads` of the detections."""
        logits, is_plausible = pairs.priors.copy(), pairs.priors > MIN_REVISED_LOGIT
        if is_plausible.any():
            pairs = Pairs(*(array[is_plausible] for array in pairs))
            ends = tails.select_rows(pairs.rows), heads.select_rows(pairs.columns)
            features = np.hstack([pairs.features, compute_future_features(*ends, gaps[pairs.rows])])
            revised = self.revision_scorer(pairs._replace(features=features))
            logits[is_plausible] += REVISION_WEIGHT * (revised - pairs.priors)
        return logits

    def _update_tracks(
        self,
        tracks: ActiveTracks,
        rows: np.ndarray,
        matched: Observations,
        ends: motion.Endpoints,
        frame_size: tuple[int, int] | None,
    ) -> None:
        gaps = matched.times - tracks.times[rows]
        moments = motion.advance_moments(tracks.moments[rows], gaps)
        tracks.moments[rows] = moments + motion.create_moments(matched.values)
        tracks.last[rows], tracks.times[rows] = matched.values, matched.times
        tracks.indices[rows], tracks.labels[rows] = matched.indices, matched.labels
        tracks.max_scores[rows] = np.maximum(tracks.max_scores[rows], matched.values[:, SCORE])
        tracks.is_confirmed[rows] |= tracks.max_scores[rows] >= self.birth_thr
        if matched.embeddings.shape[1]:
            means, weights = tracks.embeddings[rows], moments[:, -1, 0]
            tracks.embeddings[rows] = appearance.blend_embeddings(
                means, weights, matched.embeddings
            )
        boxes, velocity = matched.values[:, BOX], ends.velocity[rows, :, BOX]
        speeds = np.abs(geometry.get_centers(velocity[:, -1])) / geometry.get_sizes(boxes)
        is_stationary = (speeds < STATIONARY_SPEED).all(1) & (ends.weight[rows, -1] > 1)
        timeouts = self.memory_seconds * np.where(is_stationary, STATIONARY_FACTOR, 1)
        is_lasting = tracks.is_confirmed[rows]
        if frame_size is not None:
            is_lasting = is_lasting & ~_is_leaving(boxes, velocity[:, 1], frame_size)
        tracks.timeouts[rows] = np.where(is_lasting, timeouts, TENTATIVE_SECONDS)

    def _start_tracks(self, state: MatcherState, observations: Observations) -> ActiveTracks:
        scores = observations.values[:, SCORE]
        is_new = (observations.track_ids < 0) & (scores >= self.tentative_share * self.birth_thr)
        is_new &= observations.values[:, OVERLAP] < DUPLICATE_IOU
        observations.track_ids[is_new] = state.next_id + np.arange(is_new.sum())
        state.next_id += int(is_new.sum())
        is_sparse = observations.intervals >= SPARSE_INTERVAL
        observations.is_confirmed |= is_new & is_sparse & (scores >= self.birth_thr)
        return ActiveTracks.from_observations(observations[is_new])


def _create_observations(
    state: MatcherState, detections: BoxDetections, time: float, interval: float
) -> Observations:
    boxes, scores, labels, embeddings, _ = detections
    count = len(boxes)
    values = np.zeros((count, CHANNEL_COUNT))
    values[:, BOX], values[:, SCORE], values[:, OFFSET] = boxes, scores, state.offset
    if count > 1:
        values[:, OVERLAP], values[:, OCCLUSION] = _measure_overlaps(values[:, BOX], scores)
    return Observations(
        indices=state.observation_count + np.arange(count),
        times=np.full(count, float(time)),
        intervals=np.full(count, interval),
        values=values,
        labels=np.zeros(count, int) if labels is None else labels,
        embeddings=np.zeros((count, 0), np.float32) if embeddings is None else embeddings,
        track_ids=np.full(count, -1),
        is_confirmed=np.zeros(count, bool),
        predecessors=np.full(count, -1),
    )


def _align_embeddings(tracks: ActiveTracks | None, observations: Observations) -> None:
    """Reset the tracks' embeddings if only one of this frame and the previous has an image."""
    if tracks is not None and tracks.embeddings.shape[1] != observations.embeddings.shape[1]:
        tracks.embeddings = np.zeros((len(tracks), observations.embeddings.shape[1]), np.float32)


def _measure_overlaps(boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The [N] channels OVERLAP and OCCLUSION, from each box's nearest neighbors."""
    centers = geometry.get_centers(boxes) / geometry.get_sizes(boxes).mean(0)
    neighbors, areas = geometry.find_neighbors(centers, centers, 7), geometry.get_areas(boxes)
    intersections = geometry.compute_intersection(boxes[:, None], boxes[neighbors])
    intersections *= neighbors != np.arange(len(boxes))[:, None]
    ious = intersections / (areas[:, None] + areas[neighbors] - intersections)
    overlaps = (ious * (scores[neighbors] > scores[:, None])).max(1)
    return overlaps, (intersections * scores[neighbors]).max(1) / areas


def _is_leaving(boxes: np.ndarray, velocity: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """[N] whether a box touches the frame's edge and its far side reaches it within a second."""
    size = np.array(frame_size)
    future = boxes + velocity
    to_start = (boxes[:, :2] < EDGE_RATIO * size) & (future[:, 2:] < 0)
    to_end = (boxes[:, 2:] > (1 - EDGE_RATIO) * size) & (future[:, :2] > size)
    return (to_start | to_end).any(1)


def _find_candidates(
    predictions: np.ndarray, boxes: np.ndarray, gaps: np.ndarray, interval: float
) -> tuple[np.ndarray, np.ndarray]:
    """[P] indices of the nearby pairs among [T, 4] `predictions` and [N, 4] detected `boxes`."""
    side, keys = geometry.get_mean_side(boxes), []
    # At a low frame rate, a large object can move past many small ones. In a larger unit of
    # distance, the nearest boxes are those of similar size.
    for unit in (side, 5 * side) if interval > UNCERTAIN_INTERVAL else (side,):
        points = geometry.embed_boxes(predictions, unit), geometry.embed_boxes(boxes, unit)
        rows, columns = geometry.find_candidate_pairs(*points, CANDIDATE_COUNT)
        keys.append(rows * len(boxes) + columns)
    if len(keys) > 1:
        rows, columns = np.divmod(np.union1d(*keys), len(boxes))
    is_near = geometry.is_reachable(predictions[rows], boxes[columns], gaps[rows])
    return rows[is_near], columns[is_near]


def _align_flow(tracks: ActiveTracks, flow: TrackFlow | None) -> np.ndarray:
    """[T, 5] each track's box after the flow, and its quality; zeros where there is none."""
    aligned = np.zeros((len(tracks), 5))
    if flow is not None:
        _, rows, indices = np.intersect1d(tracks.indices, flow.indices, return_indices=True)
        aligned[rows, :4], aligned[rows, 4] = flow.boxes[indices], flow.quality[indices]
    return aligned


def _estimate_scene_shift(
    ends: motion.Endpoints,
    predictions: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    interval: float,
) -> np.ndarray:
    """[2] the median displacement that the tracks' own velocities do not explain.

    It measures a moving camera, or a group that moves in step, from the boxes alone. `rows` [P] are
    tracks of the previous frame, and `candidates` [P, C] the detections that they are paired with.
    """
    ious = geometry.compute_iou(predictions[rows], candidates[:, BOX])
    best_ious = np.zeros(len(predictions))
    np.maximum.at(best_ious, rows, ious)
    is_match = (ious == best_ious[rows]) & (ious > 0.3) & (candidates[:, SCORE] > 0.4)
    if is_match.sum() < 3:
        return np.zeros(2)
    rows, velocity = rows[is_match], ends.velocity[rows[is_match], -1]
    displacements = geometry.get_centers(candidates[is_match, BOX] - ends.last[rows, BOX])
    # The factor 0.9 makes a velocity that all tracks share migrate into the offset.
    relative_velocity = 0.9 * (geometry.get_centers(velocity[:, BOX]) - velocity[:, OFFSET])
    shifts = np.sort(displacements - relative_velocity * interval, 0)
    return (shifts[(len(rows) - 1) // 2] + shifts[len(rows) // 2]) / 2  # faster than np.median
