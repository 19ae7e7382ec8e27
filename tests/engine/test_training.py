"""The Runner, on a toy model."""

import shutil

import pytest
import torch
from blocks import write_blocks
from toy import ToyTracker, build_toy_config

from ovtr.checkpoints.weights import read_weights
from ovtr.engine.hooks.resuming import find_latest_checkpoint
from ovtr.engine.mixed_precision import select_amp_wrapper
from ovtr.engine.training import train_model
from ovtr.errors import InputError
from ovtr.video.frames import read_image

STAGES = dict(
    default_hooks__clips=dict(type="ClipLengthHook", lengths=[2, 3, 5], milestones=[1, 3]),
    default_hooks__stages=dict(type="StagedUnfreezingHook", modules=["head"], until=2),
)
BY_ITERATION = dict(
    train_dataloader__sampler=dict(type="InfiniteSampler"),
    train_dataloader__dataset__length=50,
    train_cfg=dict(_delete_=True, by_epoch=False, max_iters=8),
    param_scheduler=[dict(type="CosineAnnealingLR", by_epoch=False)],
    default_hooks__checkpoint=dict(by_epoch=False, interval=3),
)


def read_tensors(path):
    return read_weights(path).tensors


def assert_checkpoints_equal(first_path, second_path):
    torch.testing.assert_close(read_tensors(first_path), read_tensors(second_path), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "middle", "last"),
    [
        (dict(STAGES, train_cfg__max_epochs=4), "epoch_1.pth", "epoch_4.pth"),
        (dict(STAGES, train_cfg__max_epochs=4), "epoch_3.pth", "epoch_4.pth"),
        (BY_ITERATION, "iter_3.pth", "iter_8.pth"),
    ],
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, options, middle, last):
    train_model(build_toy_config(**options), tmp_path / "whole")
    (tmp_path / "moved").mkdir()
    shutil.copy(tmp_path / "whole" / middle, tmp_path / "moved")
    train_model(build_toy_config(**options), tmp_path / "moved", resume="auto")
    assert_checkpoints_equal(tmp_path / "whole" / last, tmp_path / "moved" / last)


def test_extended_run_follows_new_schedule(tmp_path):
    train_model(build_toy_config(train_cfg__max_epochs=4), tmp_path / "whole")
    train_model(build_toy_config(train_cfg__max_epochs=2), tmp_path / "parts")
    runner = train_model(
        build_toy_config(train_cfg__max_epochs=4), tmp_path / "parts", resume="auto"
    )
    assert runner.optim_wrapper.get_lr() == dict(lr=[0.025])
    assert_checkpoints_equal(tmp_path / "whole/epoch_4.pth", tmp_path / "parts/epoch_4.pth")


def test_resume_with_new_batch_size_keeps_epoch(tmp_path):
    train_model(build_toy_config(), tmp_path)
    config = build_toy_config(train_cfg__max_epochs=4, train_dataloader__batch_size=3)
    runner = train_model(config, tmp_path, resume="auto")
    assert (runner.iter, runner.optim_wrapper.get_lr()) == (4, dict(lr=[0.025]))


def test_resume_accepts_optimizer_state_without_frozen_parameters(tmp_path):
    """Release 0.2.0 left the frozen parameters out of an optimizer with `paramwise_cfg`."""
    config = build_toy_config(
        frozen=["encoder"],
        model__weights="random",
        optim_wrapper__paramwise_cfg=dict(bias_lr_mult=2),
    )
    train_model(config, tmp_path / "full")
    checkpoint = torch.load(tmp_path / "full/epoch_1.pth")
    optimizer = checkpoint["optimizer"]
    assert sorted(optimizer["state"]) == [2, 3]
    optimizer["state"] = {index - 2: state for index, state in optimizer["state"].items()}
    groups = optimizer["param_groups"][2:]
    optimizer["param_groups"] = [group | dict(params=[i]) for i, group in enumerate(groups)]
    torch.save(checkpoint, path := tmp_path / "released.pth")
    train_model(config, tmp_path / "resumed", resume=str(path))
    assert_checkpoints_equal(tmp_path / "full/epoch_2.pth", tmp_path / "resumed/epoch_2.pth")
    config.frozen = []
    with pytest.raises(InputError, match="optimizer has 2 parameters, but this config trains 4"):
        train_model(config, tmp_path / "unfrozen", resume=str(path))


