import json
from pathlib import Path

import pytest
import torch
from mmengine.structures import InstanceData

from ovtr.models.trackers.association import Association, match_greedily
from ovtr.structures.track_state import TrackState

CASES = json.loads((Path(__file__).parents[2] / "data/association_cases.json").read_text())


def detections(boxes, scores, embeddings, **fields):
    return InstanceData(
        bboxes=torch.tensor(boxes, dtype=torch.float64).view(-1, 4),
        scores=torch.tensor(scores, dtype=torch.float64),
        embeddings=torch.tensor(embeddings, dtype=torch.float64).view(-1, 6),
        **fields,
    )


def test_gives_the_ids_of_ovtracks_code():
    association, state = Association(), TrackState()
    for frame in CASES["tracker"]:
        state.frame = frame["frame"]
        order = torch.arange(len(frame["ids"]))
        inputs = detections(frame["boxes"], frame["scores"], frame["embeddings"], order=order)
        results = association.update(inputs, None, None, state)
        expected = {row: track for row, track in enumerate(frame["ids"]) if track >= 0}
        assert (
            dict(zip(results.order.tolist(), results.instances_id.tolist(), strict=True))
            == expected
        )


@pytest.mark.parametrize("seed", range(20))
def test_greedy_match_equals_choosing_in_turn(seed):
    torch.manual_seed(seed)
    similarity = torch.rand(*torch.randint(0, 12, (2,)).tolist())
    expected = []
    for row in similarity.tolist():
        free = [(value, j) for j, value in enumerate(row) if value > 0.3 and j not in expected]
        expected.append(max(free)[1] if free else -1)
    assert match_greedily(similarity, 0.3).tolist() == expected


def test_huge_embeddings_do_not_overflow():
    association, state = Association(), TrackState()
    for state.frame in range(2):
        results = association.update(
            detections([0, 0, 1, 1], [0.9], [100.0] * 6), None, None, state
        )
    assert results.instances_id.tolist() == [0]


def test_motion_prior_tells_twins_apart():
    left, right = [0.0, 0.0, 0.1, 0.2], [0.8, 0.0, 0.9, 0.2]
    association, state = Association(motion_weight=0.2), TrackState()
    association.update(detections([left, right], [0.9, 0.8], [[1.0] * 6] * 2), None, None, state)
    state.frame, state.time = 1, 0.1
    results = association.update(
        detections([right, left], [0.9, 0.8], [[1.0] * 6] * 2), None, None, state
    )
    assert results.instances_id.tolist() == [1, 0]


@pytest.mark.parametrize(("hidden_for", "expected_id"), [(1.9, 0), (2.3, 1)])
def test_memory_in_seconds_ages_on_empty_frames(hidden_for, expected_id):
    association, state = Association(memory_frames=1, memory_seconds=2), TrackState()
    seen = detections([0, 0, 1, 1], [0.9], [1.0] * 6)
    association.update(seen, None, None, state)
    state.frame, state.time = 50, hidden_for
    association.update(seen[:0], None, None, state)
    assert association.update(seen, None, None, state).instances_id.tolist() == [expected_id]


def test_a_threshold_of_zero_does_not_stick():
    association = Association(birth_thr=0.4, keep_thr=0.1)
    association.set_score_thr(0)
    association.set_score_thr(0.8)
    assert (association.birth_thr, association.keep_thr) == (0.8, 0.2)
