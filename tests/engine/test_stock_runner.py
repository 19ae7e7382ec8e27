"""Our configs under unmodified mmengine and mmdet, without our commands."""

import functools
import itertools
import os
import pkgutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import squares
import torch
from label_files import write_json
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner import Runner, load_checkpoint
from ovtr_goldens import build_model, build_standin_model, write_standin_files
from PIL import Image
from toy import build_toy_config

import ovtr.engine  # noqa: F401
from ovtr import compat
from ovtr.apis.configs import load_config
from ovtr.apis.testing import run_test
from ovtr.checkpoints.weights import publish_checkpoint, read_weights
from ovtr.engine.training import train_model
from ovtr.errors import InputError
from ovtr.labels.builder import TaoBuilder, from_corners
from ovtr.paths import CONFIGS, WEIGHTS

RUN_COUNTER = itertools.count()
SMALL_CONFIG = """
_base_ = "ovtr::{name}"
custom_hooks = [dict(type="EmptyCacheHook")]
model = dict(tracker=dict(birth_thr=1e-4, keep_thr=1e-4))
train_dataloader = dict(batch_size=1)
train_cfg = dict(max_iters=2)
test_dataloader = dict(dataset=dict(count=1, length=2))
default_hooks = dict(logger=dict(interval=20), checkpoint=dict(save_best="track/HOTA"))
log_level = "ERROR"
"""


def build_runner(cfg, directory, **overrides):
    """Skips config formatting, which is slow, and gives mmengine's singletons unique names."""
    settings = (
        cfg.to_dict()
        | dict(work_dir=str(directory), experiment_name=str(next(RUN_COUNTER)))
        | overrides
    )
    if "visualizer" in settings:
        settings["visualizer"]["name"] = settings["experiment_name"]
    return Runner.from_cfg(Config(settings, format_python_code=False))


def load_small_config(directory, name="ovtr_smoke.py"):
    return Config.fromfile(write_json(directory / "mine.py", SMALL_CONFIG.format(name=name)))


@pytest.mark.parametrize(
    ("name", "loop"),
    [("ovtr_smoke.py", "ValLoop"), ("govtracker/shapes_stage1.py", "VideoValLoop")],
)
def test_config_trains_validates_resumes_and_tests(tmp_path, monkeypatch, name, loop):
    monkeypatch.chdir(tmp_path)
    cfg = load_small_config(tmp_path, name)
    cfg.update(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator)
    cfg.val_cfg = dict(type=loop)
    runner = build_runner(cfg, tmp_path / "run")
    runner.train()
    best = tmp_path / "run/best_track_HOTA_iter_2.pth"
    assert read_weights(best).info.vocabulary[0] == "red circle"

    scores = build_runner(cfg, tmp_path / "test", load_from=str(best)).test()
    assert scores["track/HOTA"] == pytest.approx(runner.message_hub.get_info("best_score"), abs=0.1)
    assert scores["track/FP"] > 0 and scores == run_test(cfg, best, tmp_path / "command")

    cfg.train_cfg.max_iters = 3
    resumed = build_runner(cfg, tmp_path / "run", resume=True)
    resumed.train()
    steps = {int(state["step"]) for state in resumed.optim_wrapper.optimizer.state.values()}
    assert max(steps) == 3 and len(list(tmp_path.glob("run/best*"))) == 1


def test_command_and_stock_runner_train_same_weights(tmp_path):
    build_runner(load_small_config(tmp_path), tmp_path / "stock").train()
    train_model(load_small_config(tmp_path), tmp_path / "command")
    files = (read_weights(tmp_path / run / "iter_2.pth").tensors for run in ("stock", "command"))
    torch.testing.assert_close(*files, atol=0, rtol=0)


def test_trainable_configs_have_typed_default_hooks():
    for path in CONFIGS.rglob("*.py"):
        if "_base_" not in path.parts:
            cfg = Config.fromfile(path)
            hooks = cfg.get("default_hooks", {})
            assert all("type" in hook for hook in hooks.values()), path
            assert "train_cfg" not in cfg or {"setup", "safe_checkpoint"} <= set(hooks), path


def test_model_without_weights_raises(tmp_path):
    cfg = load_small_config(tmp_path)
    with pytest.raises(InputError, match=r"no weights for \d+ tensors.*model\.weights=random"):
        build_runner(cfg, tmp_path).test()
    cfg.model.weights = "random"
    assert build_runner(cfg, tmp_path).test()["track/FP"] > 0


def test_shipped_weights_load_with_every_builder(tmp_path):
    from mmdet.apis import init_track_model  # after ovtr, which makes mmdet importable

    cfg = Config.fromfile(CONFIGS / "ovtr_owlvit.py")
    shipped = read_weights(WEIGHTS / cfg.model.weights).tensors
    for model in (
        MODELS.build(cfg.model),
        build_runner(cfg, tmp_path, log_level="ERROR").model,
        init_track_model(cfg, device="cpu"),
    ):
        model.require_weights()
        torch.testing.assert_close(model.cpu().state_dict(), shipped, check_dtype=False)


def test_initial_weights_of_other_model_fill_shared_module():
    cfg = load_config("govtracker_owlvit", {"model.weights": "ovtr_owlvit.safetensors"})
    missing = {key.partition(".")[0] for key in MODELS.build(cfg.model).get_missing_weights()}
    assert {"detector", "generator"} <= missing and "tracker" not in missing