def test_resume_rejects_different_classes(tmp_path, monkeypatch):
    train_model(build_toy_config(), tmp_path)
    monkeypatch.setattr("ovtr.datasets.synthetic.shapes.CLASSES", ("red circle",))
    with pytest.raises(InputError, match="other classes"):
        train_model(build_toy_config(), tmp_path, resume="auto")


def test_resume_by_iteration_skips_earlier_batches(tmp_path, monkeypatch):
    train_model(build_toy_config(**BY_ITERATION), tmp_path)
    from ovtr.datasets.synthetic.shapes import ShapeClips

    loaded, load = [], ShapeClips.load_frames
    monkeypatch.setattr(ShapeClips, "load_frames", lambda *args: loaded.append(1) or load(*args))
    train_model(build_toy_config(**BY_ITERATION), tmp_path, resume=str(tmp_path / "iter_6.pth"))
    assert len(loaded) == 2


@pytest.mark.parametrize("workers", [0, 1])
def test_memory_check_precedes_clip_length_schedule(tmp_path, workers):
    loader = dict(num_workers=workers, persistent_workers=workers > 0)
    config = build_toy_config(**STAGES, train_cfg__max_epochs=4, train_dataloader=loader)
    lengths = [length for _, length, _ in train_model(config, tmp_path).model.calls]
    assert lengths == [5] + [2] * 3 + [3] * 6 + [5] * 3


def test_memory_check_does_not_change_weights(tmp_path):
    hook = dict(type="ClipLengthHook", lengths=[2])
    train_model(build_toy_config(default_hooks__clips=hook), tmp_path / "tried")
    train_model(build_toy_config(default_hooks__clips=None), tmp_path / "plain")
    assert_checkpoints_equal(tmp_path / "tried/epoch_2.pth", tmp_path / "plain/epoch_2.pth")


def test_out_of_memory_is_reported_at_startup(tmp_path, monkeypatch):
    def raise_out_of_memory(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(ToyTracker, "loss", raise_out_of_memory)
    with pytest.raises(InputError, match=r"clips of 3 frames.*with_cp"):
        train_model(build_toy_config(**STAGES), tmp_path)


def test_staged_unfreezing_respects_frozen_modules(tmp_path):
    train_model(build_toy_config(**STAGES, train_cfg__max_epochs=3), tmp_path)
    first, second, third = (read_tensors(tmp_path / f"epoch_{epoch}.pth") for epoch in (1, 2, 3))
    assert not first["head.weight"].equal(second["head.weight"])
    assert first["encoder.weight"].equal(second["encoder.weight"])
    assert not second["encoder.weight"].equal(third["encoder.weight"])

    start = dict(frozen=["encoder"], load_from=str(tmp_path / "epoch_3.pth"))
    model = train_model(
        build_toy_config(**STAGES, **start, train_cfg__max_epochs=3), tmp_path / "next"
    ).model
    assert model.encoder.weight.equal(third["encoder.weight"])


def test_gradient_accumulation_equals_larger_batch(tmp_path):
    same = dict(train_dataloader__dataset__length=4, train_cfg__max_epochs=1)
    train_model(build_toy_config(**same, train_dataloader__batch_size=2), tmp_path / "a")
    train_model(build_toy_config(**same, optim_wrapper__accumulative_counts=2), tmp_path / "b")
    torch.testing.assert_close(*(read_tensors(tmp_path / run / "epoch_1.pth") for run in "ab"))


def test_amp_and_auto_scale_lr_options(tmp_path):
    config = build_toy_config(auto_scale_lr=dict(base_batch_size=4), param_scheduler=None)
    runner = train_model(config, tmp_path, amp=True, auto_scale_lr=True)
    assert runner.model.calls[-1][2] in (torch.bfloat16, torch.float16)
    assert runner.optim_wrapper.optimizer.param_groups[0]["lr"] == 0.1 / 4


def test_non_finite_loss_stops_before_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"step 6.*loss_other, on shapes \(0, \d\)"):
        train_model(build_toy_config(model__nan_at_step=6), tmp_path)
    assert find_latest_checkpoint(tmp_path).name == "epoch_1.pth"
    assert not (tmp_path / "epoch_2.pth").exists()


