"""The identities of one video, and the assignment of new tracks to them."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovtr.structures.tracks import Tracks
from ovtr.tracking.reid.identity import Identity
from ovtr.tracking.reid.matching import compute_match_scores

DECISION_WEIGHT = 16.0  # a track's match is final once its crops have this weight
MAX_JOINT_TRACKS = 24  # keeps the time of an assignment linear in the gallery's size
MATCH_HYSTERESIS = 0.12  # added to the current match's score, so that ids do not alternate
INCUMBENT_BONUS = 0.2  # added to the box score of a visible track when boxes exceed max_objects


class Gallery:
    """Two tracks that are visible in one frame never have the same root identity.

    With `max_objects`, at most that many identities have no match at any time.

    Args:
        similarity_thr: See `compute_match_scores`.
        max_objects: The number of individuals in the video, or None if it is unknown.
        max_size: The number of absent identities to keep; the least recently visible are evicted.
    """

    def __init__(self, similarity_thr: float, max_objects: int | None, max_size: int) -> None:
        self.similarity_thr, self.max_objects, self.max_size = similarity_thr, max_objects, max_size
        self.identities: dict[int, Identity] = {}  # by track id, least recently visible first
        self._visible: list[Identity] = []
        self._step = -1
        self._unused_ids = itertools.count()

    def select_rows(self, tracks: Tracks) -> np.ndarray:
        """Return the sorted indices of the `max_objects` best boxes of the next frame, or all."""
        is_incumbent = np.isin(tracks.ids, [identity.track_id for identity in self._visible])
        priorities = tracks.scores + INCUMBENT_BONUS * is_incumbent
        return np.sort(np.argsort(-priorities, kind="stable")[: self.max_objects])

    def update_tracks(self, tracks: Tracks) -> list[Identity]:
        """Record the next frame, and return the identity of each of its boxes."""
        self._step += 1
        track_ids = tracks.ids.tolist()
        self._merge_decided_tracks(set(track_ids))
        self._visible = []
        for track_id, box, name in zip(track_ids, tracks.boxes.copy(), tracks.names, strict=True):
            identity = self.identities.pop(track_id, None)
            identity = identity or Identity(track_id, self._step, tracks.time, box)
            identity.last_step, identity.last_time, identity.last_box = self._step, tracks.time, box
            identity.name_counts[name] += 1
            self.identities[track_id] = identity
            self._visible.append(identity)
        if self.max_objects is None:
            self._evict_identities()
        return list(self._visible)

    def match_tracks(self, has_new_embeddings: bool) -> None:
        """Assign the pending tracks to earlier identities, jointly."""
        needs_match = self.max_objects and self._count_individuals() > self.max_objects
        if not (has_new_embeddings or needs_match) or not (pending := self._select_pending()):
            return
        gallery = list(self.identities.values())
        columns = {identity: column for column, identity in enumerate(gallery)}
        scores = compute_match_scores(pending, gallery, self.similarity_thr)
        for row, identity in enumerate(pending):
            if identity.match is not None:
                scores[row, columns[identity.match]] += MATCH_HYSTERESIS
        for identity in set(self._visible).difference(pending):
            if identity.match is not None:
                scores[:, columns[identity.match]] = -np.inf
        # Each further column stands for a new individual, at a score of 0.
        new_count = len(pending)
        if self.max_objects is not None:
            fixed_count = self._count_individuals() - sum(item.match is None for item in pending)
            new_count = min(new_count, self.max_objects - fixed_count)
        scores = np.pad(scores, ((0, 0), (0, new_count)))
        for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
            self._set_match(pending[row], gallery[column] if column < len(gallery) else None)

    def get_output_id(self, identity: Identity) -> int:
        """Return the id of the identity's root. Ids are numbered from 0, in order of first use."""
        root = identity.find_root()
        if root.output_id is None and self.max_objects is None:
            root.output_id = next(self._unused_ids)
        elif root.output_id is None:
            used_ids = {item.output_id for item in self.identities.values()}
            root.output_id = next(index for index in itertools.count() if index not in used_ids)
        return root.output_id

    def _select_pending(self) -> list[Identity]:
        """Return the pending tracks to assign: in a crowd, the most recently embedded ones."""
        pending = [item for item in self._visible if item.match or _is_pending(item)]
        if len(pending) <= MAX_JOINT_TRACKS:
            return pending
        pending.sort(key=lambda item: item.embedding_step, reverse=True)
        # With max_objects, every new track needs an id at once.
        return pending[:MAX_JOINT_TRACKS] + [
            item
            for item in pending[MAX_JOINT_TRACKS:]
            if self.max_objects and item.first_step == self._step
        ]

    def _set_match(self, identity: Identity, match: Identity | None) -> None:
        identity.match = match
        if match is not None and self.max_objects is not None:
            identity.output_id = None  # released, so that ids stay below max_objects

    def _merge_decided_tracks(self, next_track_ids: set[int]) -> None:
        """Merge the matched tracks that end or have enough crops. Undo contradicted matches."""
        for identity in self._visible:
            if identity.match is not None and identity.track_id not in next_track_ids:
                self._merge_track(identity, identity.match)
        for identity in self._visible:
            if identity.match is None or identity.track_id not in next_track_ids:
                continue
            if identity.match.track_id in next_track_ids:  # the tracker resumed the earlier track
                self._reassign_track(identity, identity.match, next_track_ids)
            elif not _is_pending(identity):
                self._merge_track(identity, identity.match)

    def _reassign_track(
        self, identity: Identity, match: Identity, next_track_ids: set[int]
    ) -> None:
        """Return `match` to its own track, unless `max_objects` leaves `identity` no other id."""
        if self.max_objects is None or self._count_individuals() < self.max_objects:
            identity.match = None
        elif other := next(self._find_free_identities(identity, next_track_ids), None):
            identity.match = other
        else:
            self._merge_track(identity, match)

    def _find_free_identities(
        self, identity: Identity, next_track_ids: set[int]
    ) -> Iterator[Identity]:
        """Yield the absent identities that ended before `identity` started and are unmatched."""
        matched = {item.match for item in self.identities.values()}
        for item in self.identities.values():
            is_absent = item.last_step < identity.first_step and item.track_id not in next_track_ids
            if is_absent and item not in matched:
                yield item

    def _merge_track(self, identity: Identity, match: Identity) -> None:
        del self.identities[match.track_id]
        match.merge_identity(identity)
        self.identities[identity.track_id] = match

    def _count_individuals(self) -> int:
        return sum(identity.match is None for identity in self.identities.values())

    def _evict_identities(self) -> None:
        matched = {identity.match for identity in self._visible}
        excess = max(len(self.identities) - len(self._visible) - self.max_size, 0)
        for identity in list(itertools.islice(self.identities.values(), excess)):
            if identity not in matched:
                del self.identities[identity.track_id]


def _is_pending(identity: Identity) -> bool:
    return not identity.is_merged and identity.weight < DECISION_WEIGHT
