"""ONNX Runtime's results against PyTorch's, and the cache of conversions."""

import copy
import os
import pickle
import subprocess
import sys

import pytest
import torch
from owl import NAME, read_street_frames, write_tiny
from safetensors.torch import save_file

from ovtr.errors import InputError
from ovtr.models.detectors.owlvit import pretrained
from ovtr.models.detectors.owlvit.backbone import OwlViT, to_cpu
from ovtr.models.layers.onnx_graph import trace_network
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.quantization import measure_statistics, quantize_linear
from ovtr.models.text.hub_encoder import HubTextEncoder

IMAGES = torch.randn(2, 3, 48, 80, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def build_backbone(tmp_path, monkeypatch):
    """A factory of tiny backbones, with int8 statistics and a cache under `tmp_path`."""
    monkeypatch.setenv("OVTR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pretrained, "WEIGHTS", tmp_path)
    write_tiny(tmp_path / "model", tokenizer=False)

    def build_in_precision(dtype=None, device="cpu"):
        backbone = OwlViT(str(tmp_path / "model")).to(device)
        if dtype is not None:
            backbone.prepare_inference(dtype)
        return backbone

    reference = build_in_precision()
    statistics = measure_statistics(
        reference.network, trace_network(reference.network), lambda: reference(IMAGES)
    )
    save_file(statistics, pretrained.get_statistics_path(reference.digest))
    return build_in_precision


def get_fields(batch):
    return [{k: v for k, v in vars(patches).items() if k != "image"} for patches in batch]


@pytest.mark.processor
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1), (torch.int8, 0.3)]
)
def test_every_precision_gives_pytorchs_outputs_at_any_size(build_backbone, dtype, tolerance):
    reference, prepared = build_backbone(), build_backbone(dtype)
    for images in (IMAGES, IMAGES[:1, :, :16, :16], IMAGES.repeat(1, 1, 1, 2), 0 * IMAGES):
        actual, expected = get_fields(prepared(images)), get_fields(reference(images))
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.02)])
def test_a_gpu_gives_the_cpus_outputs(build_backbone, dtype, tolerance):
    actual = get_fields(to_cpu(build_backbone(dtype, "cuda")(IMAGES.cuda())))
    torch.testing.assert_close(
        actual, get_fields(build_backbone()(IMAGES)), atol=tolerance, rtol=tolerance
    )


@pytest.mark.processor
def test_int8_keeps_the_real_models_scores_and_boxes():
    exact, fast = OwlViT(NAME), OwlViT(NAME)
    fast.prepare_inference(torch.int8)
    images, texts = (
        PatchPreprocessor().prepare_frames(read_street_frames(120)),
        HubTextEncoder(NAME)(["man", "car"]),
    )
    [expected], [actual] = exact(images), fast(images)
    rows = expected.compute_logits(texts).argmax(0)
    errors = (actual.compute_logits(texts) - expected.compute_logits(texts))[rows].diagonal().abs()
    assert 1e-3 < errors.max() < 0.3
    torch.testing.assert_close(actual.boxes[rows], expected.boxes[rows], atol=0.02, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.int8, 0.1)])
def test_encoder_runs_in_pytorch_without_onnxruntime(build_backbone, monkeypatch, dtype, tolerance):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    actual, expected = (get_fields(build_backbone(d)(IMAGES)) for d in (dtype, None))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_int8_without_statistics_logs_that_it_runs_in_fp32(build_backbone, tmp_path, caplog):
    next(tmp_path.glob("int8_*")).unlink()
    assert not build_backbone(torch.int8).is_int8
    assert "has no int8 statistics, so it runs in fp32" in caplog.text


def test_no_pair_of_products_overflows_16_bits():
    values = quantize_linear(torch.nn.Linear(64, 64), torch.rand(64) + 0.1, torch.zeros(64)).values
    assert 2**14 < 2 * 255 * values.int().abs().max() < 2**15


def test_conversion_is_cached_and_repeated_if_corrupt_or_stale(build_backbone, tmp_path):
    expected = get_fields(build_backbone(torch.int8)(IMAGES))
    [entry] = (tmp_path / "cache").iterdir()
    cached = build_backbone(torch.int8)
    cached.engines["forward"].write_graph = None
    torch.testing.assert_close(get_fields(cached(IMAGES)), expected, atol=0, rtol=0)
    (entry / "model.onnx").write_bytes((entry / "model.onnx").read_bytes()[:999])
    torch.testing.assert_close(
        get_fields(build_backbone(torch.int8)(IMAGES)), expected, atol=0, rtol=0
    )
    os.utime(tmp_path / "model" / "model.safetensors", (1, 1))
    assert build_backbone(torch.int8).engines["forward"].key != entry.name


def test_engine_runs_without_a_writable_cache(build_backbone, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert build_backbone(torch.int8)(IMAGES)[0].boxes.isfinite().all()


def test_outputs_are_equal_for_copies_and_other_thread_counts(build_backbone):
    backbone, threads = build_backbone(torch.int8), torch.get_num_threads()
    expected = get_fields(backbone(IMAGES))
    for clone in (copy.deepcopy(backbone), pickle.loads(pickle.dumps(backbone))):
        torch.testing.assert_close(get_fields(clone(IMAGES)), expected)
    torch.set_num_threads(threads + 1)
    try:
        torch.testing.assert_close(get_fields(backbone(IMAGES)), expected)
        assert (
            backbone.engines["forward"].get_session().get_session_options().intra_op_num_threads
            == threads + 1
        )
    finally:
        torch.set_num_threads(threads)


def test_truncated_weights_raise_an_input_error(build_backbone, tmp_path):
    file = tmp_path / "model" / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot load the model in"):
        build_backbone()


def test_telemetry_is_off_before_the_runtime_loads(tmp_path):
    """A stub of the runtime prints the variable at import."""
    (tmp_path / "onnxruntime.py").write_text(
        "import os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    from ovtr.models.ops import onnx_engine

    script = f"import runpy; runpy.run_path({onnx_engine.__file__!r})['import_onnxruntime']()"
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True
    )
    assert process.stdout.strip() == b"1", process.stderr