@pytest.mark.parametrize(("clip", "cause"), [(dict(max_norm=1), "gradient"), (None, "head.bias")])
def test_non_finite_gradient_stops_before_checkpoint(tmp_path, monkeypatch, clip, cause):
    monkeypatch.setattr(ToyTracker, "loss", lambda m, *_: dict(loss=(m.head.bias * 0).sqrt()))
    config = build_toy_config(optim_wrapper__clip_grad=clip, train_dataloader__dataset__length=1)
    with pytest.raises(InputError, match=cause):
        train_model(config, tmp_path)
    assert find_latest_checkpoint(tmp_path) is None


def test_full_disk_keeps_previous_checkpoint(tmp_path, monkeypatch):
    keep_one = dict(default_hooks__checkpoint=dict(interval=1, max_keep_ckpts=1))
    train_model(build_toy_config(**keep_one), tmp_path)
    assert [path.name for path in tmp_path.glob("*.pth*")] == ["epoch_2.pth"]

    def write_partially(path, content):
        with open(path, "wb") as file:
            file.write(content[:100])
        raise OSError("no space left")

    monkeypatch.setattr("pathlib.Path.write_bytes", write_partially)
    with pytest.raises(OSError, match="no space"):
        train_model(build_toy_config(**keep_one, train_cfg__max_epochs=3), tmp_path, resume="auto")
    assert [path.name for path in tmp_path.glob("*.pth*")] == ["epoch_2.pth"]
    assert read_tensors(find_latest_checkpoint(tmp_path))


def test_worker_error_is_one_line(tmp_path):
    file = write_blocks(tmp_path, images=1)
    (tmp_path / "0.png").write_text("damaged")
    dataset = dict(_delete_=True, type="ImageClips", ann_file=str(file), serialize_data=False)
    with pytest.raises(InputError) as caught:
        train_model(
            build_toy_config(train_dataloader=dict(num_workers=1, dataset=dataset)), tmp_path
        )
    with pytest.raises(InputError) as expected:
        read_image(tmp_path / "0.png")
    assert str(caught.value) == str(expected.value)


def test_existing_run_is_not_overwritten(tmp_path):
    train_model(build_toy_config(), tmp_path, resume="auto")  # with nothing to resume, it starts
    with pytest.raises(InputError, match="add --resume"):
        train_model(build_toy_config(), tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            dict(frozen=["encoder"], load_from_help="get them"),
            "requires pretrained weights; get them",
        ),
        (
            dict(load_from="gone.pth", load_from_help="get them"),
            "load_from=gone.pth not found; get them",
        ),
        (dict(load_from="head.pth", frozen=["encoder"]), "lacks 2 tensors such as encoder.weight"),
        (dict(load_from="head.pth", frozen=["encodr"]), "module encodr in the config matches no"),
        (dict(load_from="head.pth", resume=True), "has no ovtr training state"),
        (dict(model__widht=3), "widht"),
        (dict(model__type="Toy"), "Toy is not in"),
        (dict(train_cfg=None), "nothing to train"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    torch.save({"head.weight": torch.ones(1, 4), "head.bias": torch.ones(1)}, "head.pth")
    with pytest.raises(InputError, match=message):
        train_model(build_toy_config(**options), tmp_path / "run")


def test_amp_uses_float16_only_without_bfloat16_and_t5(monkeypatch):
    monkeypatch.setattr("ovtr.engine.mixed_precision.select_device", lambda _: torch.device("cuda"))
    naming = dict(generator=dict(name="google/flan-t5-base"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert select_amp_wrapper(naming) == "Bfloat16OptimWrapper"
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    assert select_amp_wrapper({}) == "AmpOptimWrapper"
    with pytest.raises(InputError, match="T5 overflows float16"):
        select_amp_wrapper(naming)


def test_training_moves_model_off_mps(tmp_path, monkeypatch):
    moves, move = [], ToyTracker.to

    def record_move(model, device):
        moves.append(str(device))
        return model if device == "mps" else move(model, device)

    monkeypatch.setattr(ToyTracker, "to", record_move)
    monkeypatch.setattr("mmengine.runner.runner.get_device", lambda: "mps")
    train_model(build_toy_config(), tmp_path, amp=True)
    assert moves[0] == "mps" != moves[-1]
