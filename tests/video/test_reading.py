from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from squares import SIZE, draw_scene, get_red_box, measure_red_extent, write_clip

from ovtr.errors import InputError
from ovtr.video.limits import MAX_SIDE
from ovtr.video.reading import open_source
from ovtr.video.source import CorruptInputError

ENCODINGS = {
    "plain.mp4": {},
    "phone.MOV": dict(format="mov"),
    "ten-bit.mkv": dict(pixels="yuv420p10le"),
    "hevc.mp4": dict(codec="libx265", options={"x265-params": "log-level=none"}),
    "web.webm": dict(codec="libvpx-vp9"),
    "old.avi": dict(codec="mpeg4"),
    "reordered.avi": {},
    "camera.avi": dict(codec="mjpeg", pixels="yuvj422p"),
    "broadcast.ts": {},
    "raw.h264": {},
    "animation.gif": dict(codec="gif", pixels="rgb8"),
    "a b: café 犬 %d #1.mp4": dict(format="mp4"),
}


def read_until_error(path):
    frames = []
    with pytest.raises(CorruptInputError) as caught:
        frames.extend(open_source(path))
    return frames, str(caught.value)


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_format_decodes_to_its_pixels_and_times(tmp_path, name):
    frames = list(open_source(write_clip(tmp_path / name, **ENCODINGS[name])))
    assert [frame.index for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25, abs=1e-3)
    for frame in frames:
        assert measure_red_extent(frame.rgb()) == pytest.approx(get_red_box(frame.index), abs=1)


def test_fractional_and_variable_rates_have_true_times(tmp_path):
    source = open_source(write_clip(tmp_path / "ntsc.mp4", fps=Fraction(30000, 1001)))
    assert [frame.time for frame in source] == pytest.approx(np.arange(12) * 1001 / 30000)
    times = [5.0, 5.02, 5.3, 5.34, 7.0]
    for name in ("variable.mp4", "variable.mkv"):
        source = open_source(write_clip(tmp_path / name, 5, times=times))
        assert [frame.time + 5 for frame in source] == pytest.approx(times)


def test_fps_argument_replaces_the_stored_times(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", 3), fps=2)
    assert [frame.time for frame in source] == [0, 0.5, 1]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_metadata_is_applied(tmp_path, turns, mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    expected = np.rot90(draw_scene(0), turns)[:, :: -1 if mirrored else 1]
    (frame,) = open_source(write_clip(tmp_path / "phone.mp4", 1, prepare=set_rotation))
    assert frame.size == expected.shape[1::-1]
    assert measure_red_extent(frame.rgb()) == pytest.approx(measure_red_extent(expected), abs=1)


def test_wide_pixels_are_stretched(tmp_path):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    (frame,) = open_source(write_clip(tmp_path / "dvd.mp4", 1, prepare=set_pixel_aspect))
    assert frame.rgb().shape == (96, 240, 3)
    assert measure_red_extent(frame.rgb()) == pytest.approx([15, 30, 45, 50], abs=1)


def test_gray_video_of_odd_size_is_decoded(tmp_path):
    gray = np.tile(np.linspace(0, 255, 161).astype(np.uint8)[None, :, None], (97, 1, 3))
    (frame,) = open_source(write_clip(tmp_path / "a.mkv", [gray], codec="ffv1", pixels="gray"))
    assert np.abs(frame.rgb() - gray.astype(int)).max() <= 2


def test_size_and_clock_may_change_in_mid_stream(tmp_path):
    small = write_clip(tmp_path / "a.ts", 6)
    large = write_clip(tmp_path / "b.ts", [draw_scene(i, (320, 240)) for i in range(6)])
    (tmp_path / "both.ts").write_bytes(small.read_bytes() + large.read_bytes())
    frames = list(open_source(tmp_path / "both.ts"))
    assert [frame.size for frame in frames] == [SIZE] * 6 + [(320, 240)] * 6
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)


def draw_noisy_scenes(count):
    random = np.random.default_rng(0)
    return [draw_scene(i) + random.integers(0, 20, (96, 160, 1), np.uint8) for i in range(count)]


@pytest.mark.parametrize("size_ratio", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.gif"])
def test_truncated_file_yields_its_frames_and_reports_the_position(tmp_path, name, size_ratio):
    settings = {
        "a.mp4": dict(container_options={"movflags": "faststart"}),
        "a.avi": dict(codec="mpeg4"),
        "a.gif": dict(codec="gif", pixels="rgb8"),
    }
    path = write_clip(tmp_path / name, draw_noisy_scenes(50), **settings.get(name, {}))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * size_ratio)])
    frames, message = read_until_error(path)
    assert 50 * size_ratio - 12 < len(frames) < 50
    error_index = int(message.split("near frame ")[1].split()[0])
    assert abs(error_index - len(frames)) <= 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_frames_after_corrupt_data_keep_their_times_and_indices(tmp_path, name):
    path = write_clip(tmp_path / name, draw_noisy_scenes(50), options={"g": "5", "bf": "0"})
    with av.open(str(path)) as container:
        start, *_, end = [packet.pos for packet in container.demux()][20:26]
    data = bytearray(path.read_bytes())
    data[start : end - 50] = bytes(end - 50 - start)
    path.write_bytes(data)
    frames, message = read_until_error(path)
    assert "near frame 20 (0.80 s)" in message
    assert [frame.index for frame in frames] == [*range(20), *range(25, 50)]
    assert frames[-1].time == pytest.approx(49 / 25)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
