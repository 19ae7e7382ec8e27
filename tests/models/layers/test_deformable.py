import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.registry import DefaultScope
from ovtr_tiny import CLASSES, build_tiny_model
from sessions import ImageSession

from ovtr.errors import InputError
from ovtr.models.layers import deformable_encoder as deformable
from ovtr.models.ops.devices import select_dtype
from ovtr.structures.vocabulary import Vocabulary

RESNET = dict(type="ResNet", depth=50, base_channels=4, out_indices=(1, 2))
SWIN = dict(embed_dims=16, depths=(2, 2, 2), num_heads=(1, 1, 1), strides=(4, 2, 2))
BACKBONES = dict(
    resnet=RESNET,
    group_norm=dict(RESNET, norm_cfg=dict(type="GN", num_groups=2)),
    deep_stem=dict(RESNET, type="ResNetV1d"),
    swin=dict(SWIN, type="SwinTransformer", out_indices=(1, 2)),
)


@pytest.mark.processor
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("half", 0.3), ("gpu", 0.05)])
@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_inference_tuning_and_chunking_preserve_output(backbone, precision, tolerance, monkeypatch):
    torch.manual_seed(0)
    neck = dict(
        type="ChannelMapper",
        in_channels=[32, 64],
        out_channels=16,
        norm_cfg=dict(type="GN", num_groups=2),
    )
    with DefaultScope.overwrite_default_scope("mmdet"):
        encoder = MODELS.build(
            dict(type="DeformableEncoder", backbone=BACKBONES[backbone], neck=neck),
            default_args=dict(embed_dims=16, feedforward_dims=8, num_layers=1, num_levels=2),
        ).eval()
    for name, statistic in encoder.named_buffers():
        if "running" in name:
            statistic.uniform_(0.5, 1).mul_(1 if "var" in name else 0.1)
    images = torch.randn(2, 3, 70, 90)
    expected, _ = encoder(images)
    dtype = torch.float16 if precision == "gpu" else select_dtype(precision, images.device)
    for module in list(encoder.modules()):
        if hasattr(module, "prepare_inference"):
            module.prepare_inference(dtype)
    monkeypatch.setattr(deformable, "CHUNK_TOKENS", 70)
    monkeypatch.setattr("ovtr.models.ops.frozen.CHUNK_NUMEL", 5000)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in encoder.modules())
    torch.testing.assert_close(encoder(images)[0], expected, atol=tolerance, rtol=0)


@torch.no_grad()
def test_fusion_is_bidirectional():
    encoder = build_tiny_model(encoder__fusion=dict(embed_dim=16, num_heads=2)).eval().encoder
    images, names = torch.randn(2, 1, 3, 64, 64), torch.randn(2, 1, 3, 16)
    first = encoder(images[0], names[0])
    assert not torch.equal(first.memory, encoder(images[0], names[1]).memory)
    assert not torch.equal(first.text, encoder(images[1], names[0]).text)


@torch.no_grad()
def test_fused_attention_equals_mmdet():
    model = build_tiny_model(
        encoder__fusion=dict(embed_dim=16, num_heads=2, init_values=1.0)
    ).eval()
    inputs = torch.randn(1, 3, 64, 64), torch.randn(1, 3, 16)
    expected = model.encoder(*inputs)
    model.tune_for_inference(torch.float32)
    actual = model.encoder(*inputs)
    torch.testing.assert_close(
        (actual.memory, actual.text), (expected.memory, expected.text), atol=1e-4, rtol=0
    )


def test_text_cache_is_invalidated_by_new_prompts():
    model, images = build_tiny_model(), torch.randn(1, 3, 64, 64)
    prompts = [model.embed(Vocabulary(names)) for names in (CLASSES[:3], CLASSES[3:6])]
    expected = [model.encoder.text_proj(each.embeddings)[None] for each in prompts]
    model.tune_for_inference(torch.float32)
    with torch.no_grad():
        texts = [model.encode(images, prompts[i])[0].text for i in (0, 1, 1)]
    torch.testing.assert_close(texts[:2], expected)
    assert texts[1] is texts[2]


def test_frames_with_too_few_tokens_are_rejected():
    model, frame = build_tiny_model().eval(), np.zeros((16, 16, 3), np.uint8)
    with pytest.raises(InputError, match="5 tokens, but the model selects 20"):
        ImageSession(model, model.embed(Vocabulary(CLASSES))).track_image(frame, 0)
