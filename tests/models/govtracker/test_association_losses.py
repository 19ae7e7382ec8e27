import json
from pathlib import Path

import pytest
import torch
from gov_tiny import build_tiny_model
from mmengine.structures import InstanceData

from ovtr.models.govtracker.cycle_loss import compute_cycle_losses
from ovtr.models.govtracker.pair_loss import ConsistencyFocalWeight, PairCriterion

CASES = json.loads((Path(__file__).parents[2] / "data/association_cases.json").read_text())


def to_float64(rows):
    return torch.tensor(rows, dtype=torch.float64)


def make_instances(case, side):
    embeddings = to_float64(case[side])
    ids = torch.tensor(case[f"{side}_ids"])
    return InstanceData(embeddings=embeddings, semantic_embeddings=embeddings.flip(0), ids=ids)


def compute_case_losses(case, **weight):
    criterion = PairCriterion(dict(type="ConsistencyFocalWeight", **weight))
    return criterion.compute_pair_losses(
        make_instances(case, "key"), make_instances(case, "reference")
    )


@pytest.mark.parametrize("case", CASES["cycle"])
def test_cycle_losses_equal_mvmhat(case):
    frames = list(map(to_float64, case["embeddings"]))
    losses = compute_cycle_losses([frames[0][:0], *frames])  # an empty frame is skipped
    assert losses["loss_pair"].item() == pytest.approx(case["pairwise"], abs=1e-9)
    assert losses["loss_triple"].item() == pytest.approx(case["triplewise"], abs=1e-9)


@pytest.mark.parametrize("counts", [(0, 0), (3, 0), (1, 1), (2, 0, 5), (1, 4, 2)])
def test_gradients_are_finite_with_few_detections(counts):
    frames = [torch.randn(count, 4, requires_grad=True) for count in counts]
    losses = compute_cycle_losses(frames)
    sum(losses.values()).backward()
    assert all(frame.grad.isfinite().all() for frame in frames)
    assert sum(map(bool, counts)) > 2 or losses["loss_triple"] == 0


@pytest.mark.parametrize("case", CASES["pair"])
def test_unweighted_pair_losses_equal_ovtrack(case):
    losses = compute_case_losses(case, alpha=0)
    assert losses["loss_track"].item() == pytest.approx(0.25 * case["contrastive"], abs=1e-6)
    assert losses["loss_auxiliary"].item() == pytest.approx(case["auxiliary"], abs=1e-6)
    assert 0 < compute_case_losses(case)["loss_track"] < losses["loss_track"]


def test_focal_weight_matches_formula():
    is_positive = torch.tensor([[True, True, False]])
    appearance, semantic = torch.tensor([[0.8, -0.5, 1.0]]), torch.tensor([[1.0, 0.6, 0.0]])
    weight = ConsistencyFocalWeight()(appearance, semantic, is_positive)
    assert weight.item() == pytest.approx((1 - 0.7 * 0.4 - 0.3 * 0.8) ** 0.9)


def test_samples_are_balanced_and_exclude_ambiguous_boxes():
    first, second = [0.0, 0, 0.2, 0.2], [0.5, 0.5, 0.7, 0.7]
    boxes = torch.tensor([first] * 20 + [[0, 0, 0.2, 0.4]] * 5 + [[0.8, 0, 1, 0.2]] * 20)
    detections = InstanceData(bboxes=boxes, scores=torch.ones(45), features=torch.zeros(45, 2))
    gt_instances = InstanceData(
        bboxes=torch.tensor([first, second]), instances_ids=torch.tensor([0, 7])
    )
    criterion = build_tiny_model(2, {"model.criterion.num_samples": 8}).criterion
    sampled = criterion.sample_boxes(detections, gt_instances)
    assert sorted(sampled.ids.tolist()) == [-1, -1, -1, -1, 0, 0, 0, 7]
    assert (sampled.bboxes[sampled.ids < 0, 0] == 0.8).all()