def test_audio_longer_than_the_video_is_not_an_error(tmp_path, name):
    assert len(list(open_source(write_clip(tmp_path / name, sound=("aac", 3))))) == 12


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"no video here" * 100, "is not a video"),
        ("notes.txt", b"FFmpeg would play this text\n" * 500, "is not a video"),
        ("a.jpg", b"no picture", "is not an image"),
        ("a.mp4", None, "does not exist"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} {cause}"):
        open_source(tmp_path / name)


def test_oversized_frame_is_rejected(tmp_path):
    wide = np.zeros((16, MAX_SIDE + 16, 3), np.uint8)
    Image.fromarray(wide).save(tmp_path / "a.png")
    for path in (tmp_path / "a.png", write_clip(tmp_path / "a.mp4", [wide])):
        with pytest.raises(InputError, match=f"limit of {MAX_SIDE}"):
            open_source(path)


RAW_ENCODINGS = {
    "a.h264": {},
    "a.dav": dict(format="h264"),
    "a.h265": dict(codec="libx265", format="hevc", options={"x265-params": "log-level=none"}),
    "a.m2v": dict(codec="mpeg2video"),
}


@pytest.mark.parametrize("name", RAW_ENCODINGS)
def test_raw_stream_has_the_rate_of_its_codec(tmp_path, name):
    source = open_source(write_clip(tmp_path / name, fps=5, **RAW_ENCODINGS[name]))
    assert (source.fps, source.is_timed) == (5, True)
    assert [frame.time for frame in source] == pytest.approx(np.arange(12) / 5)


def test_a_raw_stream_that_states_no_rate_is_untimed(tmp_path):
    path = write_clip(tmp_path / "a.mjpeg", codec="mjpeg", pixels="yuvj420p")
    assert (open_source(path).is_timed, open_source(path, fps=5).is_timed) == (False, True)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize(("start", "end"), [(0.2, 0.4), (0.5, 0.77)])
