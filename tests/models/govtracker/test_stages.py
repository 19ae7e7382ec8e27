import math

import numpy as np
import pytest
import torch
from gov_tiny import build_component, build_tiny_batch, build_tiny_model, load_tiny_config

from ovtr import Tracker
from ovtr.apis.configs import CONFIGS, load_config
from ovtr.checkpoints.weights import read_weights
from ovtr.engine.training import train_model
from ovtr.errors import InputError
from ovtr.models.govtracker.detection_loss import flatten_clips, pad_objects
from ovtr.structures.batched_instances import BatchedInstances
from ovtr.structures.key_frame import View

ANY_SCORE = {"model.criterion.score_thr": 0.0}


def test_stages_chain_and_train_only_their_modules(tmp_path):
    before = None
    for stage, extra in ((1, {}), (2, {}), (3, ANY_SCORE)):
        options = {"train_cfg.max_iters": 2, "train_dataloader.batch_size": 1, **extra}
        cfg = load_tiny_config(stage, options | dict(load_from=before and str(before.path)))
        train_model(cfg, tmp_path / str(stage))
        after = read_weights(tmp_path / f"{stage}/iter_2.pth")
        if before is not None:
            old, new = before.tensors, after.tensors
            changed = {key for key in new if key not in old or not torch.equal(old[key], new[key])}
            assert {key.split(".")[0] for key in changed} == {"association_head"}
        before = after
    tracker = Tracker(checkpoint=before.path, score_thr=1e-4)
    tracks = tracker.update(np.zeros((50, 90, 3), np.uint8))
    assert len(tracks) == len(tracks.names) == len(tracks.other_names) > 0
    with pytest.raises(InputError, match="takes no words"):
        tracker.set_texts("dog")


def test_stage_1_gives_every_parameter_a_gradient():
    model = build_tiny_model(1, {"model.association_head.head": None})
    sum(model.loss(**build_tiny_batch(model, 1)).values()).backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("emptied", [1, 2])
def test_images_without_objects_and_of_other_sizes_train(stage, emptied):
    model = build_tiny_model(stage)
    batch = build_tiny_batch(model, stage)
    batch["inputs"][1] = batch["inputs"][1][..., :50, :]
    for sample in batch["data_samples"][:emptied]:
        for frame in sample.video_data_samples:
            frame.gt_instances = frame.gt_instances[:0]
    with torch.autocast("cpu", torch.bfloat16):
        total = sum(model.loss(**batch).values())
    total.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_query_losses_match_closed_form():
    model = build_tiny_model()
    targets = pad_objects(flatten_clips(*build_tiny_batch(model, 1, size=4).values())[1])
    assert not targets.valid.all()
    for head in (model.detector.objectness, *(layer.align for layer in model.detector.layers)):
        head.weight.data.zero_(), head.bias.data.zero_()  # every probability is a half
    boxes = torch.full((4, 10, 4), 0.01)
    boxes[:, : len(targets)] = targets.boxes.clamp_min(0.01)
    output = BatchedInstances(features=torch.zeros(4, 10, 64), boxes=boxes)
    losses, matches = model.criterion.compute_query_losses(model.detector, [output] * 2, targets)
    count, unit = targets.valid.sum().item(), 0.25 * math.log(2)
    assert (matches[0, :, : len(targets)] == targets.labels)[targets.valid].all()
    assert losses["bbox"].item() + losses["giou"].item() == pytest.approx(0, abs=1e-4)
    # For each box, one query is right and nine are wrong; two layers, at weight 2.
    assert losses["cls"].item() == pytest.approx(2 * 2 * count * unit * (0.25 + 9 * 0.75))
    assert losses["objectness"].item() == pytest.approx(unit * (0.25 * count + 0.75 * (40 - count)))


@pytest.mark.processor
@pytest.mark.parametrize("options", [{}, {"model.association_head.head": None}])
def test_half_precision_finds_the_same_boxes(options):
    model = build_tiny_model(2, options).eval()
    rgb = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    with torch.no_grad():
        [exact], _ = model.detector.predict_queries(
            model.detector.preprocessor.prepare_frames([rgb])
        )
        model.tune_for_inference(torch.bfloat16)
        [half] = model.detect([View(rgb)], None)
    assert torch.cdist(half.bboxes, exact.bboxes).amin(1).max() < 0.02
    assert len(model.generate_names(half.features)) == len(half)


@pytest.mark.parametrize(
    "path", sorted(CONFIGS.glob("govtracker/swin_t_*.py")), ids=lambda p: p.stem
)
def test_paper_stage_configs_run_on_tiny_model(path):
    cfg, stage = load_config(path), int(path.stem[len("swin_t_stage")])
    rate, epochs = {1: (2e-4, 20), 2: (2e-3, 6), 3: (2e-4, 14)}[stage]
    assert cfg.optim_wrapper.optimizer == dict(type="AdamW", lr=rate, weight_decay=0.05)
    assert cfg.train_cfg.max_epochs == epochs
    model = build_tiny_model(stage)
    if stage > 1:  # stage 1's needs CLIP
        model.criterion = build_component(cfg.model.criterion)
    assert sum(model.loss(**build_tiny_batch(model, stage, 1)).values()).requires_grad
