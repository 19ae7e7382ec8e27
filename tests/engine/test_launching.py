"""The launch scripts, with real processes that communicate over loopback."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import torch

from ovtr.apis.configs import CONFIGS
from ovtr.checkpoints.tensor_files import read_torch_file
from ovtr.engine.distributed import join_processes
from ovtr.engine.hooks.resuming import find_latest_checkpoint
from ovtr.errors import InputError

TOOLS = CONFIGS.parent / "tools"
# The second rank never sees an object. Both save their weights, so that they can be compared.
CUSTOM_MODULE = """
import torch
from mmdet.registry import HOOKS, TRANSFORMS
from mmengine.dist import get_rank
from mmengine.hooks import Hook

@TRANSFORMS.register_module()
class EmptyOnSecondRank:
    def __call__(self, clip):
        gt_keys = [key for key in clip if key.startswith("gt_") and get_rank() == 1]
        return clip | {key: [objects[:0] for objects in clip[key]] for key in gt_keys}

@HOOKS.register_module()
class SaveEachRank(Hook):
    def after_train(self, runner):
        torch.save(runner.model.module.state_dict(), f"{runner.work_dir}/rank{get_rank()}.pt")
"""
CONFIG = """
_base_ = "ovtr::ovtr_smoke.py"
custom_imports = dict(imports=["two_ranks"])
model = dict(decoder=dict(with_cp=True), encoder=dict(with_cp=True))
pipeline = [dict(type="EmptyOnSecondRank"), dict(type="PackTrackInputs")]
train_dataloader = dict(batch_size=1, dataset=dict(pipeline=pipeline))
optim_wrapper = dict(accumulative_counts=2)
train_cfg = dict(max_iters=10_000)
default_hooks = dict(
    checkpoint=dict(interval=2),
    clip_length=dict(milestones=[2]),
    stages=dict(type="StagedUnfreezingHook", modules=["head"], until=2, by_epoch=False),
    ranks=dict(type="SaveEachRank"),
)
"""


@pytest.fixture
def environment():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    loopback = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, PORT=port)
    return dict(os.environ, **loopback, PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")


def write_fake_srun(directory, environment, body):
    (directory / "srun").write_text(f"#!/usr/bin/env bash\n{body}\n")
    (directory / "srun").chmod(0o755)
    environment["PATH"] = f"{directory}:{environment['PATH']}"


def test_killed_slurm_run_resumes_under_torchrun(tmp_path, environment):
    (tmp_path / "two_ranks.py").write_text(CUSTOM_MODULE)
    (config := tmp_path / "my config.py").write_text(CONFIG)
    run = tmp_path / "my run"
    tasks = 'SLURM_NTASKS=2 SLURM_PROCID=$rank SLURM_LOCALID=$rank "$@"'
    skip_flags = "shift 2; while [[ $1 == --* ]]; do shift; done"
    write_fake_srun(
        tmp_path, environment, f"{skip_flags}; for rank in 0 1; do {tasks} & done; wait"
    )
    slurm = [TOOLS / "slurm_train.sh", "partition", "job", config, run, "--amp"]
    options = dict(env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with subprocess.Popen(slurm, start_new_session=True, **options) as first:
        try:
            assert any("Saving checkpoint at 4 " in line for line in first.stdout)
        finally:
            os.killpg(first.pid, signal.SIGKILL)

    last = int(find_latest_checkpoint(run).stem.removeprefix("iter_")) + 4
    torchrun = [TOOLS / "dist_train.sh", config, "2", "--work-dir", run, "--resume"]
    second = subprocess.run([*torchrun, "--cfg-options", f"train_cfg.max_iters={last}"], **options)
    assert second.returncode == 0, second.stdout
    assert "resumed epoch: 0, iter: " in second.stdout and "Clips have 2" not in second.stdout
    optimizer = read_torch_file(run / f"iter_{last}.pth")["optimizer"]["state"]
    # Two iterations make one update, and the head started one update before the other modules.
    assert {int(state["step"]) for state in optimizer.values()} == {last // 2 - 1, last // 2}
    ranks = [read_torch_file(run / f"rank{rank}.pt") for rank in (0, 1)]
    torch.testing.assert_close(*ranks, atol=0, rtol=0)


def test_slurm_script_passes_mmdet_variables(tmp_path, environment):
    write_fake_srun(tmp_path, environment, 'echo "$@"')
    environment.update(GPUS="16", GPUS_PER_NODE="4", CPUS_PER_TASK="3", SRUN_ARGS="--qos low")
    command = [TOOLS / "slurm_train.sh", "fast", "job", "c.py", "out", "--resume"]
    called = subprocess.check_output(command, env=environment, text=True)
    for flags in (
        "-p fast",
        "gpu:4 --ntasks=16 --ntasks-per-node=4 --cpus-per-task=3",
        "--qos low",
    ):
        assert flags in called
    assert called.endswith("train.py c.py --work-dir=out --launcher=slurm --resume\n")


def test_launcher_without_environment_is_rejected(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(InputError, match="requires the environment variable RANK"):
        join_processes("pytorch")


@pytest.mark.parametrize(("gpus", "started"), [(1, ["gloo"]), (2, [])])
def test_ranks_share_gpu_only_if_gpus_are_too_few(monkeypatch, gpus, started):
    backends, devices = [], []
    for name, value in dict(RANK=1, WORLD_SIZE=2, LOCAL_RANK=1, LOCAL_WORLD_SIZE=2).items():
        monkeypatch.setenv(name, str(value))
    for name, value in dict(MASTER_ADDR="127.0.0.1", MASTER_PORT="1").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ovtr.engine.distributed.select_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", devices.append)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda b, **_: backends.append(b))
    join_processes("pytorch")
    assert backends == started and devices == [0] * len(started)
    assert int(os.environ["LOCAL_RANK"]) < gpus  # mmengine's logger indexes the GPUs with it
