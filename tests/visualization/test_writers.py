from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from squares import draw_scene, get_red_box, measure_red_extent, write_clip

from ovtr.structures.tracks import Tracks
from ovtr.video.reading import open_source
from ovtr.visualization.annotator import TrackAnnotator, get_track_color
from ovtr.visualization.fonts import load_font
from ovtr.visualization.summary import MAX_ROWS, SummaryImage
from ovtr.visualization.writers import VideoWriter


def build_tracks(frame, boxes=(), ids=None, name="dog"):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    ids = np.arange(len(boxes)) if ids is None else np.array(ids)
    return Tracks(frame.index, frame.time, ids, boxes, np.ones(len(ids)), [name] * len(ids))


def annotate_video(path, boxes=(), name="out.mp4", stop=None):
    source = open_source(path)
    writer = VideoWriter(path.parent / name, source)
    for frame in list(source)[:stop]:
        writer.write(frame, build_tracks(frame, boxes))
    writer.close()
    return writer.path


def get_duration(path):
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def test_video_is_h264_yuv420p_with_faststart(tmp_path):
    odd = [draw_scene(i, (161, 97)) for i in range(3)]
    path = annotate_video(write_clip(tmp_path / "a.mkv", odd, codec="ffv1", pixels="yuv444p10le"))
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert (codec.width, codec.height, stream.frames) == (162, 98, 3)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize(
    "clock", [dict(fps=Fraction(24000, 1001)), dict(fps=1), dict(times=[3, 3.02, 3.5, 4, 4.04])]
)
def test_times_and_duration_are_kept(tmp_path, clock, name):
    input_path = write_clip(tmp_path / "a.mkv", 5, **clock)
    before, after = (
        list(open_source(input_path)),
        list(open_source(annotate_video(input_path, name=name))),
    )
    assert [f.time for f in after] == pytest.approx([f.time for f in before], abs=1e-3)
    assert get_duration(tmp_path / name) == pytest.approx(
        before[-1].time + before[-1].duration, abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {}),
        ("a.avi", dict(codec="mjpeg", pixels="yuvj420p")),
        ("a.mkv", dict(codec="ffv1", pixels="bgr0")),
        ("a.mkv", dict(codec="ffv1", pixels="gray")),
        ("a.mov", dict(codec="png", pixels="gray")),
        ("a.mov", dict(codec="png", pixels="gray16be")),
        ("a.mp4", dict(prepare=lambda s: setattr(s.codec_context, "colorspace", 8))),
        ("a.mp4", dict(prepare=lambda s: setattr(s.codec_context, "colorspace", 10))),
        ("a.mp4", dict(prepare=lambda s: setattr(s.codec_context, "color_trc", 18))),
        ("a.gif", dict(codec="gif", pixels="rgb8")),
        ("a.mp4", dict(prepare=lambda s: setattr(s.codec_context, "colorspace", 1))),
        ("a.mp4", dict(prepare=lambda s: s.set_display_rotation(90))),
    ],
)
def test_colors_are_preserved_and_boxes_are_aligned(tmp_path, name, settings):
    input_path = write_clip(tmp_path / name, 3, **settings)
    path = annotate_video(input_path, boxes=[[60, 60, 90, 90]])
    before, after = (
        list(open_source(video_path))[-1].rgb().astype(int) for video_path in (input_path, path)
    )
    assert after.shape == before.shape
    with av.open(str(path)) as container:
        tags = container.streams.video[0].codec_context
        assert tags.colorspace in (1, 5, 6, 9) and tags.color_trc not in (16, 18)
    change = np.abs(cv2.blur((after - before).astype(np.float32), (8, 8))).max(2)
    change[40:95, 50:120] = 0
    assert np.percentile(change, 99.5) < 7
    assert np.abs(after[75, [60, 88]] - get_track_color(0)).max() < 50
    assert abs((after - before)[78:86, 64:72].mean()) < 7


def test_full_range_video_is_converted_to_limited_range(tmp_path):
    white = [np.full((96, 160, 3), 255, np.uint8)]
    path = annotate_video(write_clip(tmp_path / "a.avi", white, codec="mjpeg", pixels="yuvj420p"))
    (frame,) = open_source(path)
    assert frame.image.to_ndarray()[0, 0] == pytest.approx(235, abs=1)


def test_drawing_does_not_modify_the_decoded_frame(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", 1))
    (frame,), writer = source, VideoWriter(tmp_path / "out.mp4", source)
    before = frame.rgb().copy()
    writer.write(frame, build_tracks(frame, [[60, 60, 90, 90]]))
    writer.close()
    assert (frame.rgb() == before).all()


def test_frames_of_another_shape_are_letterboxed(tmp_path):
    (tmp_path / "frames").mkdir()
    for index, size in enumerate([(160, 96), (96, 192)]):
        Image.fromarray(draw_scene(0, size)).save(tmp_path / f"frames/{index}.png")
    first, second = open_source(annotate_video(tmp_path / "frames"))
    assert measure_red_extent(first.rgb()) == pytest.approx(get_red_box(0), abs=1)
    assert measure_red_extent(second.rgb()) == pytest.approx([61, 15, 71, 25], abs=2)
    assert second.rgb()[:, :50].max() < 10


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "aac"),
        ("a.ts", "aac"),
        ("a.avi", "mp3"),
        ("a.mov", "pcm_s16le"),
        ("a.mkv", "libopus"),
    ],
)
def test_audio_is_copied_in_sync(tmp_path, name, codec):
    def find_audio_onset(path):
        with av.open(str(path)) as container:
            for samples in container.decode(audio=0):
                wave = np.abs(samples.to_ndarray()[0].astype(float))
                loud = np.flatnonzero(wave > (0.2 if "flt" in samples.format.name else 6000))
                if len(loud):
                    return samples.time + loud[0] / samples.rate - open_source(path).start

    input_path = write_clip(tmp_path / name, sound=(codec, 1), options={"bf": "0"})
    path = annotate_video(input_path)
    assert find_audio_onset(path) == pytest.approx(find_audio_onset(input_path), abs=0.01)
    assert get_duration(path) == pytest.approx(1, abs=0.06)


