"""The vectorized life cycle, against a reference that handles one track at a time."""

import pytest
import torch
from torchvision.ops import box_convert, box_iou

from ovtr.models.ovtr.context import Context
from ovtr.models.ovtr.life_cycle import QueryLifeCycle
from ovtr.models.text.base import Prompts
from ovtr.structures.batched_instances import BatchedInstances
from ovtr.structures.track_state import TrackState

DETECT_COUNT = 8


def run_reference_life_cycle(life_cycle, tracks, boxes, scores, labels, next_id, is_first):
    """`tracks` are (id, label, misses)."""
    corners = box_convert(boxes, "cxcywh", "xyxy")
    overlaps, track_rows = (
        box_iou(corners, corners) > life_cycle.iou_thr,
        range(DETECT_COUNT, len(boxes)),
    )
    duplicates = {
        i for i in track_rows if any(overlaps[i, j] and scores[j] > scores[i] for j in track_rows)
    }
    candidate_rows = [
        i
        for i in range(DETECT_COUNT)
        if not any(overlaps[i, j] for j in track_rows if j not in duplicates)
    ]
    rows = [i for i in candidate_rows if scores[i] >= life_cycle.birth_thr] + list(track_rows)
    survivors = []
    for i in sorted(sorted(rows, key=lambda i: -scores[i])[: life_cycle.max_tracks]):
        id_, label, misses = tracks[i - DETECT_COUNT] if i in track_rows else (next_id, -1, 0)
        next_id += i not in track_rows
        misses = (
            misses + 1 if i in duplicates else 0 if scores[i] >= life_cycle.birth_thr else misses
        )
        misses += i in track_rows and scores[i] < life_cycle.keep_thr
        if misses < life_cycle.max_misses:
            survivors.append(
                (id_, labels[i] if is_first or scores[i] >= life_cycle.keep_thr else label, misses)
            )
    return survivors, next_id


@pytest.mark.parametrize("thresholds", [(0.5, 0.5), (0.6, 0.3), (0.3, 0.6)])
def test_life_cycle_equals_reference_on_random_videos(thresholds):
    torch.manual_seed(0)
    life_cycle, state, expected = QueryLifeCycle(*thresholds, 0.3, 3, 7), TrackState(), []
    for state.frame in range(60):
        count = DETECT_COUNT + len(expected)
        boxes = torch.rand(count, 4) * torch.tensor([0.5, 0.5, 0.1, 0.1]) + 0.25
        logits = torch.randn(count, 3) - 1.3
        scores, labels = logits.sigmoid().max(1)
        expected, next_id = run_reference_life_cycle(
            life_cycle, expected, boxes, scores, labels.tolist(), state.next_id, state.frame == 0
        )
        output = BatchedInstances(boxes=boxes[None], logits=logits[None])
        tracks = life_cycle.update(
            output, Context(None, BatchedInstances.from_instance_data(state.tracks)), state
        ).to_instance_data()
        fields = (tracks[name].tolist() for name in ("ids", "labels", "misses"))
        assert (list(zip(*fields, strict=True)), state.next_id) == (expected, next_id)
        state.tracks = tracks


def test_only_requested_classes_are_reported():
    life_cycle, state = QueryLifeCycle(), TrackState()
    prompts = Prompts(("cat", "dog"), torch.eye(2), is_requested=torch.tensor([False, True]))
    output = BatchedInstances(
        boxes=torch.rand(1, 2, 4), logits=torch.tensor([[[3.0, -9], [-9, 0]]])
    )
    tracks = life_cycle.update(output, Context(None, prompts=prompts), state).to_instance_data()
    reported = life_cycle.select_visible_tracks(tracks, prompts)
    assert (len(tracks), reported.names, reported.instances_id.tolist()) == (2, ["dog"], [1])
    assert state.best_score == 0.5


def test_identical_track_counts_as_duplicate():
    life_cycle, state = QueryLifeCycle(), TrackState()
    for count in (2, 4):
        output = BatchedInstances(
            boxes=torch.full((1, count, 4), 0.5), logits=torch.zeros(1, count, 1)
        )
        state.tracks = life_cycle.update(
            output, Context(None, BatchedInstances.from_instance_data(state.tracks)), state
        ).to_instance_data()
    assert state.tracks.misses.tolist() == [0, 1]