def test_frames_after_a_gap_in_mpeg_ts_keep_their_indices(tmp_path, codec, start, end):
    path = write_clip(
        tmp_path / "a.ts", draw_noisy_scenes(60), codec=codec, options={"g": "10", "bf": "2"}
    )
    data = path.read_bytes()
    start, end = (int(len(data) * ratio) // 188 * 188 for ratio in (start, end))
    path.write_bytes(data[:start] + data[end:])
    frames, _ = read_until_error(path)
    assert len(frames) < 60
    assert (frames[-1].index, frames[-1].time) == (59, pytest.approx(59 / 25))
    assert [frame.index for frame in frames] == [round(25 * frame.time) for frame in frames]


def test_gaps_anywhere_in_mpeg_ts_are_detected(tmp_path):
    path = write_clip(tmp_path / "a.ts", draw_noisy_scenes(60), options={"g": "10", "bf": "2"})
    data, random = path.read_bytes(), np.random.default_rng(0)
    for unit in [1, 188] * 8:  # bytes, or whole transport packets
        ratios = random.uniform([0.1, 0.15], [0.5, 0.3]).cumsum()
        start, end = (len(data) * ratios).astype(int) // unit * unit
        path.write_bytes(data[:start] + data[end:])
        assert read_until_error(path)[0][-1].index == 59, (start, end)


def test_mpeg_ts_may_vary_its_rate_but_not_end_within_a_packet(tmp_path):
    path = write_clip(tmp_path / "a.ts", 8, times=[0, 0.04, 0.08, 0.12, 1, 1.04, 1.08, 3])
    assert [frame.index for frame in open_source(path)] == list(range(8))
    path.write_bytes(path.read_bytes()[:-50])
    read_until_error(path)


def test_interlaced_video_is_deinterlaced(tmp_path):
    def draw_interlaced_scene(index):
        rgb = draw_scene(6 * index)
        rgb[1::2] = draw_scene(6 * index + 3)[1::2]
        return rgb

    options = {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    frames = list(
        open_source(
            write_clip(tmp_path / "a.mp4", [*map(draw_interlaced_scene, range(6))], options=options)
        )
    )
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 25)
    for frame in frames[1:-1]:
        rows = frame.to_gray(SIZE)[34:46].astype(int)
        assert np.abs(np.diff(rows, axis=0)).max() < 12  # 27 between red and the background


@pytest.mark.parametrize("pixels", ["yuv420p", "yuvj420p", "yuv444p10le"])
def test_gray_thumbnail_is_upright_and_area_averaged(tmp_path, pixels):
    stripes = np.zeros((96, 160, 3), np.uint8)
    stripes[:, :80:2] = stripes[:, 120:] = 255
    path = write_clip(
        tmp_path / "a.mp4", [stripes], pixels=pixels, prepare=lambda s: s.set_display_rotation(90)
    )
    (frame,) = open_source(path)
    gray = frame.to_gray((12, 20))
    assert (gray.shape, gray.dtype) == ((20, 12), np.uint8)
    assert gray[[1, 7, 15], 6] == pytest.approx([255, 0, 128], abs=4)


def test_arrays_are_a_source_and_may_share_a_buffer():
    def iter_shared_buffer():
        buffer = draw_scene(0)
        for index in range(3):
            buffer[:] = draw_scene(index)
            yield buffer

    scenes = [draw_scene(index) for index in range(3)]
    for frames_argument, is_replayable in [
        (scenes, True),
        (np.stack(scenes), True),
        (iter_shared_buffer(), False),
    ]:
        source = open_source(frames_argument, fps=2)
        frames = list(source)
        assert (source.size, source.is_replayable, frames[2].time) == (SIZE, is_replayable, 1)
        assert [measure_red_extent(frame.rgb()) for frame in frames] == [
            *map(get_red_box, range(3))
        ]
    assert len(list(open_source(draw_scene(0)))) == 1
    for frames_argument in ([], [draw_scene(0) / 255], draw_scene(0)[..., 0], 1.5):
        with pytest.raises(InputError):
            open_source(frames_argument)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_metadata_that_is_not_utf8_is_ignored(tmp_path, name):
    path = write_clip(tmp_path / name, prepare=lambda stream: stream.metadata.update(title="XXXX"))
    data = path.read_bytes()
    assert b"XXXX" in data
    path.write_bytes(data.replace(b"XXXX", b"\xe9\xff\xfe\x80"))
    assert len(list(open_source(path))) == 12


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("open_gop", [0, 1])
def test_time_range_yields_the_same_frames_as_a_full_read(tmp_path, name, open_gop):
    options = {"g": "8", "bf": "3", "x264-params": f"open-gop={open_gop}:b-adapt=0"}
    times = [2 + index / 25 + (index > 9) for index in range(40)]
    path = write_clip(tmp_path / name, 40, times=times, options=options)
    frames, source = list(open_source(path)), open_source(path)
    for start, stop in [(0, 3), (7, 12), (16, 17), (23, 39)]:
        source.select_range(frames[start].time, frames[stop].time)
        for frame, expected in zip(source, frames[start:stop], strict=True):
            assert (frame.index, frame.time) == (expected.index, pytest.approx(expected.time))
            assert (frame.rgb() == expected.rgb()).all()


def test_list_of_videos_is_rejected_with_its_cause(tmp_path):
    paths = [write_clip(tmp_path / name, 1) for name in ("a.mp4", "b.mp4")]
    with pytest.raises(InputError, match=r"source\[0\]=.*a.mp4 .* once for each video"):
        open_source(paths)
