import subprocess
import sys

import pytest

from ovtr.apis.configs import CONFIGS, load_config
from ovtr.errors import InputError


def write_file(directory, text, name="custom.py"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


@pytest.mark.parametrize("base", ["ovtr::ovtr_smoke.py", str(CONFIGS / "ovtr_smoke.py")])
def test_external_config_inherits_a_shipped_one(tmp_path, base):
    cfg = load_config(
        write_file(tmp_path, f"_base_ = {base!r}\nmodel = dict(tracker=dict(iou_thr=0.1))")
    )
    assert (cfg.model.type, cfg.model.tracker.iou_thr) == ("OVTR", 0.1)


def test_config_inherits_from_mmdet(tmp_path):
    cfg = load_config(
        write_file(tmp_path, '_base_ = ["mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"]')
    )
    assert cfg.model.type == "DINO"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_config_saved_on_windows_is_read(tmp_path, encoding):
    path = tmp_path / "custom.py"
    path.write_text('_base_ = "ovtr::ovtr_smoke.py"\nnote = "é"\n', encoding, newline="\r\n")
    assert load_config(path).note == "é"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nmodel = dict(", "line 2: '\\(' was never closed"),
        ("a = 1\nb = missing", "line 2: name 'missing'"),
        ('_base_ = "ovtr::nothing.py"', "nothing.py"),
        ('_base_ = "nopackage::x.py"', "needs the package nopackage"),
        ('_base_ = "custom.py"', "inherits from itself"),
        ('custom_imports = dict(imports=["no_such_module"])', "no_such_module"),
    ],
)
def test_invalid_config_gives_a_one_line_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_config(write_file(tmp_path, text))
    assert "\n" not in str(caught.value) and "custom.py" in str(caught.value)


def test_option_with_an_invalid_key_is_rejected():
    with pytest.raises(InputError, match=r"cannot set param_scheduler\.5\.end"):
        load_config("ovtr_smoke", {"param_scheduler.5.end": 1})


@pytest.mark.parametrize("config", ["ovtr_owlvit", "ovtrack_owlvit"])
@pytest.mark.parametrize("key", ["hub_name", "backbone.name"])
def test_option_that_would_not_reach_the_backbone_is_rejected(config, key):
    with pytest.raises(InputError, match=r"no effect; set model\.detector\.backbone\.name"):
        load_config(config, {key: "another/model"})


CUSTOM_MODULES = """
from mmdet.registry import MODELS, TRANSFORMS
from ovtr.models.ovtr.head import OVTRHead

@MODELS.register_module()
class MyHead(OVTRHead):
    pass

@TRANSFORMS.register_module()
class MyTransform:
    def __call__(self, clip):
        print("my transform ran")
        return clip
"""
CONFIG = """
_base_ = "ovtr::ovtr_smoke.py"
custom_imports = dict(imports=["my_modules"])
model = dict(head=dict(type="MyHead"))
train_dataloader = dict(
    batch_size=1, dataset=dict(pipeline=[dict(type="MyTransform"), dict(type="PackTrackInputs")])
)
train_cfg = dict(max_iters=1)
"""


def test_custom_modules_train_through_custom_imports(tmp_path):
    write_file(tmp_path, CUSTOM_MODULES, "my_modules.py")
    script = CONFIGS.parent / "tools/train.py"
    command = [sys.executable, script, write_file(tmp_path, CONFIG), "--work-dir", tmp_path / "run"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "my transform ran" in process.stdout
    from ovtr.apis.inference import init_model

    checkpoint = tmp_path / "run/iter_1.pth"
    with pytest.raises(InputError, match=r"'MyHead', which is not registered.*--config"):
        init_model(None, checkpoint)
    assert type(init_model(tmp_path / "custom.py", checkpoint).head).__name__ == "MyHead"
