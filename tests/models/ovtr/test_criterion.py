import math

import numpy as np
import pytest
import torch
from ovtr_goldens import build_standin_model, load_golden, load_golden_frames, write_standin_files
from ovtr_tiny import METAINFO, build_sample, build_tiny_model, generate_moving_squares

from ovtr.errors import InputError
from ovtr.models.ovtr.foreign_weights import convert_state_dict
from ovtr.models.ovtr.instances import DecoderOutput, FrameOutputs, GroundTruth

PRETRAINING = dict(
    updater=None,
    decoder__track_attn=False,
    decoder__text_position=True,
    decoder__category_isolation=None,
    criterion__type="PretrainingCriterion",
    criterion__embed_dims=32,
    criterion__text_dims=16,
    criterion__num_layers=2,
)


def compute_losses(model, *clips):
    torch.manual_seed(0)
    return model.loss(*zip(*clips, strict=True))


def compute_gradients(model, *clips):
    sum(compute_losses(model, *clips).values()).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def record_results(monkeypatch, owner, name):
    results, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: results.append(method(*args)) or results[-1])
    return results


def test_losses_and_gradients_match_goldens(monkeypatch):
    expected = load_golden("train")
    model = build_standin_model(
        criterion__image_embeddings=str(write_standin_files()[2]),
        criterion__assigner=dict(drop_prob=0, false_prob=0),
    ).train()
    model.encoder.requires_grad_(False)
    model.set_classes(dict(classes=model.embed(None).names, image_counts=[1] * 1203))
    categories = torch.tensor(np.stack([expected[f"f{t}/categories"] for t in range(3)]))
    model.criterion.sampler = lambda labels: categories[None]
    next_tracks = record_results(monkeypatch, model.criterion.assigner, "select_next_tracks")
    sums = record_results(monkeypatch, model, "_run_clips")

    annotations = []
    for t in range(3):
        center, size = np.split(expected[f"f{t}/gt_boxes"] * ([410, 252] * 2), 2, axis=1)
        corners = np.hstack([center - size / 2, center + size / 2])
        annotations.append((corners, expected[f"f{t}/gt_labels"], expected[f"f{t}/gt_ids"]))
    clip = model.data_preprocessor.prepare_frames(list(load_golden_frames()[:3]))
    total = sum(model.loss([clip], [build_sample(annotations)]).values())
    total.backward()

    for t, tracks in enumerate(next_tracks):
        assert tracks.ids[0].tolist() == expected[f"f{t}/carried_ids"].tolist()
    table = [
        [frame[name].tolist() for name in ("cls", "bbox", "giou", "align")] for frame in sums[0]
    ]
    table = np.transpose(table, (0, 2, 1)) / expected["normaliser"]
    np.testing.assert_allclose(table, expected["losses"], rtol=1e-4)
    assert total.item() == pytest.approx(expected["total"], rel=1e-4)
    for key, norm in zip(expected["grad_keys"], expected["grad_norms"], strict=True):
        names = convert_state_dict(
            {f"transformer.{key.removeprefix('transformer.')}": torch.zeros(3)}
        )
        actual = torch.cat([model.get_parameter(name).grad.flatten() for name in names]).norm()
        assert actual.item() == pytest.approx(norm, rel=5e-3), key


@pytest.mark.parametrize("options", [{}, PRETRAINING], ids=["tracking", "pretraining"])
@pytest.mark.parametrize("count", [0, 2])
def test_all_gradients_are_finite(options, count):
    gradients = compute_gradients(build_tiny_model(**options), generate_moving_squares(count=count))
    assert all(
        gradient is not None and gradient.isfinite().all() for gradient in gradients.values()
    )


def test_pretraining_reaches_proposal_and_text_parameters():
    gradients = compute_gradients(
        build_tiny_model(**PRETRAINING),
        generate_moving_squares(1),
        generate_moving_squares(1, 48, 80),
    )
    for name in ("encoder.selector.box_mlp.layers.2", "encoder.selector.project"):
        assert gradients[f"{name}.weight"].any()
    assert gradients["criterion.text_align.1.weight"].any()
    assert gradients["head.bias"].all()


def test_batch_loss_is_object_weighted_mean():
    model = build_tiny_model()
    clips = [
        generate_moving_squares(3),
        generate_moving_squares(3, count=1),
        generate_moving_squares(2),
        generate_moving_squares(3, count=0),
    ]
    counts, together = [6, 3, 4, 1], compute_losses(model, *clips)
    for name, loss in together.items():
        alone = sum(
            n * compute_losses(model, clip)[name] for n, clip in zip(counts, clips, strict=True)
        )
        assert loss.item() == pytest.approx(alone.item() / 13, rel=1e-4)


