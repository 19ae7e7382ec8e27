"""The choice of device and precision, and every model's CUDA branches with or without a GPU."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys

import device_cases
import pytest
import torch
from owl import load_model, read_street_frames

from ovtr import Tracker
from ovtr.errors import InputError
from ovtr.models.ops.devices import get_float_dtype, select_device, select_dtype
from ovtr.paths import PACKAGE


@pytest.fixture(scope="module")
def simulated_results():
    paths = os.pathsep.join([str(PACKAGE.parent), *sys.path])
    env = os.environ | dict(PYTHONPATH=paths, CUDA_VISIBLE_DEVICES="")
    command = [sys.executable, device_cases.__file__]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


@pytest.mark.parametrize("case", device_cases.CASES)
def test_no_device_or_dtype_mismatch_on_simulated_gpu(simulated_results, case):
    faults = simulated_results[case]["faults"]
    if case in device_cases.TRAINING:  # only mps lacks float64, and training never runs on it
        faults = [fault for fault in faults if not fault.startswith("float64 ")]
    assert faults == [] and simulated_results[case]["operations"] > 100


@pytest.mark.parametrize("case", ["ovtr_owlvit", "ovtrack_owlvit"])
def test_key_frame_batch_synchronizes_once(simulated_results, case):
    assert sum(simulated_results[case]["syncs"].values()) == 1


def test_simulated_gpu_detects_faults():
    script = """if True:
        import torch
        from pretend_cuda import findings, simulate_cuda
        with simulate_cuda():
            x = torch.ones(2).cuda()
            findings.clear_counts()
            x + torch.ones(2), x.double(), x.sum().item()
        print(*findings.faults, findings.syncs.total(), sep="; ")"""
    directory = os.path.dirname(device_cases.__file__)
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=directory, capture_output=True, text=True
    )
    assert run.stdout == "aten.add across devices at the test; float64 at the test; 1\n", run.stderr


def test_every_criterion_has_device_case():
    source = "\n".join(path.read_text() for path in (PACKAGE / "models").rglob("*.py"))
    assert set(re.findall(r"^class (\w+Criterion)\b", source, re.M)) == set(device_cases.TRAINING)


@pytest.mark.gpu
@pytest.mark.parametrize("case", device_cases.CASES)
def test_case_runs_on_gpu(case):
    try:
        device_cases.CASES[case]("cuda")
    except InputError as error:
        if "cannot get the model" not in str(error):
            raise
        pytest.skip("needs the hub's models")


@pytest.mark.parametrize(("config", "texts"), [("ovtr_owlvit", "car"), ("govtracker_owlvit", None)])
def test_pretrained_model_survives_copy_pickle_and_move(config, texts):
    model = load_model(config)
    clone = pickle.loads(pickle.dumps(copy.deepcopy(model))).to("cpu")
    expected, actual = (
        Tracker(texts, model=m).update(read_street_frames(120)[0]) for m in (model, clone)
    )
    assert len(actual) > 0 and actual.names == expected.names
    assert actual.boxes == pytest.approx(expected.boxes, abs=1e-3)


def test_gpu_without_kernels_is_skipped_or_rejected(monkeypatch, caplog):
    def raise_kernel_error(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    assert select_device(None).type == "cpu" and "no kernels for this GPU" in caplog.text
    with pytest.raises(InputError, match="cuda: the installed PyTorch has no kernels"):
        select_device("cuda")


def test_mps_is_not_selected_by_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert select_device(None).type == "cpu"


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "meta", "hpu"])
def test_unusable_device_raises_one_line_error(name):
    with pytest.raises(InputError, match=rf"^cannot use device={name}: [^\n]+$"):
        select_device(name)


def test_explicit_int8_requires_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert select_dtype("auto", torch.device("cpu")) == torch.int8
    with pytest.raises(InputError, match="needs onnxruntime"):
        select_dtype("int8", torch.device("cpu"))


def test_select_dtype(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert (select_dtype("auto", cpu), select_dtype("auto", gpu)) == (torch.int8, torch.float16)
    with pytest.raises(InputError, match="int8 requires a CPU"):
        select_dtype("int8", gpu)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert select_dtype("half", cpu) == get_float_dtype(torch.int8) == torch.float32
