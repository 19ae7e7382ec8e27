"""Tone-maps HLG and PQ video to SDR, following ITU-R BT.2100 and BT.2408.

FFmpeg's conversion takes seconds to start and is slower than decoding. Here a curve maps the luma,
and a lookup table at chroma resolution maps the chroma and corrects the luma.
"""

import functools

import av
import cv2
import numpy as np

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
REFERENCE_WHITE = 203  # nits
KNEE = 0.5  # of reference white: only brighter colors are compressed
LUMA_2020, LUMA_709 = np.array([0.2627, 0.678, 0.0593]), np.array([0.2126, 0.7152, 0.0722])
GAMUT_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
LUMA_STEP, CHROMA_STEP = 4, 16  # between the table's entries, in 10-bit code values
CHROMA_ENTRIES = 1024 // CHROMA_STEP + 1


def get_planes(image: av.VideoFrame, dtype: type = np.uint8) -> list[np.ndarray]:
    """Return the planes of a planar `image` as [h, w] views."""
    rows = (np.frombuffer(p, np.uint8).reshape(-1, p.line_size) for p in image.planes)  # type: ignore[call-overload]
    return [r.view(dtype)[: p.height, : p.width] for r, p in zip(rows, image.planes, strict=True)]


def apply_tone_mapping(image: av.VideoFrame, transfer: int) -> av.VideoFrame:
    """Convert 10-bit BT.2020 to 8-bit BT.709. Both are limited-range 4:2:0."""
    curve, table = _build_tables(transfer)
    y, u, v = get_planes(image, np.uint16)
    row = (cv2.resize(y, u.shape[::-1]) // LUMA_STEP * CHROMA_ENTRIES).astype(np.float32)
    step = np.float32(1 / CHROMA_STEP)
    interpolated = cv2.remap(table, v * step, row + u * step, cv2.INTER_LINEAR)
    correction, *chroma, _ = cv2.split(interpolated)
    luma = cv2.addWeighted(
        curve.take(y, mode="clip"), 1, cv2.resize(correction, y.shape[::-1]), 1, -128
    )
    sdr_image = av.VideoFrame(image.width, image.height, "yuv420p")
    sdr_image.colorspace = sdr_image.color_primaries = sdr_image.color_trc = (
        sdr_image.color_range
    ) = 1
    for plane, values in zip(get_planes(sdr_image), [luma, *chroma], strict=True):
        plane[:] = values
    return sdr_image


@functools.cache
def _build_tables(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the [1024] gray curve and a [luma * U, V, 4] table: luma offset + 128, U, V, 0."""
    curve = _to_sdr(np.stack(np.broadcast_arrays(np.arange(1024), 512, 512), -1), transfer)[:, 0]
    luma, chroma = np.arange(2, 1024, LUMA_STEP), np.arange(CHROMA_ENTRIES) * CHROMA_STEP
    table = _to_sdr(np.stack(np.meshgrid(luma, chroma, chroma, indexing="ij"), -1), transfer)
    table[..., 0] += 128 - curve[luma, None, None]
    table = np.pad(table.reshape(-1, CHROMA_ENTRIES, 3), [(0, 0), (0, 0), (0, 1)])
    return curve.round().astype(np.uint8), table.round().clip(0, 255).astype(np.uint8)


def _to_sdr(codes: np.ndarray, transfer: int) -> np.ndarray:
    """Convert [..., 3] 10-bit HDR Y, U, V `codes` to 8-bit SDR values."""
    yuv = ((codes - [64, 512, 512]) / [876, 896, 896]).astype(np.float32)
    signal = _apply_matrix(np.linalg.inv(_build_yuv_matrix(LUMA_2020)), yuv).clip(0, 1)
    nits = _decode_pq(signal) if transfer == PQ else _decode_hlg(signal)
    light = _apply_matrix(GAMUT_TO_709, nits / REFERENCE_WHITE).clip(0)
    # Reinhard's curve above the knee, on the brightest channel to preserve hue.
    peak = light.max(-1, keepdims=True).clip(KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    return _apply_matrix(_build_yuv_matrix(LUMA_709), light ** (1 / 2.4)) * [219, 224, 224] + [
        16,
        128,
        128,
    ]


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    power = signal ** (32 / 2523)
    return 10000 * ((power - 107 / 128).clip(0) / ((2413 - 2392 * power) / 128)) ** (8192 / 1305)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Return nits on a 1,000-nit display, whose system gamma is 1.2."""
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return 1000 * _apply_matrix(LUMA_2020[None], scene) ** 0.2 * scene


def _build_yuv_matrix(luma: np.ndarray) -> np.ndarray:
    red, _, blue = np.eye(3) - luma
    return np.stack([luma, blue / (2 * blue[2]), red / (2 * red[0])])


def _apply_matrix(matrix: np.ndarray, colors: np.ndarray) -> np.ndarray:
    return colors @ matrix.T.astype(np.float32)
