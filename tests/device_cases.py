"""Tracking with every model and training with every criterion, on a specified device.

As a script, it runs them on the simulated GPU and prints the findings as JSON.
"""

import json
import sys
import traceback
from functools import partial

import gov_tiny
import numpy as np
import ovtr_tiny
import torch
from mmengine.structures import BaseDataElement, InstanceData
from owl import read_street_frames
from pretend_cuda import findings, simulate_cuda
from sessions import ImageSession

from ovtr import Tracker
from ovtr.apis.configs import load_config
from ovtr.association.features import MATCH_FEATURE_COUNT
from ovtr.models.detectors.owlvit.calibration import Features
from ovtr.models.ops import cuda_graph, sampling
from ovtr.models.ops.devices import select_dtype
from ovtr.structures.vocabulary import Vocabulary

BATCH = 4  # key frames
PRETRAINING = dict(
    updater=None,
    decoder__track_attn=False,
    criterion__type="PretrainingCriterion",
    criterion__embed_dims=32,
    criterion__text_dims=16,
    criterion__num_layers=2,
)


def track_pretrained(config, texts, device, count=BATCH, min_track_count=1, **options):
    """Track one batch of key frames. The counts exclude model loading."""
    tracker = Tracker(texts, config=config, device=device, rate="all", **dict(size=64) | options)
    frames = read_street_frames(*range(120, 120 + BATCH))[:count]
    findings.clear_counts()
    assert sum(map(len, tracker.track(frames, fps=25))) >= min_track_count


def track_tiny(build, texts, precision, device):
    model = build().to(device)
    model.mark_trained()
    model.tune_for_inference(select_dtype(precision, torch.device(device)))
    model.set_score_thr(0.0)
    frames = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), dtype=np.uint8)
    session = ImageSession(model, model.embed(texts and Vocabulary(texts)))
    for time in (0, 1):
        session.track_image(frames[time], time)
    findings.clear_counts()
    assert len(session.track_image(frames[2], 2)) > 0


def assert_finite_loss(model, inputs, samples):
    batch = model.data_preprocessor(dict(inputs=inputs, data_samples=samples), True)
    total = sum(model.train().loss(**batch).values())
    assert total.isfinite() and total.requires_grad


def train_ovtr(options, length, device):
    clip, sample = ovtr_tiny.generate_moving_squares(length)
    assert_finite_loss(ovtr_tiny.build_tiny_model(**options).to(device), [clip], [sample])


def train_govtracker(stage, device):
    model = gov_tiny.build_tiny_model(stage).to(device).train()
    assert sum(model.loss(**gov_tiny.build_tiny_batch(model, stage)).values()).isfinite()


def train_on_features(config, device):
    """The calibrator, on random numbers in place of cached ones."""
    batch = dict(features=torch.rand(2, 5, len(Features._fields)), correct=torch.ones(2, 5))
    assert_finite_loss(gov_tiny.build_component(load_config(config).model).to(device), batch, [])


def train_affinity(device):
    pairs = {name: torch.rand(1, 4) for name in ("priors", "targets", "weights")}
    pairs |= dict(rows=torch.tensor([[0, 0, 1, 1]]), columns=torch.tensor([[0, 1, 0, 1]]))
    batch = dict(match=dict(pairs, features=torch.rand(1, 4, MATCH_FEATURE_COUNT)))
    model = gov_tiny.build_component(load_config("ovtr_owlvit_videos").model)
    assert_finite_loss(model.to(device), batch, [])


def train_naming(device):
    patches = InstanceData(features=torch.rand(3, 768), objectness=torch.rand(3))
    sample = BaseDataElement(patches=patches, embeddings=torch.rand(2, 512), names=["dog", "car"])
    model = gov_tiny.build_component(load_config("govtracker_owlvit").model)
    model.init_weights()
    assert_finite_loss(model.to(device), [], [sample])


def train_learned_classes(device):
    batch = {name: torch.rand(1, 5, 1) for name in ("targets", "weights")}
    model = gov_tiny.build_component(load_config("ovtr_owlvit_finetune").model)
    assert_finite_loss(model.to(device), dict(batch, evidence=torch.rand(1, 5, 514)), [])


track_one_frame = partial(track_pretrained, count=1, score_thr=0.02)
RANDOM = {"model.detector.checkpoint": "random"}
TRACKING = {
    "attributes and examples": partial(
        track_one_frame,
        None,
        "car, red car, man with a hat",
        examples=dict(mine=np.zeros((9, 9, 3), np.uint8)),
    ),
    "masks of a followed box": partial(
        track_one_frame,
        None,
        None,
        boxes=dict(man=(345, 10, 490, 268)),
        masks=True,
        size=None,
        score_thr=None,
    ),
    "transformers' detector": partial(
        track_one_frame, "by_detection/detr_bytetrack", "person, car"
    ),
    "mmdet's detector": partial(
        track_one_frame,
        "by_detection/rtmdet_queries",
        "car",
        cfg_options=RANDOM,
        min_track_count=0,
        size=None,
    ),
    "ovtr_owlvit": partial(track_pretrained, "ovtr_owlvit", "person, car", score_thr=0.05),
    "ovtrack_owlvit": partial(track_pretrained, "ovtrack_owlvit", "person, car", score_thr=0.02),
    "govtracker_owlvit": partial(track_pretrained, "govtracker_owlvit", None, score_thr=0.4),
}
for precision in ("fp32", "half"):
    for name, build, texts in (
        ("OVTR", ovtr_tiny.build_tiny_model, ovtr_tiny.CLASSES),
        (
            "OVTR, fast path",
            partial(ovtr_tiny.build_tiny_model, fast_path=True),
            ovtr_tiny.CLASSES,
        ),
        (
            "GOVTracker",
            partial(gov_tiny.build_tiny_model, 2, {"model.detector.max_objects": 2}),
            None,
        ),
    ):
        TRACKING[f"{name}, {precision}"] = partial(track_tiny, build, texts, precision)
TRAINING = {
    "OVTRCriterion": partial(train_ovtr, {}, 3),
    "PretrainingCriterion": partial(train_ovtr, PRETRAINING, 1),
    "DetectAndNameCriterion": partial(train_govtracker, 1),
    "PairCriterion": partial(train_govtracker, 2),
    "CycleCriterion": partial(train_govtracker, 3),
    "AffinityCriterion": train_affinity,
    "DetectorCriterion": partial(train_on_features, "ovtr_owlvit_calibrator"),
    "CachedNamingCriterion": train_naming,
    "LearnedClassCriterion": train_learned_classes,
}
CASES = TRACKING | TRAINING


def main(names):
    sampling.has_triton = cuda_graph.can_capture = lambda *args: False  # these need a real GPU
    results = {}
    with simulate_cuda():
        for name in names or CASES:
            findings.faults.clear()
            try:
                CASES[name]("cuda")
            except Exception:
                findings.faults[traceback.format_exc(limit=-5)] += 1
            results[name] = dict(vars(findings), faults=list(findings.faults))
            findings.clear_counts()
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
