"""Our checkpoint format."""

import json
import sys

import pytest
import torch
from mmdet.registry import MODELS
from safetensors.torch import save_file
from toy import build_toy_config

from ovtr.apis.inference import init_model
from ovtr.checkpoints.weights import read_weights
from ovtr.cli.main import main
from ovtr.engine.training import train_model
from ovtr.errors import InputError

TOY = dict(type="ToyTracker", data_preprocessor=dict(type="FramePreprocessor"))


@MODELS.register_module(force=True)
class PretrainedStub(torch.nn.Module):
    """Represents a pretrained model, of which a checkpoint stores only the name."""

    def __init__(self, name):
        super().__init__()
        self.name = name


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    part = dict(type="mmdet.L1Loss", _scope_="mmdet")
    train_model(build_toy_config(model__width=6, model__part=part, model__init_cfg=None), directory)
    return directory / "epoch_2.pth"


def write_with_metadata(directory, checkpoint, **metadata):
    """Write the tensors of `checkpoint` with other `metadata`, and return the path."""
    path, metadata = (
        directory / "other.safetensors",
        dict(format=1, model=dict(TOY, width=6)) | metadata,
    )
    save_file(read_weights(checkpoint).tensors, path, dict(ovtr=json.dumps(metadata)))
    return path


def test_checkpoint_is_self_contained(checkpoint):
    model, info = init_model(None, checkpoint), read_weights(checkpoint).info
    torch.testing.assert_close(model.state_dict(), read_weights(checkpoint).tensors)
    assert (info.format, info.vocabulary[0], model.cfg.inference.rate) == (1, "red circle", 5)
    assert info.model == dict(TOY, width=6, part=dict(type="L1Loss"))


def test_format_1_ignores_unknown_fields(tmp_path, checkpoint):
    path = write_with_metadata(
        tmp_path, checkpoint, inference=dict(rate=2), vocabulary=["a"], later=True
    )
    assert init_model(None, path).cfg.inference.rate == 2


@pytest.mark.parametrize("half", [False, True])
def test_published_checkpoint_keeps_metadata(tmp_path, checkpoint, half):
    out = tmp_path / "small.safetensors"
    assert main(["prepare", "publish", str(checkpoint), str(out), *["--half"] * half]) == 0
    old, new = read_weights(checkpoint), read_weights(out)
    assert new.info == old.info
    assert new.tensors["head.weight"].dtype == (torch.float16 if half else torch.float32)
    torch.testing.assert_close(init_model(None, out).state_dict(), old.tensors, atol=1e-3, rtol=0)
    assert main(["prepare", "publish", str(out), str(out)]) == 1


@pytest.mark.parametrize(
    "part",
    [
        dict(type="marker_module.Part"),
        dict(type="marker_module"),
        dict(type=["marker_module"]),
        dict(type="L1Loss", _scope_="marker_module"),
        dict(type="L1Loss", custom_imports=dict(imports=["marker_module"])),
        dict(
            type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint="marker_module.py")
        ),
        dict(type="ResNet", depth=18, plugins=[dict(cfg=dict(type="marker_module.Part"))]),
        dict(type="KnowledgeDistillationSingleStageDetector", teacher_config="marker_module.py"),
    ],
)
def test_stored_config_imports_no_module(tmp_path, monkeypatch, checkpoint, part):
    (tmp_path / "marker_module.py").write_text("class Part: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"unsafe to load|not registered"):
        init_model(None, write_with_metadata(tmp_path, checkpoint, model=dict(TOY, part=part)))
    assert "marker_module" not in sys.modules


def test_pickle_with_function_call_is_rejected(tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    torch.save(dict(state_dict=dict(a=torch.ones(1)), meta=Call()), tmp_path / "a.pth")
    with pytest.raises(InputError, match="contains code"):
        read_weights(tmp_path / "a.pth")
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (dict(format=2, model=[]), "has format version 2.*upgrade ovtr"),
        (dict(format="x"), "invalid metadata"),
        (dict(model=3), "invalid metadata"),
        (dict(model={}), "cannot build"),
        (dict(inference=dict(masks=dict(type="marker_module.Part"))), "not registered"),
        (dict(model=dict(TOY, unheard_of=1)), "unheard_of"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, checkpoint, metadata, message):
    with pytest.raises(InputError, match=message):
        init_model(None, write_with_metadata(tmp_path, checkpoint, **metadata))


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
@pytest.mark.parametrize("length", [0, 3, 2000])
def test_truncated_file_is_rejected(tmp_path, checkpoint, name, length):
    (tmp_path / name).write_bytes(checkpoint.read_bytes()[:length])
    with pytest.raises(InputError, match="corrupt"):
        read_weights(tmp_path / name)


def test_checkpoint_of_other_model_is_rejected(tmp_path, checkpoint):
    with pytest.raises(InputError, match=r"type=ToyTracker, but the config has .*type=OVTR"):
        init_model("ovtr_smoke", checkpoint)
    with pytest.raises(InputError, match=r"wrong shape.*\[6, 3\], expected \[4, 3\]"):
        init_model(build_toy_config(), checkpoint)
    torch.save(dict(model=read_weights(checkpoint).tensors), tmp_path / "bare.pth")
    with pytest.raises(InputError, match="--config"):
        init_model(None, tmp_path / "bare.pth")


def test_pretrained_model_mismatch_is_rejected(tmp_path, checkpoint):
    path = write_with_metadata(
        tmp_path, checkpoint, model=dict(TOY, part=dict(type="PretrainedStub", name="a/small"))
    )

    def build_with_pretrained(name):
        return init_model(
            build_toy_config(model__width=6, model__part=dict(type="PretrainedStub", name=name)),
            path,
        )

    with pytest.raises(InputError, match="a/small, but the config specifies a/large"):
        build_with_pretrained("a/large")
    assert build_with_pretrained("a/small").part.name == "a/small"
    assert build_with_pretrained(str(tmp_path)).part.name == str(tmp_path)  # a copy on disk


def test_unexpected_tensors_are_rejected(tmp_path):
    train_model(build_toy_config(model__part=dict(type="LN", normalized_shape=2)), tmp_path)
    with pytest.raises(InputError, match=r"unexpected 2 tensors such as part\.weight"):
        init_model(build_toy_config(), tmp_path / "epoch_2.pth")