def test_audio_ends_with_a_stopped_video(tmp_path):
    input_path = write_clip(tmp_path / "a.mp4", 25, sound=("aac", 1))
    assert get_duration(annotate_video(input_path, stop=5)) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_audio_hidden_by_an_edit_list_is_not_played(tmp_path, name):
    """Trimmed as editors do without encoding: the first 0.4 s stay in the file, before time 0."""
    untrimmed_path = write_clip(tmp_path / "whole.mp4", 25, sound=("aac", 1), options={"bf": "0"})
    with (
        av.open(str(untrimmed_path)) as input_path,
        av.open(str(tmp_path / "a.mp4"), "w") as trimmed,
    ):
        streams = [trimmed.add_stream_from_template(stream) for stream in input_path.streams]
        for packet in filter(lambda packet: packet.size, input_path.demux()):
            packet.pts = packet.dts = packet.pts - round(0.4 / packet.time_base)
            packet.stream = streams[packet.stream_index]
            trimmed.mux(packet)
    path = annotate_video(tmp_path / "a.mp4", name=name)
    with av.open(str(path)) as container:
        audio_seconds = sum(samples.samples / samples.rate for samples in container.decode(audio=0))
    assert (audio_seconds, get_duration(path)) == pytest.approx((0.6, 0.6), abs=0.05)
    assert open_source(path).start < 0.03


def test_a_trail_is_short_and_any_name_is_drawn_anywhere():
    annotator = TrackAnnotator()
    for index in range(40):
        rgb = np.zeros((200, 400, 3), np.uint8)
        boxes = np.array([[8 * index, 100, 8 * index + 20, 120], [399, 0, 400, 200]], np.float32)
        names = ["café", "犬 собака 🐕 " * 20]
        annotator.draw(
            [rgb], Tracks(index, index / 10, np.array([5, 6]), boxes, [1, 1], names), (400, 200)
        )
    assert tuple(rgb[110, 260]) == get_track_color(5)
    assert not rgb[110, :230].any()


def test_labels_do_not_hide_a_crowd_of_small_objects():
    corners = np.mgrid[100:1900:90, 100:1000:180].reshape(2, -1).T
    tracks = Tracks(
        0, 0.0, np.arange(100), np.hstack([corners, corners + 30]), [], ["penguin"] * 100
    )
    rgb = np.zeros((1080, 1920, 3), np.uint8)
    TrackAnnotator().draw([rgb], tracks, (1920, 1080))
    assert 0 < rgb.any(2).sum() < 100 * 30 * 30


def test_missing_glyph_selects_a_fallback_font():
    missing_glyph = "\u210a"  # a script g, which Matplotlib's STIX fonts have
    assert load_font(20, "7 собака").getname()[0] == "DejaVu Sans"
    font = load_font(20, f"7 {missing_glyph}")
    assert font.getname()[0] != "DejaVu Sans"
    assert bytes(font.getmask(missing_glyph)) != bytes(font.getmask("\U0010fffd"))


def test_summary_shows_each_thumbnail_and_timeline(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", 20))
    writer = SummaryImage(tmp_path / "summary.png", source)
    for frame in source:
        writer.write(frame, build_tracks(frame, [get_red_box(frame.index)] * (frame.index >= 10)))
    writer.close()
    pixels = np.asarray(Image.open(writer.path))
    left, top, right, bottom = measure_red_extent(pixels)
    assert min(right - left, bottom - top) > 48
    timeline_columns = np.flatnonzero((pixels[top + 40] == get_track_color(0)).all(1))
    assert (timeline_columns[0], timeline_columns[-1]) == pytest.approx((485, 690), abs=1)


def test_the_summary_of_many_tracks_keeps_the_longest(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", 12))
    writer = SummaryImage(tmp_path / "summary.png", source)
    for frame in source:
        ids = [*range(frame.index * 100 + 1, frame.index * 100 + 100), *[0] * (frame.index < 3)]
        writer.write(frame, build_tracks(frame, [get_red_box(0)] * len(ids), ids))
    assert 0 in writer._rows
    assert len(writer._rows) <= 2 * MAX_ROWS + 100


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_live_recording_is_playable_before_it_is_closed(tmp_path, name):
    source = open_source(write_clip(tmp_path / "a.mp4", 100, fps=5))
    source.is_live = True
    writer = VideoWriter(tmp_path / name, source)
    for frame in source:
        writer.write(frame, build_tracks(frame))
    (killed_path := tmp_path / f"killed_{name}").write_bytes(writer.path.read_bytes())
    writer.close()
    with av.open(str(killed_path)) as container:
        assert len(list(container.decode())) > 50
    assert len(list(open_source(writer.path))) == 100
