import torch

from ovtr.models.ovtr.assignment import TrackAssigner
from ovtr.structures.batched_instances import BatchedInstances


def make_boxes(*xs):
    return torch.tensor([[[x, 0.5, 0.1, 0.1] for x in xs]])


def assign_frame(**options):
    """Objects 7 and 8. Four detect queries, the track of 7, and that of 9, which has vanished."""
    valid = torch.ones(1, 2, dtype=torch.bool)
    targets = BatchedInstances(
        boxes=make_boxes(0.2, 0.6), ids=torch.tensor([[7, 8]]), labels=valid * 0, valid=valid
    )
    tracks = BatchedInstances(ids=torch.tensor([[7, 9]]), valid=valid)
    predicted, assigner = make_boxes(0.2, 0.64, 0.61, 0.86, 0.205, 0.9), TrackAssigner(**options)
    assignment = assigner.assign_targets(torch.zeros(1, 1, 6, 1), predicted[None], tracks, targets)
    return assignment, assigner.select_next_tracks(predicted, assignment, targets)


def test_tracks_keep_objects_and_overlapping_queries_are_ignored():
    assignment, tracks = assign_frame(drop_prob=0, false_prob=0)
    assert assignment.objects.tolist() == [[[-1, -1, 1, -1, 0, -1]]]
    assert assignment.counted.tolist() == [[[False] + [True] * 5]]
    assert assignment.num_vanished == 1
    assert (tracks.row.tolist(), tracks.ids.tolist()) == ([[2, 4, 5]], [[8, 7, 9]])


def test_false_tracks_are_nearest_unassigned_queries():
    _, tracks = assign_frame(drop_prob=0, false_prob=1)
    assert tracks.row.tolist() == [[2, 4, 5, 0, 1, 3]]
    assert tracks.ids.tolist() == [[8, 7, 9, -1, -1, -1]]


def test_tracks_are_dropped_with_drop_prob():
    torch.manual_seed(0)
    track_count = sum(len(assign_frame(drop_prob=0.25, false_prob=0)[1] or ()) for _ in range(200))
    assert 0.7 < track_count / 600 < 0.8
    assert assign_frame(drop_prob=1, false_prob=1)[1] is None


def test_query_below_carry_iou_is_not_propagated():
    _, tracks = assign_frame(drop_prob=0, false_prob=0, carry_iou=0.85)
    assert tracks.ids.tolist() == [[7, 9]]


def test_padding_does_not_affect_assignment():
    valid = torch.ones(1, 1, dtype=torch.bool)
    targets = BatchedInstances(boxes=make_boxes(0.2), ids=valid * 7, labels=valid * 0, valid=valid)
    padding = BatchedInstances(ids=valid * -1, valid=~valid)
    predicted = make_boxes(0.201, 0.2)[None]
    assignment = TrackAssigner().assign_targets(
        torch.zeros(1, 1, 2, 1), predicted, padding, targets
    )
    assert assignment.objects.tolist() == [[[0, -1]]]
    assert assignment.counted.tolist() == [[[True, False]]]
