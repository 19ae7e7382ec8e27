"""Downloads, from a stand-in for the hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
import transformers
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from ovtr.checkpoints.hub import get_model_directory, load_pretrained
from ovtr.errors import InputError

NAME, COMMIT = "ours/tiny", "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        files = {file.name: file.read_bytes() for file in self.server.directory.iterdir()}
        listing = [dict(type="file", path=n, size=len(b), oid="0" * 40) for n, b in files.items()]
        metadata = listing if "/tree/" in self.path else dict(id=NAME, sha=COMMIT)
        body = files.get(self.path.rpartition("/")[2], json.dumps(metadata).encode())
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        if self.command == "GET" and not (
            self.server.drops_connection and "safetensors" in self.path
        ):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    directory = tmp_path / "served"
    sizes = dict(vocab_size=3, hidden_size=4, intermediate_size=4, num_attention_heads=1)
    model = transformers.BertModel(transformers.BertConfig(**sizes, num_hidden_layers=1))
    model.save_pretrained(directory)
    (directory / "vocab.txt").write_text("[UNK]\ncat\ndog\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.directory, server.model, server.requests, server.drops_connection = (
            directory,
            model,
            [],
            False,
        )
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(
            constants, "HF_HUB_DOWNLOAD_TIMEOUT", constants.DEFAULT_DOWNLOAD_TIMEOUT
        )
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils.are_progress_bars_disabled", lambda: False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between retries
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_first_download_shows_bytes_and_accepts_a_huge_timeout(hub, monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    directory = get_model_directory(NAME)
    size = tqdm.format_sizeof(sum(path.stat().st_size for path in directory.iterdir()))
    last_line = capsys.readouterr().err.strip().splitlines()[-1]
    assert last_line.startswith(f"downloading {NAME}: 100%") and f"{size}/{size}" in last_line


def test_a_complete_cache_needs_no_network_and_leaves_the_log_level(hub):
    get_model_directory(NAME)
    hub.requests.clear()
    level = transformers.logging.get_verbosity()
    assert load_pretrained(AutoTokenizer, NAME).tokenize("dog") == ["dog"]
    assert not hub.requests and transformers.logging.get_verbosity() == level


@pytest.mark.parametrize("listed", [True, False])
def test_a_cache_without_the_tokenizer_is_completed(hub, listed):
    directory = get_model_directory(NAME)
    (directory / "vocab.txt").unlink()
    if not listed:  # as transformers leaves it, after loading the model alone
        shutil.rmtree(directory.parents[1] / "trees")
    assert load_pretrained(AutoTokenizer, NAME).tokenize("dog") == ["dog"]


def test_truncated_weights_are_fetched_again(hub):
    (get_model_directory(NAME) / "model.safetensors").write_bytes(b"short")
    torch.testing.assert_close(
        load_pretrained(AutoModel, NAME).state_dict(), hub.model.state_dict()
    )


def test_a_model_with_pickled_weights_only_is_read(hub):
    (hub.directory / "model.safetensors").unlink()
    torch.save(hub.model.state_dict(), hub.directory / "pytorch_model.bin")
    torch.testing.assert_close(
        load_pretrained(AutoModel, NAME).state_dict(), hub.model.state_dict()
    )


def test_a_dropped_download_is_one_line_and_the_next_try_works(hub):
    hub.drops_connection = True
    with pytest.raises(InputError, match=r"^cannot get the model ours/tiny.*any proxy$"):
        get_model_directory(NAME)
    hub.drops_connection = False
    assert (get_model_directory(NAME) / "model.safetensors").is_file()


def test_an_incomplete_directory_is_rejected(hub):
    (hub.directory / "vocab.txt").unlink()
    with pytest.raises(InputError, match="lacks the tokenizer"):
        load_pretrained(AutoTokenizer, str(hub.directory))
    (hub.directory / "model.safetensors").write_bytes(b"short")
    with pytest.raises(InputError, match="cannot load the model"):
        load_pretrained(AutoModel, str(hub.directory))


def test_custom_model_code_is_neither_run_nor_offered(tmp_path, monkeypatch):
    questions = []
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "y")
    (tmp_path / "custom.py").write_text("raise SystemExit")
    classes = dict(AutoConfig="custom.Config", AutoModel="custom.Model")
    (tmp_path / "config.json").write_text(json.dumps(dict(model_type="custom", auto_map=classes)))
    with pytest.raises(InputError, match="custom code"):
        load_pretrained(AutoModel, str(tmp_path))
    assert not questions
