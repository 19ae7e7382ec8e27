"""Token reuse, on a tiny random OWL-ViT in PyTorch and ONNX Runtime, and on the real model."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from owl import generate_noise, load_model, read_street_frames, write_tiny
from safetensors.torch import save_file
from torchvision.ops import box_iou

from ovtr import InputError, Tracker
from ovtr.apis.inference import init_model
from ovtr.models.detectors.owlvit import pretrained, token_reuse
from ovtr.models.detectors.owlvit.backbone import OwlViT
from ovtr.models.detectors.owlvit.token_reuse import TokenCache, TokenReuse
from ovtr.models.layers.onnx_graph import trace_network
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.quantization import measure_statistics
from ovtr.structures.vocabulary import Vocabulary

PATCH_SIZE, GRID_SHAPE, TOKEN_COUNT = 16, (4, 6), 25
BACKGROUND = generate_noise(*GRID_SHAPE).repeat(PATCH_SIZE, 0).repeat(PATCH_SIZE, 1)


def invert_patch(frame, row, column):
    """Return `frame` with the top bit of the pixels at the center of one patch inverted."""
    frame, top, left = frame.copy(), row * PATCH_SIZE, column * PATCH_SIZE
    frame[top + 6 : top + 10, left + 6 : left + 10] += 128
    return frame


def normalize_frames(*frames):
    return PatchPreprocessor().stack_frames(frames)


def encode_frame(reuse, backbone, frame, cache):
    return reuse.encode_images(backbone, [frame], normalize_frames(frame), [cache])[0]


def select_tokens(frames, **options):
    reuse, cache = TokenReuse(**options), TokenCache()
    return [reuse.select_tokens(frame, GRID_SHAPE, cache).tolist() for frame in frames]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    write_tiny(directory := tmp_path_factory.mktemp("model"), tokenizer=False)
    return directory


@pytest.fixture(params=[None, torch.float32, torch.int8], ids=["pytorch", "onnx", "int8"])
def backbone(request, model_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("OVTR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pretrained, "WEIGHTS", tmp_path)
    backbone = OwlViT(str(model_directory))
    graph, images = trace_network(backbone.network), normalize_frames(BACKGROUND)
    statistics = measure_statistics(backbone.network, graph, lambda: backbone(images))
    save_file(statistics, pretrained.get_statistics_path(backbone.digest))
    if request.param is not None:
        backbone.prepare_inference(request.param)
    return backbone


def test_changed_patches_and_their_margin_are_selected():
    frames = [BACKGROUND, BACKGROUND, *[invert_patch(BACKGROUND, 1, 2)] * 2]
    assert select_tokens(frames, margin=0) == [list(range(TOKEN_COUNT)), [], [0, 9], []]
    assert select_tokens(frames, margin=1)[2] == [0, 2, 3, 4, 8, 9, 10, 14, 15, 16]


def test_slow_brightness_change_accumulates_until_it_is_encoded():
    frames = [BACKGROUND // 4 * 3 + np.uint8(4 * step) for step in range(10)]
    counts = [len(indices) for indices in select_tokens(frames, change_thr=20)]
    assert counts == [TOKEN_COUNT, *[0] * 5, TOKEN_COUNT, *[0] * 3]


def test_object_in_a_dark_video_is_selected_and_noise_is_not():
    dark = BACKGROUND // 16
    with_object = dark.copy()
    with_object[:8, :8] += 15
    noisy = dark + generate_noise(*dark.shape[:2]) // 64
    assert select_tokens([dark, noisy, with_object], margin=0)[1:] == [[], [0, 1]]


def test_detected_object_is_encoded_after_a_small_change_in_its_box_or_any_other_change():
    background = BACKGROUND // 4 * 3
    faint_change = background.copy()
    faint_change[32:48, 16:32] += 15  # patch 13, below change_thr
    boxes = torch.tensor([[1 / 6, 1 / 4, 2 / 6, 3 / 4]]).repeat(24, 1)  # patches 7 and 13

    def select_after_detection(frame, score):
        reuse, cache = TokenReuse(margin=0), TokenCache()
        reuse.select_tokens(background, GRID_SHAPE, cache)
        cache.record_objects(boxes, score * (torch.arange(24) == 7))
        return (reuse.select_tokens(frame, GRID_SHAPE, cache)[1:] - 1).tolist()

    assert select_after_detection(faint_change, 0.1) == []
    assert select_after_detection(faint_change, 0.6) == [7, 13]
    assert select_after_detection(invert_patch(background, 3, 5), 0.6) == [7, 23]
    assert select_after_detection(background, 0.6) == []


def test_refresh_interval_forces_full_passes():
    counts = [len(indices) for indices in select_tokens([BACKGROUND] * 7, refresh_interval=3)]
    assert counts == [TOKEN_COUNT, 0, 0, TOKEN_COUNT, 0, 0, TOKEN_COUNT]


def test_accumulated_changes_force_a_full_pass():
    half_changed = BACKGROUND.copy()
    half_changed[:32] += 128
    counts = [len(indices) for indices in select_tokens([BACKGROUND, half_changed] * 5, margin=0)]
    assert counts == [TOKEN_COUNT, *[13] * 6, TOKEN_COUNT, 13, 13]


def test_full_passes_equal_the_encoder_without_reuse(backbone):
    reuse, cache = TokenReuse(margin=0, refresh_interval=2), TokenCache()
    partly_changed = invert_patch(BACKGROUND, 1, 2)
    # The first pass, a partial one, a refresh, a change of all patches, and another size.
    frames = [BACKGROUND, partly_changed, partly_changed, BACKGROUND + 128, BACKGROUND[:32]]
    is_equal = []
    for frame in frames:
        actual = vars(encode_frame(reuse, backbone, frame, cache))
        expected = vars(backbone(normalize_frames(frame))[0])
        is_equal.append(all(actual[name].equal(expected[name]) for name in expected))
    assert is_equal == [True, False, True, True, True]


def test_encoded_tokens_attend_to_the_cached_tokens_of_all_patches(backbone):
    """For an unchanged image, any subset of tokens must reproduce the full pass."""
    cache, images = TokenCache(), normalize_frames(BACKGROUND)
    encode_frame(TokenReuse(), backbone, BACKGROUND, cache)
    expected, indices = cache.outputs, torch.tensor([0, 3, 4, 20])
    cache.outputs = [output.index_fill(0, indices, torch.nan) for output in expected]
    cache.keys_values[:, indices] = torch.nan
    [actual] = token_reuse._encode_tokens(backbone, images, [indices], [cache])
    tolerance = 0.1 if backbone.is_int8 else 5e-3  # the cache is fp16
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    assert cache.keys_values.isfinite().all()


def test_one_batch_of_several_views_and_frames_equals_separate_passes(model_directory):
    """A GPU takes this path; a CPU encodes one image at a time."""
    backbone, reuse = OwlViT(str(model_directory)), TokenReuse(margin=0)
    first = invert_patch(BACKGROUND, 0, 0)
    second = invert_patch(invert_patch(first, 2, 3), 3, 3)
    other = BACKGROUND[::-1].copy()
    views = [0, 1, 0, 2, 0, 2, 1]
    frames = [first, other, second, other, second, invert_patch(other, 1, 1), first]
    results = []
    for is_batched in (False, True):
        caches = [TokenCache() for _ in range(3)]
        for cache, frame in zip(caches, [BACKGROUND, other], strict=False):
            encode_frame(reuse, backbone, frame, cache)
        batch = [caches[view] for view in views]
        pairs = list(zip(frames, batch, strict=True))
        if is_batched:
            indices = [reuse.select_tokens(frame, GRID_SHAPE, cache) for frame, cache in pairs]
            assert list(map(len, indices)) == [2, 0, 3, TOKEN_COUNT, 0, 2, TOKEN_COUNT]
            outputs = token_reuse._encode_tokens(
                backbone, normalize_frames(*frames), indices, batch
            )
            features = [output[1][1:] for output in outputs]
        else:
            features = [encode_frame(reuse, backbone, *pair).features for pair in pairs]
        results.append((features, [cache.keys_values for cache in caches]))
    torch.testing.assert_close(*results, atol=5e-3, rtol=0)


def test_cache_memory_is_constant(backbone):
    reuse, cache, sizes = TokenReuse(margin=0, refresh_interval=4), TokenCache(), set()
    for step in range(10):
        encode_frame(reuse, backbone, invert_patch(BACKGROUND, step % 4, step % 6), cache)
        tensors = [cache.keys_values, *cache.outputs]
        sizes.add(sum(tensor.untyped_storage().nbytes() for tensor in tensors))
    assert len(sizes) == 1


@pytest.mark.processor
def test_real_model_detects_an_object_that_enters_a_cached_view():
    detector, reuse, cache = load_model("ovtr_owlvit").detector, TokenReuse(), TokenCache()
    frame = detector.preprocessor.resize_frame(read_street_frames(120)[0])
    without_cyclist = frame.copy()
    without_cyclist[:, 400:640] = 90
    prompts = detector.embed(Vocabulary.parse("person"))
    before, actual = (
        detector.detect(encode_frame(reuse, detector.backbone, rgb, cache), prompts)
        for rgb in (without_cyclist, frame)
    )
    expected = detector.detect(detector.backbone(normalize_frames(frame))[0], prompts)
    box = expected.bboxes[expected.scores.argmax(), None]
    assert cache.age == 1 and not (box_iou(before.bboxes[before.scores > 0.3], box) > 0.5).any()
    assert box_iou(actual.bboxes[actual.scores.argmax(), None], box) > 0.9
    assert abs(actual.scores.max() - expected.scores.max()) < 0.1


@pytest.mark.parametrize("settings", [dict(type="TokenReuse"), None])
def test_trackers_that_share_a_model_have_separate_caches(tmp_path, monkeypatch, settings):
    write_tiny(tmp_path)
    options = {
        "model.detector.backbone.name": str(tmp_path),
        "model.detector.token_reuse": settings,
    }
    model = init_model("ovtrack_owlvit", precision="fp32", cfg_options=options)
    backbone = model.detector.backbone
    monkeypatch.setattr(backbone, "run_network", run_network := Mock(wraps=backbone.run_network))
    pairs = [(Tracker("dog", model=model), frame) for frame in (BACKGROUND, BACKGROUND + 128)]
    for tracker, frame in pairs * 3:
        tracker.update(frame)
    assert run_network.call_count == (2 if settings else 6)


def test_invalid_settings_are_rejected():
    with pytest.raises(InputError, match=r"refresh_interval=0; expected"):
        TokenReuse(refresh_interval=0)
