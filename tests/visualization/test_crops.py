import numpy as np

from ovtr.visualization.crops import compute_overlaps, select_best_rows


def test_best_box_is_detected_unoccluded_and_inside_the_frame():
    # Track 7 is at the border, interpolated, behind track 8, and then clear with a lower score.
    frames, ids = np.array([0, 1, 2, 2, 3]), np.array([7, 7, 7, 8, 7])
    boxes = np.array([[left, 20, left + 20, 60] for left in (0, 10, 20, 25, 30)], float)
    scores, is_filled = np.array([0.9, 0.9, 0.9, 0.9, 0.6]), frames == 1
    overlaps = compute_overlaps(frames, boxes)
    assert overlaps.tolist() == [0, 0, 0.75, 0.75, 0]
    assert select_best_rows(ids, boxes, scores, is_filled, overlaps, (99, 99)).tolist() == [4, 3]