def test_initial_weights_load_partially_and_override_init_cfg(tmp_path):
    torch.save({"head.weight": torch.ones(1, 4), "head.bias": torch.ones(9)}, tmp_path / "a.pth")
    reset = dict(type="Constant", layer="Linear", val=0)
    cfg = build_toy_config(model__weights=str(tmp_path / "a.pth"), model__init_cfg=reset)
    (model := MODELS.build(cfg.model)).init_weights()
    assert model.head.weight.all() and not model.encoder.weight.any()
    assert model.get_missing_weights() == ["encoder.bias", "encoder.weight", "head.bias"]


def test_mmengine_load_checkpoint_reads_all_formats(tmp_path):
    model = build_model("ovtr_r50_lvis")
    load_checkpoint(model, str(write_standin_files()[0]), "cpu")
    model.require_weights()
    torch.testing.assert_close(model.state_dict(), build_standin_model().state_dict())

    trained = train_model(build_toy_config(), tmp_path).model.cpu()
    publish_checkpoint(tmp_path / "epoch_2.pth", tmp_path / "small.safetensors")
    for name in ("epoch_2.pth", "small.safetensors"):
        load_checkpoint(
            model := MODELS.build(build_toy_config().model), str(tmp_path / name), "cpu"
        )
        model.require_weights()
        assert model.head.weight.equal(trained.head.weight)
    with pytest.raises(InputError, match="contains no weights of this ToyTracker"):
        load_checkpoint(model, str(write_standin_files()[0]), "cpu")


def test_load_from_url_executes_no_code(tmp_path, monkeypatch):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    trained = train_model(build_toy_config(), tmp_path).model
    torch.save(dict(state_dict=trained.state_dict(), meta=Call()), tmp_path / "bad.pth")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def train_from_url(name):
            cfg = build_toy_config(frozen=["encoder"], **load_config("_base_/hooks.py"))
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            return build_runner(cfg, tmp_path / "next", load_from=url).train()

        assert train_from_url("epoch_2.pth").encoder.weight.equal(trained.encoder.weight)
        for name, message in [("bad.pth", "contains code"), ("gone.pth", "cannot download.*404")]:
            with pytest.raises(InputError, match=message):
                train_from_url(name)
        server.shutdown()
    assert not (tmp_path / "mark").exists()


def test_resume_ignores_stored_config_and_external_paths(tmp_path):
    train_model(build_toy_config(), tmp_path / "run")
    checkpoint = torch.load(path := tmp_path / "run/epoch_2.pth")
    checkpoint["meta"]["config"] = f"open({str(tmp_path / 'mark')!r}, 'w')"
    checkpoint["message_hub"]["runtime_info"]["keep_ckpt_ids"] = ["x/../../other"]
    torch.save(checkpoint, path)
    (tmp_path / "run/epoch_x").mkdir()
    write_json(tmp_path / "other.pth", "")
    cfg = build_toy_config(train_cfg__max_epochs=3, default_hooks__checkpoint__max_keep_ckpts=1)
    train_model(cfg, tmp_path / "run", resume="auto")
    assert (tmp_path / "other.pth").exists() and not (tmp_path / "mark").exists()


@pytest.mark.parametrize("loop", ["VideoTestLoop", "TestLoop"])
def test_mmdet_visualization_hook_draws_images_and_videos(tmp_path, monkeypatch, loop):
    monkeypatch.chdir(tmp_path)
    squares.write_clip(tmp_path / "clip.mp4", 4)
    (tmp_path / "walk/img1").mkdir(parents=True)
    Image.fromarray(squares.draw_scene(0)).save(tmp_path / "walk/img1/0.png")
    builder = TaoBuilder([dict(id=4, name="car")])
    for name, frames in [("clip", dict.fromkeys(range(4))), ("walk", {0: "walk/img1/0.png"})]:
        builder.add_video(name, frames)
        builder.add_box(0, 0, 4, from_corners(*squares.get_red_box(0)), "")
    write_json(tmp_path / "annotations.json", builder.content)
    cfg = load_config(squares.write_config(tmp_path), load_config("_base_/datasets/videos.py"))
    cfg.update(default_scope="mmdet", videos=".", test_cfg=dict(type=loop), log_level="ERROR")
    hook = dict(type="TrackVisualizationHook", draw=True, frame_interval=2, test_out_dir="drawn")
    drawing = dict(custom_hooks=[hook], visualizer=dict(type="TrackLocalVisualizer"))
    assert build_runner(cfg, tmp_path / "run", **drawing).test()["track/FN"] == 0
    drawn = sorted(tmp_path.glob("run/*/drawn/*/*"))
    names = [f"{path.parent.name}/{path.name}" for path in drawn]
    assert names == ["clip/000000.png", "clip/000002.png", "walk/0.png"]
    halves = (
        Image.open(drawn[1]).crop((0, 0, 160, 96)),
        Image.open(drawn[1]).crop((160, 0, 320, 96)),
    )
    assert halves[0] != halves[1]  # that frame has a track, and no label


def test_runner_works_without_pkgutil_find_loader(tmp_path, monkeypatch):
    monkeypatch.delattr(pkgutil, "find_loader")
    compat.prepare_openmmlab()
    assert train_model(build_toy_config(), tmp_path).epoch == 2


def test_tracking_imports_no_training_code(tmp_path):
    script = """if True:
        import sys
        from ovtr.apis.inference import init_model
        init_model("ovtr_smoke", cfg_options={"model.weights": "random"})
        assert not {"ovtr.engine", "ovtr.datasets", "ovtr.evaluation"} & set(sys.modules)
    """
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-c", script], check=True, env=env)