def test_activation_checkpointing_preserves_gradients():
    plain = compute_gradients(build_tiny_model(), generate_moving_squares())
    model = build_tiny_model(encoder__with_cp=True, decoder__with_cp=True)
    calls = []
    for layer in (model.encoder.layers[0], model.decoder.layers[0]):
        layer.register_forward_pre_hook(lambda *args: calls.append(1))
    torch.testing.assert_close(compute_gradients(model, generate_moving_squares()), plain)
    assert len(calls) == 2 * 3 * 2


@pytest.mark.parametrize("options", [{}, PRETRAINING], ids=["tracking", "pretraining"])
def test_mixed_precision_losses_are_close(options):
    # oneDNN's bf16 backward pass crashes on a strided 1 x 1 convolution of under 16 channels.
    wider = dict(encoder__backbone__base_channels=16, encoder__neck__in_channels=[32, 64])
    model = build_tiny_model(**options, **wider)
    model.encoder.selector.select_indices = lambda scores: torch.arange(20, 40)[None]
    exact = compute_losses(model, generate_moving_squares())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = compute_losses(model, generate_moving_squares())
    sum(mixed.values()).backward()
    torch.testing.assert_close(mixed, exact, rtol=0.05, atol=0)


def test_nan_weights_produce_nan_loss():
    model = build_tiny_model()
    model.encoder.level_embed.data.fill_(torch.nan)
    assert sum(compute_losses(model, generate_moving_squares()).values()).isnan()


@pytest.mark.parametrize(
    "options",
    [
        dict(decoder__dual_branch=False),
        dict(decoder__category_isolation=dict(ratio=1, train_ratio=1)),
        dict(decoder__content_isolation=True),
        dict(decoder__text_position=True),
        dict(head__align_dims=None),
        dict(updater__source="cti"),
        dict(updater=None),
        dict(criterion__align_mse=True),
        dict(criterion__assigner__drop_prob=1),
        dict(criterion__assigner__false_prob=1),
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_setting_changes_the_loss(options):
    base, changed = build_tiny_model(), build_tiny_model(**options)
    changed.load_state_dict(base.state_dict(), strict=False)
    totals = [
        sum(compute_losses(model, generate_moving_squares()).values()) for model in (base, changed)
    ]
    assert totals[0] != totals[1]


def test_criterion_needs_only_outputs_and_targets():
    """Two queries with zero logits; the second has the target's box and alignment embedding."""
    criterion = build_tiny_model().criterion
    boxes = torch.tensor([[[0.2, 0.2, 0.1, 0.1], [0.6, 0.6, 0.2, 0.2]]])
    features = criterion.align_targets[None, [0, 3]]
    layer = DecoderOutput(logits=torch.zeros(1, 2, 1), loss_boxes=boxes, align_features=features)
    zero = torch.zeros(1, 1, dtype=torch.long)
    targets = GroundTruth(
        boxes=boxes[:, 1:], classes=zero + 3, labels=zero, ids=zero, valid=zero == 0
    )
    losses, assignment = criterion(FrameOutputs([layer], None, None, None, None), targets)
    assert assignment.objects.tolist() == [[[-1, 0]]]
    expected = dict(cls=0.25 * math.log(2), bbox=0, giou=0, align=0, count=1)
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, abs=1e-4)


def test_alignment_targets(tmp_path):
    image = torch.randn(8, 16)
    torch.save(image, path := tmp_path / "image.pt")
    text = build_tiny_model().criterion.align_targets
    for align_to, targets in dict(image=image, mean=(image + text) / 2).items():
        model = build_tiny_model(criterion=dict(align_to=align_to, image_embeddings=str(path)))
        torch.testing.assert_close(model.criterion.align_targets, targets)
    with pytest.raises(InputError, match=r"image\.pt"):
        model.set_classes({**METAINFO, "classes": "abc"})
    with pytest.raises(InputError, match="image_embeddings"):
        build_tiny_model(criterion__align_to="image")


def test_loss_decreases_from_random_weights():
    model, clip = build_tiny_model(), generate_moving_squares(2)
    model.init_weights()
    optimizer, history = torch.optim.AdamW(model.parameters(), 2e-3), []
    for _ in range(40):
        history.append(sum(compute_losses(model, clip).values()))
        optimizer.zero_grad()
        history[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    assert history[-1] < 0.25 * history[0]
