"""Downloading checkpoints that are specified by URL."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import urlretrieve

from ovtr.errors import InputError


def is_url(source: str | Path) -> bool:
    return str(source).startswith(("http://", "https://"))


def resolve_local_file(source: str | Path) -> Path:
    """Return a local path for `source`. A URL is downloaded atomically to PyTorch's cache."""
    if not is_url(source):
        return Path(source).expanduser()
    import torch

    url, cache_directory = str(source), Path(torch.hub.get_dir(), "checkpoints")
    url_hash = hashlib.sha256(url.encode()).hexdigest()[:8]  # names such as epoch_12.pth collide
    path = cache_directory / f"{url_hash}-{Path(urlsplit(url).path).name}"
    if not path.is_file():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache_directory) as directory:
            try:
                urlretrieve(url, partial_path := Path(directory, "partial"))
            except (OSError, HTTPException, ValueError) as error:
                raise InputError(f"cannot download {url}: {error}") from error
            partial_path.replace(path)
    return path
