"""Video that is encoded with the standards' formulas must decode to its original colors."""

import av
import numpy as np
import pytest

from ovtr.errors import InputError
from ovtr.video.reading import open_source

COLORS = np.array(
    [[170, 40, 40], [50, 160, 60], [40, 60, 180], [180, 140, 110], [30] * 3, [128] * 3]
)


def write_images(path, images, codec="ffv1", **tags):
    with av.open(str(path), "w") as output:
        first = images[0]
        stream = output.add_stream(codec, 25, width=first.width, height=first.height)
        stream.codec_context.pix_fmt = first.format.name
        for tag, value in tags.items():
            setattr(stream.codec_context, tag, value)
        for image in [*images, None]:
            output.mux(stream.encode(image))
    return path


def draw_color_bars(yuv, size=(96, 32), bits=8):
    """Return [N, 3] `yuv` (Y from 0 to 1, chroma within 0.5) as limited-range vertical bars."""
    codes = np.rint((yuv * [219, 224, 224] + [16, 128, 128]) * 2 ** (bits - 8))
    row = codes[np.arange(size[0]) * len(codes) // size[0]].astype(
        np.uint8 if bits == 8 else np.uint16
    )
    image = av.VideoFrame(*size, "yuv444p" if bits == 8 else "yuv444p10le")
    for plane, values in zip(image.planes, row.T, strict=True):
        np.frombuffer(plane, row.dtype).reshape(size[1], -1)[:, : size[0]] = values
    return image


def to_yuv(rgb, red, blue):
    luma = rgb @ [red, 1 - red - blue, blue]
    return np.stack(
        [luma, (rgb[:, 2] - luma) / (2 - 2 * blue), (rgb[:, 0] - luma) / (2 - 2 * red)], 1
    )


def read_bar_colors(path, count=6):
    (frame,) = open_source(path)
    return frame.rgb()[8, (2 * np.arange(count) + 1) * frame.size[0] // (2 * count)].astype(int)


@pytest.mark.parametrize(
    ("size", "tag", "weights"),
    [
        ((1280, 720), 2, (0.2126, 0.0722)),
        ((720, 1280), 2, (0.2126, 0.0722)),
        ((720, 576), 2, (0.299, 0.114)),
        ((1280, 720), 6, (0.299, 0.114)),
    ],
)
def test_untagged_video_is_bt709_if_it_is_hd(tmp_path, size, tag, weights):
    path = write_images(
        tmp_path / "a.mkv", [draw_color_bars(to_yuv(COLORS / 255, *weights), size)], colorspace=tag
    )
    assert np.abs(read_bar_colors(path) - COLORS).max() <= 2


def test_ycgco_is_read_and_an_unknown_matrix_is_named(tmp_path):
    ycgco = COLORS / 255 @ np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]).T / 4
    path = write_images(tmp_path / "a.mkv", [draw_color_bars(ycgco)], colorspace=8)
    assert np.abs(read_bar_colors(path) - COLORS).max() <= 4
    with pytest.raises(InputError, match="color matrix"):
        open_source(write_images(tmp_path / "b.mkv", [draw_color_bars(ycgco)], colorspace=14))


def encode_pq(nits):
    power = (nits / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(nits):
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[:, None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("transfer", "encode"), [(16, encode_pq), (18, encode_hlg)])
def test_hdr_is_tone_mapped(tmp_path, transfer, encode):
    to_2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    )
    nits = np.vstack([203 * (COLORS / 255) ** 2.4 @ to_2020.T, [[203] * 3, [900] * 3]])
    image = draw_color_bars(to_yuv(encode(nits), 0.2627, 0.0593), (256, 32), bits=10)
    tags = dict(colorspace=9, color_primaries=9, color_trc=transfer)
    *colors, white, highlight = read_bar_colors(
        write_images(tmp_path / "a.mkv", [image], **tags), 8
    )
    assert np.abs(colors - COLORS).mean() < 2 and np.abs(colors - COLORS).max() < 12
    assert 220 < white.min() < highlight.min() - 10  # highlights keep their detail


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.mov", "png", "rgba"), ("a.mkv", "ffv1", "yuva444p"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_transparent_video_pixels_are_gray(tmp_path, name, codec, pixels):
    rgba = np.full((32, 96, 4), (170, 40, 40, 255), np.uint8)
    rgba[:, 48:, 3] = 0
    image = av.VideoFrame.from_ndarray(rgba, "rgba").reformat(format=pixels)
    colors = read_bar_colors(write_images(tmp_path / name, [image], codec), 2)
    assert np.abs(colors - [[170, 40, 40], [128] * 3]).max() <= 4


def test_thermal_video_is_stretched_without_flicker(tmp_path):
    frames = np.tile(np.linspace(7500, 8500, 96).astype(np.uint16), (3, 32, 1))
    frames[1, 20:, :20] = 12000
    images = [av.VideoFrame.from_ndarray(frame, "gray16le") for frame in frames]
    rows = [frame.rgb()[0, :, 0] for frame in open_source(write_images(tmp_path / "a.mkv", images))]
    assert np.abs(rows - np.linspace(0, 255, 96)).max() <= 1
