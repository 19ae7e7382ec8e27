"""A minimal model and config, for fast tests of the Runner."""

import ovtr.engine  # noqa: F401  # isort: skip
import copy

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from torch import nn

from ovtr.models.base import TrackingModel


@MODELS.register_module(force=True)
class ToyTracker(TrackingModel):
    """Regresses each frame's object count. It records its calls, and returns NaN at one step."""

    def __init__(self, width=4, nan_at_step=None, part=None, **options):
        super().__init__(**options)
        self.encoder, self.head = nn.Linear(3, width), nn.Linear(width, 1)
        self.part = part and MODELS.build(part)
        self.nan_at_step, self.calls = nan_at_step, []

    def loss(self, inputs, data_samples):
        counts = torch.tensor([len(frame.gt_instances) for clip in data_samples for frame in clip])
        predicted = self.head(self.encoder(torch.cat(inputs).mean((2, 3))))[:, 0]
        self.calls.append((data_samples[0][0].img_path, len(inputs[0]), predicted.dtype))
        factor = float("nan") if len(self.calls) == self.nan_at_step else 1.0
        return dict(
            loss_count=(predicted - counts).square().mean(), loss_other=predicted.mean() * factor
        )


def build_toy_config(**overrides):
    config = Config(
        dict(
            default_scope="mmdet",
            model=dict(type="ToyTracker", data_preprocessor=dict(type="FramePreprocessor")),
            inference=dict(precision="fp32", rate=5, weights_help="train it"),
            train_dataloader=dict(
                dataset=dict(type="ShapeClips", length=3, pipeline=[dict(type="PackTrackInputs")]),
                batch_size=1,
                sampler=dict(type="DefaultSampler"),
            ),
            train_cfg=dict(by_epoch=True, max_epochs=2),
            optim_wrapper=dict(optimizer=dict(type="AdamW", lr=0.1), clip_grad=dict(max_norm=1)),
            param_scheduler=[dict(type="MultiStepLR", milestones=[1, 3], gamma=0.5)],
            randomness=dict(seed=0),
            log_level="ERROR",
        )
    )
    options = {key.replace("__", "."): value for key, value in overrides.items()}
    config.merge_from_dict(copy.deepcopy(options))
    return config
