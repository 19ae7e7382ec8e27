"""The commands in docs/training.md for custom data, with 2 steps instead of 2,000."""

import json
import re
import shlex

from blocks import write_blocks

from ovtr.apis.configs import CONFIGS
from ovtr.cli.main import main


def test_documented_custom_data_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "my_data")
    page = (CONFIGS.parent / "docs/training.md").read_text()
    [block] = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    # The model is still untrained after two steps, so the threshold accepts every query.
    block = block.replace("street.mp4", "my_data/0.png --score-thr 0.001").replace("2000", "2")
    block = block.replace("--cfg-options", "--cfg-options train_cfg.max_iters=2")
    for line in block.replace("\\\n", "").splitlines():
        assert main(shlex.split(line)[1:]) == 0
    names = {json.loads(line)["name"] for line in (tmp_path / "my_tracks.jsonl").open()}
    assert names and names <= {"red box", "cat", "yak", "ox"}
