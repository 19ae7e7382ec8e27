import errno
import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ovtr.errors import InputError
from ovtr.files import compute_digest, get_file_stamps, write_image
from ovtr.outputs import Output, guard_outputs, validate_outputs

LABELS = "1,1,912,484,97,109,1,1,1\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for name in ("gt.txt", "gt", "a.mp4", "frames/1.png", "model.onnx"):
        Path(name).write_text(LABELS)


def run_command(command, output, text="7\n", **options):
    with guard_outputs(command, [output, None], **options):
        Path(getattr(output, "path", output)).write_text(text)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("a.mp4", "is an input"),
        ("missing/../a.mp4", "is an input"),
        ("frames/1.png", "is an input"),
        ("model.onnx", "is an input"),
        ("gt.txt", "ovtr count did not write"),
        ("gt", "ovtr count did not write"),
        (Output(Path("gt.txt"), signature=b"region,"), "ovtr count did not write"),
        (".", "is a directory"),
        ("gt.txt/counts.csv", "cannot write"),
    ],
)
def test_invalid_output_is_rejected_and_no_file_changes(output, cause):
    config = dict(detector=dict(paths=["model.onnx"]))
    with pytest.raises(InputError, match=cause):
        run_command("count", output, inputs=["a.mp4", "frames", None], config=config)
    assert [path.read_text() for path in Path().rglob("*") if path.is_file()] == [LABELS] * 5


def test_duplicate_outputs_are_rejected():
    with pytest.raises(InputError, match="written twice"):
        validate_outputs("count", ["counts.csv", "./frames/../counts.csv"])


@pytest.mark.parametrize("name", ["out.json", "frames/plot.png"])
def test_only_the_same_command_replaces_its_unedited_output(name):
    for text in ("1", "22"):
        run_command("prepare", name, text, inputs=["frames"])
    with pytest.raises(InputError):
        run_command("count", name, inputs=["frames"])
    Path(name).write_text("333")
    with pytest.raises(InputError, match="edited"):
        run_command("prepare", name, inputs=["frames"])
    assert Path(name).read_text() == "333"


def test_rerun_succeeds_in_a_copied_directory():
    run_command("prepare", "frames/out.json")
    shutil.copytree("frames", "copy", copy_function=shutil.copy)
    os.utime("copy/out.json", (0, 0))
    run_command("prepare", "copy/out.json", "8")
    assert Path("copy/out.json").read_text() == "8"


def test_file_with_the_signature_is_replaced_without_a_manifest():
    Path("counts.csv").write_text("region,in\ndoor,3\n")
    run_command("count", Output(Path("counts.csv"), b"region,"), "region,in\ndoor,4\n")
    assert "door,4" in Path("counts.csv").read_text() and not list(Path().glob(".*"))


def test_failed_command_does_not_adopt_an_existing_file():
    with pytest.raises(ZeroDivisionError), guard_outputs("prepare", ["out.json"]):
        raise ZeroDivisionError
    assert not list(Path().glob(".*"))


def test_manifest_without_a_command_belongs_to_track():
    stamp = compute_digest(get_file_stamps([Path("gt.txt")]))
    stored = dict(origin=dict(place="/videos/a.mp4", stamp="5"), files=stamp, setup="6")
    Path(".gt.txt.receipt").write_text(json.dumps(stored))
    validate_outputs("track", ["gt.txt"])
    manifest = Output(Path("gt.txt")).read_manifest()
    assert (manifest.input.location, manifest.fingerprint) == ("/videos/a.mp4", "6")


def test_short_image_write_raises_an_error_that_names_the_file():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write_image(image, Path("frames/2.jpg"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, "frames/2.jpg")
    assert os.listdir("frames") == ["1.png"]
