"""Every sampling backend of `DeformableAttention`, against mmcv's PyTorch implementation."""

import os
import subprocess
import sys
import types
from functools import partial

import pytest
import torch

from ovtr.models.ops import deformable_attention, sampling
from ovtr.models.ops.deformable_attention import DeformableAttention
from ovtr.models.ops.grid import TokenGrid

SHAPES = ((5, 7), (3, 4))
BACKENDS = [
    ("default", "cpu"),
    ("bags", "cpu"),
    ("mmcv", "cpu"),
    pytest.param("default", "cuda", marks=pytest.mark.gpu),
    pytest.param("bags", "cuda", marks=pytest.mark.gpu),
    pytest.param("triton", "cuda", marks=pytest.mark.gpu),
]
# Triton reads this when it is imported, so those cases run in a process of their own.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:
    BACKENDS = [("triton", "cpu")]


def patch_mmcv_operator(monkeypatch):
    """Replace mmcv's compiled operator by its PyTorch equivalent."""
    from mmcv.ops import multi_scale_deform_attn as mmcv

    def apply_operator(values, shapes, starts, locations, weights, step):
        assert starts.tolist() == [0, 35] and len(values) % step == 0
        assert all(tensor.is_contiguous() for tensor in (values, shapes, locations, weights))
        return mmcv.multi_scale_deformable_attn_pytorch(values, shapes, locations, weights)

    monkeypatch.setattr(
        mmcv, "MultiScaleDeformableAttnFunction", types.SimpleNamespace(apply=apply_operator)
    )
    monkeypatch.setattr(
        deformable_attention, "make_sampler", lambda v, g, *_: sampling.build_mmcv_sampler(v, g)
    )


@pytest.fixture
def module(backend, device, monkeypatch):
    torch.manual_seed(0)
    attention = DeformableAttention(embed_dims=18, num_heads=3, num_levels=2, num_points=2)
    for parameter in attention.parameters():
        parameter.data.normal_(std=0.4)
    if backend == "bags":
        monkeypatch.setattr(
            sampling, "build_grid_sampler", partial(sampling.build_bag_sampler, num_points=2)
        )
    if backend == "mmcv":
        patch_mmcv_operator(monkeypatch)
    if backend == "triton":
        monkeypatch.setattr(
            deformable_attention,
            "make_sampler",
            lambda v, g, *_: sampling.build_triton_sampler(v, g),
        )
    return attention.to(device)


def make_inputs(module, device, reference_dims, padded=False):
    from mmdet.models.layers import SinePositionalEncoding

    padding = torch.zeros(2, 15, 28, dtype=torch.bool, device=device)
    padding[1, 10:], padding[1, :, 14:] = True, True
    grid = TokenGrid(SHAPES, SinePositionalEncoding(2), device, padding if padded else None)
    query, tokens = (torch.randn(2, n, 18, device=device, requires_grad=True) for n in (7, 47))
    return query, torch.rand(2, 7, reference_dims, device=device), tokens, grid


def compute_mmcv_reference(module, query, reference, tokens, grid):
    from mmcv.ops import MultiScaleDeformableAttention

    reference_module = MultiScaleDeformableAttention(18, 3, 2, 2, dropout=0, batch_first=True)
    reference_module.load_state_dict(module.state_dict())
    ratios = torch.ones(2, 2, 2)
    if grid.padding is not None:
        ratios[1] = torch.tensor([[4 / 7, 4 / 5], [2 / 4, 2 / 3]])
    ratios = ratios.repeat(1, 1, reference.shape[-1] // 2)
    return reference_module, reference_module(
        query.cpu(),
        value=tokens.cpu(),
        identity=0,
        key_padding_mask=None if grid.padding is None else grid.padding.cpu(),
        reference_points=reference.cpu()[:, :, None] * ratios[:, None],
        spatial_shapes=torch.tensor(SHAPES),
    )


@pytest.mark.filterwarnings("ignore:You'd better set embed_dims")
@pytest.mark.parametrize(("reference_dims", "padded"), [(2, False), (4, True)])
@pytest.mark.parametrize(("backend", "device"), BACKENDS)
def test_values_and_gradients(module, device, reference_dims, padded):
    query, _, tokens, _ = inputs = make_inputs(module, device, reference_dims, padded)
    reference_module, expected = compute_mmcv_reference(module, *inputs)
    actual, direction = module(*inputs).cpu(), torch.randn(2, 7, 18)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(output, [query, tokens, *owner.parameters()], direction)
        for output, owner in ((actual, module), (expected, reference_module))
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize(("backend", "device"), BACKENDS)
def test_half_precision_and_out_of_bounds_points(module, device):
    query, reference, tokens, grid = make_inputs(module, device, 2)
    reference[:, 0], reference[:, 1] = 1e12, -1e12
    with torch.no_grad():
        exact = module(query, reference, tokens, grid)
        module.value_proj.register_forward_hook(lambda layer, inputs, values: values.half())
        module.output_proj.register_forward_pre_hook(lambda layer, inputs: inputs[0].float())
        half = module(query, reference, tokens, grid)
    torch.testing.assert_close(exact[:, :2], module.output_proj.bias.expand(2, 2, -1))
    torch.testing.assert_close(half, exact, atol=0.02, rtol=0)


if not INTERPRETED:

    @pytest.mark.gpu
    def test_triton_is_available_on_gpu():
        assert sampling.has_triton(torch.device("cuda", 0))

    def test_triton_kernel_under_interpreter():
        command = [sys.executable, "-m", "pytest", "-q", __file__]
        run = subprocess.run(
            command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
        )
        assert run.returncode == 0 and "3 passed" in run.stdout, run.stdout

    @pytest.mark.parametrize("backward", [False, True])
    def test_triton_kernel_compiles_for_h100(backward, tmp_path, monkeypatch):
        import triton
        from triton.backends.compiler import GPUTarget

        from ovtr.models.ops._triton_sampling import _sample_kernel

        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
        constants = dict(heads=8, dims=32, levels=4, points=4, block_rows=32, block_dims=32)
        constants["backward"] = backward
        if not backward:
            constants |= {name: None for name in _sample_kernel.arg_names if name.startswith("d_")}
        types = {name: "i32" if "num_" in name else "*fp32" for name in _sample_kernel.arg_names}
        types |= dict(values="*fp16", result="*fp16", sizes="*i64")
        types |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(_sample_kernel, types, constants)
        ptx = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]
        assert ("atom.global" in ptx or "red.global" in ptx) == backward
