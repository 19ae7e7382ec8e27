import subprocess
import sys

import pytest

from ovtr.cli.main import COMMANDS, main, parse_arguments


def test_help_imports_no_heavy_library():
    script = f"""
import contextlib, sys
from ovtr.cli.main import main
for arguments in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
print(sorted(set(sys.modules) & {{"torch", "mmdet", "mmengine", "av"}}))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output.count("usage: ovtr") == 1 + len(COMMANDS)
    assert output.endswith("[]\n")


def test_a_wrong_option_is_one_line_without_a_password(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["track", "a.mp4", "--show", "rtsp://me:secret@camera/1"])
    [line] = capsys.readouterr().err.splitlines()
    assert "rtsp://camera" in line
    assert "secret" not in line


def test_config_options_keep_the_spaces_between_words():
    pairs = ["videos=My  Videos/a b", "words=[red car, dog]", "size=(1, 2.5)", "off=None"]
    _, args = parse_arguments(["test", "c", "--cfg-options", *pairs])
    assert args.cfg_options == dict(
        videos="My  Videos/a b", words=["red car", "dog"], size=(1, 2.5), off=None
    )
