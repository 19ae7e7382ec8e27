"""Links boxes into trajectories: the continuous paths along which events are detected.

A track is split at a gap that its motion does not explain. A new id continues a lost trajectory
if it appears where that trajectory is predicted to be.
"""

from collections.abc import Sequence

import shapely

from ovtr.analytics.observations import BORDER_DISTANCE, FrameSize, Observation, compute_iou

MAX_GAP = 6.0  # seconds for which a trajectory waits for its object to reappear
MAX_BLIND_GAP = 2.0  # seconds, for a trajectory whose velocity is unknown
MAX_BLIND_SPEED = 5.0  # box sizes per second, for such a trajectory
# After a gap, a box may miss its predicted path by these ratios of its size and of its jump.
MAX_SIZE_ERROR, MAX_JUMP_ERROR = 0.6, 0.25
MIN_RELINK_IOU = 0.4  # between the predicted box and that of a new id
MAX_RELINK_DISTANCE = 3.0  # box sizes over which a box is predicted for a new id
VELOCITY_SECONDS = 0.5  # the velocity is measured over one to two times this
# Between consecutive frames, a step is implausible if it exceeds all three of these limits.
MAX_STEP_RATIO = 4.0  # of the box's size plus its predicted step
MAX_STEP_PIXELS = 100.0
MIN_STEP_RATE = 4.0  # frames per second: below it, velocity predicts little


class Trajectory:
    def __init__(self, index: int, box: Observation) -> None:
        self.index, self.last = index, box
        self.end: tuple[int, float] | None = None  # frame and time from which it is missing
        self._reference = self._checkpoint = box

    @property
    def velocity(self) -> complex | None:
        """Pixels per second. None until there are boxes at two times."""
        duration = self.last.time - self._reference.time
        return (self.last.center - self._reference.center) / duration if duration else None

    def append_box(self, box: Observation) -> None:
        self.last, self.end = box, None
        if box.time - self._checkpoint.time >= VELOCITY_SECONDS:
            self._reference, self._checkpoint = self._checkpoint, box

    def is_continued_by(self, box: Observation, frame_size: FrameSize) -> bool:
        """Return whether the object plausibly moved from its last box straight to `box`."""
        last = self.last
        if self.end is None and abs(box.x1 - last.x1) + abs(box.y1 - last.y1) < MAX_STEP_PIXELS:
            return True
        duration, jump, velocity = box.time - last.time, box.center - last.center, self.velocity
        size = max(self._reference.size, last.size, box.size)
        if self.end is None:
            if velocity is None or duration * MIN_STEP_RATE > 1:
                return True
            return abs(jump) < MAX_STEP_RATIO * (size + abs(velocity) * duration)
        if velocity is None:
            return duration <= MAX_BLIND_GAP and abs(jump) <= size * (
                1 + MAX_BLIND_SPEED * duration
            )
        if duration > MAX_GAP or self._has_left_frame(velocity * duration, frame_size):
            return False
        # A hidden object may stop, or move up to twice as fast as its truncated boxes did.
        reach = 2 * velocity * duration
        ratio = min(max((jump / reach).real, 0), 1) if reach else 0
        return abs(jump - ratio * reach) <= MAX_SIZE_ERROR * size + MAX_JUMP_ERROR * abs(jump)

    def _has_left_frame(self, offset: complex, frame_size: FrameSize) -> bool:
        """Return whether `offset` moves the last box out through a border that it is next to."""
        box, (width, height) = self.last, frame_size
        borders = (
            (box.x1, -offset.real, box.width),
            (box.y1, -offset.imag, box.height),
            (width - box.x2, offset.real, box.width),
            (height - box.y2, offset.imag, box.height),
        )
        return any(
            distance <= BORDER_DISTANCE + extent / 2 and outward > distance + extent / 2
            for distance, outward, extent in borders
        )


class TrajectoryLinker:
    """Holds only the trajectories that were observed within the last `MAX_GAP` seconds."""

    def __init__(self, frame_size: FrameSize) -> None:
        self._frame_size = frame_size
        self._trajectories: dict[int, Trajectory] = {}  # by current track id
        self._next_index = 0

    def link_frame(
        self, frame: int, time: float, boxes: Sequence[Observation]
    ) -> tuple[list[Trajectory], list[Trajectory]]:
        """Return the trajectories that `boxes` extend or start, and those that have ended."""
        previous, current = self._trajectories, {}
        ended, unmatched = [], []
        for box in boxes:
            trajectory = previous.pop(box.track_id, None)
            if trajectory and trajectory.is_continued_by(box, self._frame_size):
                trajectory.append_box(box)
                current[box.track_id] = trajectory
                continue
            unmatched.append(box)
            if trajectory:
                trajectory.end = trajectory.end or (frame, time)
                ended.append(trajectory)
        for trajectory in previous.values():
            trajectory.end = trajectory.end or (frame, time)
        matches = self._match_lost(unmatched, time) if unmatched else {}
        for box in unmatched:
            if trajectory := matches.get(box.track_id):
                del previous[trajectory.last.track_id]
                trajectory.append_box(box)
            else:
                trajectory = Trajectory(self._next_index, box)
                self._next_index += 1
            current[box.track_id] = trajectory
        observed = list(current.values())
        for track_id, trajectory in previous.items():
            if time - trajectory.last.time > MAX_GAP:
                ended.append(trajectory)
            else:
                current[track_id] = trajectory
        self._trajectories = current
        return observed, ended

    def flush_trajectories(self) -> list[Trajectory]:
        """End all trajectories. Those of the last frame keep `end=None`."""
        trajectories, self._trajectories = list(self._trajectories.values()), {}
        return trajectories

    def _match_lost(self, boxes: Sequence[Observation], time: float) -> dict[int, Trajectory]:
        """Return the lost trajectory that each track id continues, matched greedily by IoU."""
        lost = list(self._trajectories.values())
        if not lost:
            return {}
        offsets = [(t.velocity or 0) * (time - t.last.time) for t in lost]
        centers = [t.last.center + offset for t, offset in zip(lost, offsets, strict=True)]
        tree = shapely.STRtree(shapely.points([(point.real, point.imag) for point in centers]))
        corners = zip(*((box.x1, box.y1, box.x2, box.y2) for box in boxes), strict=True)
        candidates = [
            (compute_iou(lost[j].last, boxes[i], offsets[j]), i, j)
            for i, j in tree.query(shapely.box(*corners)).T.tolist()
            if boxes[i].name == lost[j].last.name
            and abs(offsets[j]) <= MAX_RELINK_DISTANCE * boxes[i].size
            and lost[j].is_continued_by(boxes[i], self._frame_size)
        ]
        matches: dict[int, Trajectory] = {}
        matched_indices = set()
        for iou, i, j in sorted(candidates, reverse=True):
            if (
                iou >= MIN_RELINK_IOU
                and boxes[i].track_id not in matches
                and j not in matched_indices
            ):
                matches[boxes[i].track_id] = lost[j]
                matched_indices.add(j)
        return matches
