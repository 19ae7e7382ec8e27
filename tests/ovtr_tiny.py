"""A tiny version of the paper's model, and training clips for it."""

import copy
import zlib

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, TrackDataSample
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

import ovtr.models  # noqa: F401
from ovtr.apis.configs import load_config
from ovtr.models.text.base import TextEncoder

CLASSES = tuple("abcdefgh")
METAINFO = dict(classes=CLASSES, image_counts=[9] * 6 + [0] * 2, box_counts=[9] * 6 + [0] * 2)
SIZES = dict(embed_dims=32, feedforward_dims=64, num_heads=2)
TINY = dict(
    weights="random",
    data_preprocessor=dict(size=None),
    text_encoder=dict(_delete_=True, type="SeededTextEncoder"),
    encoder=dict(
        backbone=dict(
            depth=18,
            base_channels=8,
            num_stages=3,
            strides=(1, 2, 2),
            dilations=(1, 1, 1),
            out_indices=(1, 2),
            frozen_stages=-1,
        ),
        neck=dict(in_channels=[16, 32], out_channels=32, num_outs=2, norm_cfg=dict(num_groups=4)),
        num_layers=1,
        num_levels=2,
        num_queries=20,
        text_dims=16,
        **SIZES,
    ),
    decoder=dict(num_layers=2, cross_attn=dict(num_heads=2, num_levels=2), **SIZES),
    head=dict(embed_dims=32, num_layers=2, align_dims=16),
    updater=SIZES,
    criterion=dict(align_to="text", assigner=dict(carry_iou=0.0, drop_prob=0.0, false_prob=0.0)),
)


@MODELS.register_module(force=True)
class SeededTextEncoder(TextEncoder):
    def __init__(self):
        super().__init__()
        self.register_buffer("one", torch.ones(()), persistent=False)  # follows the device

    def embed_sentences(self, sentences):
        seeds = [torch.Generator().manual_seed(zlib.crc32(text.encode())) for text in sentences]
        return torch.stack([torch.randn(16, generator=seed) for seed in seeds]).to(self.one)


def build_tiny_model(**options):
    """Keys of `options` are paths in `model`, with `__` for dots."""
    cfg = load_config("_base_/models/ovtr_r50")
    cfg.merge_from_dict(dict(model=copy.deepcopy(TINY)))
    cfg.merge_from_dict({f"model.{k.replace('__', '.')}": v for k, v in options.items()})
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    model.set_classes(METAINFO)
    return model.train()


def build_sample(frames):
    """A training sample from each frame's corners, labels and ids."""
    result = TrackDataSample()
    result.video_data_samples = [
        DetDataSample(
            gt_instances=InstanceData(
                bboxes=torch.as_tensor(boxes).float().view(-1, 4),
                labels=torch.as_tensor(labels).long(),
                instances_ids=torch.as_tensor(ids).long(),
            )
        )
        for boxes, labels, ids in frames
    ]
    return result


def generate_moving_squares(length=3, height=64, width=64, count=2):
    """Return a clip [length, 3, height, width] with one object per channel, and its sample."""
    clip, frames = torch.zeros(length, 3, height, width), []
    for time in range(length):
        boxes = [[4 + 28 * i + time, 8 + 20 * i, 24 + 28 * i + time, 30 + 20 * i] for i in (0, 1)]
        for channel, (x1, y1, x2, y2) in enumerate(boxes[:count]):
            clip[time, channel, y1:y2, x1:x2] = 2
        frames.append((boxes[:count], range(count), range(count)))
    return clip, build_sample(frames)
