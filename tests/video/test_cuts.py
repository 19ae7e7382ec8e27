from itertools import permutations

import numpy as np
import pytest
from squares import BIKES

from ovtr.video.cuts import SAMPLE_SIZE, compute_signature, is_cut
from ovtr.video.reading import open_source

CUTS = [30, 76, 137, 187, 242]


@pytest.fixture(scope="module")
def bikes():
    return [frame.rgb() for frame in open_source(BIKES)]


def find_cuts(frames, gap):
    signatures = [compute_signature(frame) for frame in frames]
    return [i for i in range(1, len(signatures)) if is_cut(signatures[i - 1], signatures[i], gap)]


def test_finds_exactly_the_cuts_of_an_edited_film(bikes):
    assert find_cuts(bikes, 1 / 25) == CUTS
    assert find_cuts([f.rgb(SAMPLE_SIZE, "POINT") for f in open_source(BIKES)], 1 / 25) == CUTS


def test_finds_cuts_in_letterboxed_video(bikes):
    for cut in (30, 76, 137, 242):
        boxed = [np.pad(frame, [(0, 0), (500, 500), (0, 0)]) for frame in bikes[cut - 1 : cut + 2]]
        assert find_cuts(boxed, 1 / 25) == [1]


@pytest.mark.parametrize("start", [5, 40, 110, 150, 200])
def test_flashes_fades_pans_and_occlusions_are_not_cuts(bikes, start):
    shot = bikes[start : start + 9]
    flash = [
        np.clip(f * g + 40 * (g > 1), 0, 255) for f, g in zip(shot, [1, 2.0, 1, 99.0], strict=False)
    ]
    fade = [frame * abs(1 - i / 4) for i, frame in enumerate(shot)]
    pan = [frame[:, 50 * i : 50 * i + 340] for i, frame in enumerate(shot[:6])]
    cover = [shot[0], np.where(np.arange(640)[:, None] < 450, 128, shot[1]), shot[2]]
    for frames in (flash, fade, pan, cover):
        assert find_cuts([frame.astype(np.uint8) for frame in frames], 1 / 25) == []


def test_real_videos_have_no_cut_at_any_rate_until_they_are_spliced(shared):
    ends = []
    for path in (shared / "data/videos").glob("*.mp4"):
        source = open_source(path)
        signatures = [compute_signature(frame.rgb(SAMPLE_SIZE, "POINT")) for frame in source]
        for step in {1, max(1, round(source.fps / 5)), round(source.fps)}:
            pairs = zip(signatures, signatures[step:], strict=False)
            assert not any(is_cut(*pair, float(step / source.fps)) for pair in pairs), path
        ends.append((signatures[0], signatures[-1]))
    assert len(ends) == 11
    assert all(is_cut(last, first, 1 / 24) for (_, last), (first, _) in permutations(ends, 2))
