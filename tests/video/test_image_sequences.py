import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from squares import draw_scene, get_red_box, measure_red_extent

from ovtr.errors import InputError
from ovtr.structures.tracks import Tracks
from ovtr.video.frame_directories import list_images
from ovtr.video.frames import read_image
from ovtr.video.reading import open_source
from ovtr.video.source import CorruptInputError
from ovtr.visualization.writers import VideoWriter

RAMP = np.tile(np.arange(256), (64, 1))


def test_directory_is_read_in_numeric_order_without_other_files(tmp_path):
    for index, name in enumerate(["f1.png", "F2.JPG", "f003.bmp", "f10.jpeg", "f11.webp"]):
        Image.fromarray(draw_scene(5 * index)).save(tmp_path / name, quality=100)
    for stray in ("Thumbs.db", "._f1.png", "notes.txt"):
        (tmp_path / stray).write_text("x")
    (tmp_path / "more.png").mkdir()
    source = open_source(tmp_path)
    frames = list(source)
    assert [measure_red_extent(f.rgb())[0] for f in frames] == pytest.approx(
        [10, 20, 30, 40, 50], abs=1
    )
    assert (frames[3].time, source.is_timed) == (pytest.approx(0.1), False)


@pytest.mark.parametrize(
    "stems",
    [
        "0.0 0.04 0.08 0.2 0.24 1 1.5 10.0",
        "t_9.96s t_10.0s t_10.04s t_10.2s",
        "-1.5 -0.25 0.0 0.25",
        "1305031102.975304 1305031103.01 1305031103.1",
        "take1.1 take1.2 take1.9 take1.10 take2.1",
        "9.59.58 9.59.59 10.0.2 10.0.10",
        "cam1-2 cam1-10 cam2-1",
        "img.2 img.10",
    ],
)
def test_numbers_in_names_sort_by_value(tmp_path, stems):
    for stem in stems.split():
        (tmp_path / f"{stem}.jpg").touch()
    assert [path.stem for path in list_images(tmp_path)] == stems.split()


def test_corrupt_image_is_skipped_and_reported(tmp_path):
    for index in range(3):
        Image.fromarray(draw_scene(0)).save(tmp_path / f"{index}.jpg")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "1.jpg").read_bytes()[:-200])
    frames = []
    with pytest.raises(CorruptInputError, match=r"1\.jpg"):
        frames.extend(open_source(tmp_path))
    assert [frame.index for frame in frames] == [0, 2]


def test_a_sequence_has_the_rate_of_its_seqinfo(tmp_path):
    for name in ("img1", "other"):
        (tmp_path / name).mkdir()
        for index in range(2):
            Image.fromarray(draw_scene(index)).save(tmp_path / name / f"{index}.png")
    info = tmp_path / "seqinfo.ini"
    info.write_bytes(b"\xef\xbb\xbf[Sequence]\r\nimDir=img1\r\nframeRate = 2.5\r\n")
    for directory in (tmp_path, tmp_path / "img1"):
        assert [frame.time for frame in open_source(directory)] == [0, 0.4]
    assert (open_source(tmp_path, fps=5).fps, open_source(tmp_path / "other").is_timed) == (
        5,
        False,
    )
    info.write_text("[Sequence]\nframeRate=fast\n")
    with pytest.raises(InputError, match="frameRate=fast"):
        open_source(tmp_path / "img1")


def open_images_with_exif_times(directory, clock):
    for index, stamp in enumerate(clock.split()):
        exif, (time, _, fraction) = Image.Exif(), stamp.partition(".")
        exif.get_ifd(0x8769).update({0x9003: f"2024:05:01 {time}", 0x9291: fraction})
        Image.fromarray(draw_scene(index)).save(directory / f"{index}.jpg", exif=exif)
    return open_source(directory)


@pytest.mark.parametrize(
    ("clock", "times"),
    [
        ("10:00:59.5 10:01:00.05 10:01:03", [0, 0.55, 3.5]),
        ("10:00:00 10:00:00 10:00:01 10:00:09", [0, 0.5, 1, 9]),
        ("10:00:00 10:00:00", None),
        ("10:00:05 10:00:00", None),
        ("10:00:00 never", None),
    ],
)
def test_exif_times_are_used_if_complete_and_sorted(tmp_path, clock, times):
    source = open_images_with_exif_times(tmp_path, clock)
    assert source.is_timed == bool(times)
    assert [frame.time for frame in source] == pytest.approx(times or [0, 1 / 30])


