"""The server and the command, without a browser."""

import json
import socket
import sys
import tempfile
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from squares import draw_scene, get_red_box, measure_red_extent, write_clip, write_config

from ovtr.analytics.source_video import open_video
from ovtr.app.model_pool import ModelPool
from ovtr.app.preview import Preview
from ovtr.app.server import serve_app
from ovtr.cli.main import main


@pytest.fixture
def options(tmp_path):
    return dict(config=str(write_config(tmp_path)))


def send_request(url, path, body=None):
    """Return the status and the body. A relative `path` starts after the token."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port)
    path = path if path.startswith("/") else parts.path + path
    connection.request("GET" if body is None else "POST", path, body)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_every_route_and_file_needs_the_token(tmp_path, options):
    with serve_app(str(write_clip(tmp_path / "a.mp4")), 0, options) as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        for path in "", "page.js", "workspaces/a/state", "workspaces/a/videos/0/frames/0":
            assert send_request(url, path)[0] == 200
            for prefix in "/", "/wrong/", urlsplit(url).path[:-2] + "/":
                status, body = send_request(url, prefix + path)
                assert (status, body[:20]) == (403, b"The token is missing")
        assert send_request(url, "/workspaces/a/videos?name=b.mp4", b"")[0] == 403


def test_uploads_are_private_and_deleted_on_exit(tmp_path, options, monkeypatch):
    video = write_clip(tmp_path / "a.mp4").read_bytes()
    (temporary_root := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_root))
    with serve_app(None, 0, options) as url:
        _, body = send_request(url, "workspaces/a/videos?name=clips/b.mp4", video)
        assert json.loads(body)["video_names"] == ["b.mp4"]
        [directory] = temporary_root.glob("ovtr-app-*")
        assert directory.stat().st_mode & 0o077 == 0
        assert [path.read_bytes() for path in directory.rglob("b.mp4")] == [video]
    assert not directory.exists()


def test_an_interval_without_frame_times_names_the_field(tmp_path, options):
    (directory := tmp_path / "frames").mkdir()
    for index in range(3):
        Image.fromarray(draw_scene(index)).save(directory / f"{index}.png")
    with serve_app(str(directory), 0, options) as url:
        body = json.dumps(dict(texts="red", lines="a=5,5,50,50", every=1))
        status, message = send_request(url, "workspaces/a/videos/0/run", body)
    assert status == 400
    assert message.decode() == f"{directory} has no frame times; leave Interval empty"


def test_a_single_frame_is_counted_with_an_interval(tmp_path, options):
    """An early stop can leave one frame, whose time alone gives no frame rate."""
    with serve_app(str(write_clip(tmp_path / "a.mp4", 1)), 0, options) as url:
        body = json.dumps(dict(texts="red", zones="a=2,2,90,2,90,90,2,90", every=1))
        _, state = send_request(url, "workspaces/a/videos/0/run", body)
        while (project := json.loads(state)["project"])["progress"]:
            time.sleep(0.05)
            _, state = send_request(url, "workspaces/a/state")
    assert project["errors"] == []
    [intervals] = [table for table in project["result"]["tables"] if table["title"] == "Intervals"]
    assert [row[:5] for row in intervals["rows"]] == [[0, 0.04, "a", "red", 1]]


@pytest.mark.parametrize("frame_index", [0, 25, 49])
def test_the_preview_finds_a_frame_at_a_variable_frame_rate(tmp_path, frame_index):
    times = np.cumsum([0] + [0.01] * 25 + [0.3] * 24).tolist()
    path = write_clip(tmp_path / "a.mp4", 50, times=times, options=dict(g="5"))
    image = Preview(open_video(str(path)), ModelPool({})).encode_frame(frame_index)
    (tmp_path / "frame.jpg").write_bytes(image)
    rgb = np.asarray(Image.open(tmp_path / "frame.jpg"))
    assert measure_red_extent(rgb) == pytest.approx(get_red_box(frame_index), abs=1)


def test_the_command_rejects_bad_input_before_it_serves(capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["app", "--port", str(listener.getsockname()[1])]) == 1
    assert "is in use" in capsys.readouterr().err
    assert main(["app", "missing.mp4"]) == 1
    assert "missing.mp4 does not exist" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["app"]) == 1
    assert 'pip install ".[app]"' in capsys.readouterr().err
