"""Fenced `bash` and `python` blocks run. The other commands need downloads, so they only parse."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from owl import read_street_frames
from squares import write_clip

from ovtr.apis.configs import find_config
from ovtr.cli.main import main, parse_arguments

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(bash|python)\n(.*?)^```", re.S | re.M)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@parametrize_pages([page for page in PAGES if BLOCK.search(page.read_text())])
def test_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests").symlink_to(ROOT / "tests")
    write_clip(Path("street.mp4"), read_street_frames(120, 121, 122))
    names = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("ovtr "):  # in this process, which has imported PyTorch already
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
            else:
                subprocess.run(line, shell=True, check=True)


def test_every_command_parses_and_names_a_config_that_exists():
    text = "\n".join(page.read_text().replace("\\\n", " ") for page in PAGES)
    commands = re.findall(r"^(?:    )?ovtr (\w.*)$", text, re.M)
    assert len(commands) > 20
    for command in commands:
        config = getattr(parse_arguments(shlex.split(command, comments=True))[1], "config", None)
        if config and not command.startswith("prepare embeddings"):
            find_config(config.removeprefix("configs/"))
    for path in re.findall(r"(?<![\w/])(?:configs|tools|demo)/[\w/]+\.(?:py|sh)", text):
        assert "NAME" in path or (ROOT / path).is_file(), path


@parametrize_pages(PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_architecture_page_names_real_files():
    files = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(files) > 30
    assert [name for name in files if not any((ROOT / "projects/ovtr").rglob(name))] == []


def test_the_metafile_lists_real_configs_and_weights():
    index = yaml.safe_load((ROOT / "configs/metafile.yml").read_text())
    collections = {collection["Name"] for collection in index["Collections"]}
    for model in index["Models"]:
        assert model["In Collection"] in collections
        assert find_config(model["Name"]) == ROOT / model["Config"]
        weights = model.get("Weights", "http")
        assert weights.startswith("http") or (ROOT / weights).is_file()
