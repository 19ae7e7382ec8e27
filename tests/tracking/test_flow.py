import cv2
import numpy as np
import pytest
from blobs import build_blob_model, collect_ids, draw_blobs, track_images

from ovtr.tracking.flow import estimate_motion, warp_boxes

SIZE = np.array([320, 180, 320, 180])


def to_gray(*arguments, **options):
    return cv2.cvtColor(draw_blobs(*arguments, **options), cv2.COLOR_RGB2GRAY)


@pytest.mark.parametrize("seed", range(5))
def test_a_box_and_the_camera_are_followed_apart(seed):
    rng = np.random.default_rng(seed)
    step, pan, start = np.tile(rng.integers(-4, 5, 2), 2), rng.integers(1, 6), [130, 60, 190, 120]
    gray_images = [to_gray(start + frame * step, pan=frame * pan) for frame in range(6)]
    motion = estimate_motion(gray_images, [0], np.array([start]) / SIZE)
    np.testing.assert_allclose(motion.boxes[-1, 0] * SIZE, start + 5 * step, atol=1)
    moved = warp_boxes(np.array([start]) / SIZE, motion.camera[0])[0] * SIZE
    np.testing.assert_allclose(moved - start, [-pan, 0, -pan, 0], atol=0.3)
    assert motion.quality.min() > 0.8


def test_flow_that_finds_nothing_says_so():
    blank = np.zeros((180, 320), np.uint8)
    assert (
        estimate_motion([blank, blank.copy()], [0], np.array([[0.2, 0.2, 0.4, 0.6]])).quality == 0
    )


@pytest.mark.parametrize("look_ahead", [None, dict(type="LookAhead")])
def test_twenty_look_alikes_in_formation_keep_their_ids_under_a_shaking_camera(look_ahead):
    grid = np.array(
        [[x, y, x + 22, y + 22] for x in range(100, 300, 40) for y in range(20, 170, 40)]
    )
    pans = np.rint(45 - 45 * np.cos(np.arange(75) / 8)).astype(int).tolist()
    truth = [grid - [pan, 0, pan, 0] for pan in pans]
    images = (draw_blobs(boxes, pan=pan) for boxes, pan in zip(truth, pans, strict=True))
    results = track_images(build_blob_model(look_ahead=look_ahead), images)
    assert collect_ids(results) == list(range(20))
    shifts = (results[-1].boxes - results[0].boxes)[:, 0]
    np.testing.assert_allclose(shifts, -pans[-1], atol=4)