def test_time_lapse_video_limits_each_frame_to_one_second(tmp_path):
    source = open_images_with_exif_times(tmp_path, "01:00:00 09:00:00 23:00:00")
    writer = VideoWriter(tmp_path / "out.mp4", source)
    for frame in source:
        writer.write(
            frame, Tracks(frame.index, frame.time, np.zeros(0, int), np.zeros((0, 4)), [], [])
        )
    writer.close()
    with av.open(str(writer.path)) as container:
        assert [image.time for image in container.decode()] == pytest.approx([0, 1, 2], abs=0.01)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.HEIC", "heic.jpg"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif, stored = Image.Exif(), Image.fromarray(np.rot90(draw_scene(0)))
    exif[0x0112] = 6  # stored a quarter turn anticlockwise
    if "heic" in name.lower():
        pillow_heif.from_pillow(stored).save(tmp_path / name, exif=exif.tobytes(), quality=90)
    else:
        stored.save(tmp_path / name, exif=exif)
    (frame,) = open_source(tmp_path / name)
    assert measure_red_extent(frame.rgb()) == pytest.approx(get_red_box(0), abs=1)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("thermal.tif", (7500 + 4 * RAMP).astype(np.uint16)),
        ("ten-bit.tif", (4 * RAMP).astype(np.uint16)),
        ("twelve-bit.png", (16 * RAMP).astype(np.uint16)),
        ("full.png", (257 * RAMP).astype(np.uint16)),
        ("signed.tif", (RAMP - 100).astype(np.int16)),
        ("unit.tif", (RAMP / 255).astype(np.float32)),
        ("celsius.tif", RAMP / 10 - 5),
    ],
)
def test_high_bit_depth_is_stretched_to_8_bits(tmp_path, name, pixels, channels):
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] * name.endswith(".tif")
    cv2.imwrite(str(tmp_path / name), np.dstack([pixels] * channels), options)
    (frame,) = open_source(tmp_path / name)
    assert np.abs(frame.rgb() - RAMP[..., None]).max() <= 1
    assert (read_image(tmp_path / name) == frame.rgb()).all()


def test_16_bit_color_keeps_its_channels_and_ignores_outliers(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_scene(0)[..., ::-1].astype(np.uint16) * 16)
    assert np.abs(read_image(tmp_path / "a.png") - draw_scene(0).astype(int)).max() <= 1
    pixels = (RAMP + 1000).astype(np.float32)
    pixels[0, :3] = np.nan, np.inf, 1e9
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert np.abs(read_image(tmp_path / "a.tif")[1:, :, 0] - RAMP[1:]).max() <= 1
    Image.fromarray(np.full((4, 4), 0x4000, np.uint16)).save(tmp_path / "flat.png")
    assert (read_image(tmp_path / "flat.png") == 0x40).all()


@pytest.mark.parametrize("stacked", [False, True])
def test_16_bit_sequence_shares_one_contrast_stretch(tmp_path, stacked):
    frames = np.tile((7500 + RAMP).astype(np.uint16), (5, 1, 1))
    frames[0], frames[3, 40:, :60] = 7500, 7900  # a closed shutter, then something hot
    images = [*map(Image.fromarray, frames)]
    for index, image in enumerate(images[: 1 if stacked else None]):
        image.save(tmp_path / f"{index}.tif", save_all=True, append_images=images[1:] * stacked)
    _, *gray_frames = (frame.rgb()[..., 0] for frame in open_source(tmp_path))
    assert len(gray_frames) == 4 and all(
        (gray[0] == gray_frames[0][0]).all() for gray in gray_frames
    )
    assert gray_frames[0][0, 0] < 5 < 150 < gray_frames[0][0, -1] < gray_frames[2][50, 0]


@pytest.mark.parametrize("name", ["a.tif", "a.webp", "a.avif", "a.png"])
def test_stacks_and_animations_yield_every_frame(tmp_path, name):
    first, *other_images = (Image.fromarray(draw_scene(5 * index)) for index in range(5))
    durations = [100, 100, 300, 100, 100]
    first.save(tmp_path / name, save_all=True, append_images=other_images, duration=durations)
    source = open_source(tmp_path / name)
    frames = list(source)
    assert [measure_red_extent(f.rgb())[0] for f in frames] == pytest.approx(
        [10, 20, 30, 40, 50], abs=1
    )
    times = np.arange(5) / 30 if name == "a.tif" else [0, 0.1, 0.2, 0.5, 0.6]
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert (source.length, source.is_timed) == (5, name != "a.tif")


@pytest.mark.filterwarnings("ignore:.*(Corrupt|Truncated)")
@pytest.mark.parametrize("size_ratio", [0.5, 0.7])
def test_truncated_stack_raises_after_its_frames(tmp_path, size_ratio):
    first, *other_images = (Image.fromarray(draw_scene(index)) for index in range(5))
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=other_images)
    path.write_bytes(path.read_bytes()[: int(size_ratio * path.stat().st_size)])
    frames = []
    with pytest.raises(CorruptInputError):
        frames.extend(open_source(path))
    assert len(frames) == int(5 * size_ratio)


def test_depth_map_is_not_a_frame(tmp_path):
    image = Image.fromarray(draw_scene(0))
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    assert len(list(open_source(tmp_path / "a.jpg"))) == 1


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P"), ("a.tif", "RGBA")]
)
def test_transparent_pixels_are_gray(tmp_path, name, mode):
    rgba = np.zeros((8, 8, 4), np.uint8)
    rgba[:, :4, 3] = 255
    Image.fromarray(rgba).convert(mode).save(tmp_path / name)
    assert read_image(tmp_path / name)[0, [0, 7]].tolist() == [[0] * 3, [128] * 3]
