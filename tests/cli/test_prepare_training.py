"""The output guard of the training commands."""

import json

import pytest
from blocks import write_blocks

from ovtr.cli.main import main


@pytest.fixture
def annotations(tmp_path):
    return write_blocks(tmp_path / "data", images=2)


def test_prepare_lvis_replaces_only_its_previous_output(annotations, tmp_path, capsys):
    command = ["prepare", "lvis", str(annotations), "--out"]
    output, other = tmp_path / "base.json", tmp_path / "other.json"
    assert main([*command, str(output)]) == main([*command, str(output)]) == 0
    assert json.loads(output.read_text())["annotations"]
    other.write_text(original := annotations.read_text())
    assert main([*command, str(other)]) == main([*command, str(annotations)]) == 1
    assert other.read_text() == annotations.read_text() == original
    first_error, second_error = capsys.readouterr().err.splitlines()
    assert "did not write" in first_error and "is an input" in second_error


def test_test_command_does_not_overwrite_labels(annotations, tmp_path, capsys):
    command = ["test", "ovtr_smoke", "--work-dir", str(tmp_path / "run"), "--out", str(annotations)]
    original = annotations.read_text()
    assert main(command) == 1
    assert annotations.read_text() == original and "did not write" in capsys.readouterr().err
