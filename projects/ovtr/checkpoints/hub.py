"""Pretrained models from the Hugging Face hub or a local directory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from tqdm import tqdm

from ovtr.compat import limit_hub_timeouts
from ovtr.errors import InputError

# The revisions that the shipped weights were trained on, or that the figures were measured with.
REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
}
FILE_PATTERNS = ["*.json", "*.txt", "*.model", "*.safetensors"]  # no code
PICKLED_WEIGHTS = "pytorch_model*.bin"  # transformers reads these with `weights_only`


def get_model_directory(name: str) -> Path:
    """Return the directory of the model `name`, and download the files that the cache lacks."""
    if Path(name).is_dir():
        return Path(name)
    try:
        directory = _download_snapshot(name, FILE_PATTERNS)
        if not any(directory.glob("*.safetensors")):
            directory = _download_snapshot(name, [*FILE_PATTERNS, PICKLED_WEIGHTS])
    except Exception as error:  # the HTTP client's errors share no base class with the hub's
        raise InputError(
            f"cannot get the model {name}: it is not a directory, and the download failed "
            f"({_get_first_line(error)}). Check the name, the network and any proxy"
        ) from error
    return directory


def _download_snapshot(name: str, patterns: list[str]) -> Path:
    """A cached snapshot counts as complete only if it matches the hub's file list and sizes."""
    limit_hub_timeouts()
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, LocalEntryNotFoundError

    options: dict[str, Any] = dict(revision=REVISIONS.get(name), allow_patterns=patterns)
    try:
        hub.get_cached_repo_tree(name, revision=options["revision"])
        directory = Path(hub.snapshot_download(name, local_files_only=True, **options))
    except (CachedRepoTreeNotFoundError, LocalEntryNotFoundError):
        directory = Path(hub.snapshot_download(name, tqdm_class=_make_byte_bar(name), **options))
    with suppress(CachedRepoTreeNotFoundError):  # offline, in a cache that another program filled
        for file in hub.get_cached_repo_tree(name, revision=directory.name):
            path = directory / file.path
            if path.is_file() and path.stat().st_size != file.size:
                hub.hf_hub_download(name, file.path, revision=directory.name, force_download=True)
    return directory


def _make_byte_bar(name: str) -> type[tqdm]:
    """Return a progress bar class that shows the bytes written for the model `name`.

    The hub opens three bars, and outside a terminal it shows only the one that counts files.
    """
    from huggingface_hub.utils import are_progress_bars_disabled

    class ByteBar(tqdm):
        def __init__(self, *args: Any, desc: str = "", **options: Any) -> None:
            is_shown = desc.startswith("Reconstructing") and not are_progress_bars_disabled()
            interval = 0.1 if sys.stderr.isatty() else 10  # few lines in a log
            options |= dict(disable=not is_shown, mininterval=interval, bar_format=None)
            super().__init__(*args, desc=f"downloading {name}", **options)

        def set_description(self, *args: Any, **options: Any) -> None:
            self.close()  # the hub renames the bar when the download is complete

    return ByteBar


def load_pretrained(model_class: Any, name: str, **options: Any) -> Any:
    """Call `from_pretrained` of a transformers class. It never runs a model's own code."""
    directory = get_model_directory(name)
    try:
        with _silence_transformers():
            model = model_class.from_pretrained(directory, **options | {"trust_remote_code": False})
    except Exception as error:  # the reader of each file format has its own errors
        raise InputError(
            f"cannot load the model {name} from {directory}: {_get_first_line(error)}"
        ) from error
    # A tokenizer also loads without its vocabulary, and then maps every word to the unknown token.
    files = getattr(getattr(model, "tokenizer", model), "vocab_files_names", {}).values()
    if files and not any((directory / file).is_file() for file in [*files, "tokenizer.json"]):
        raise InputError(f"{directory} lacks the tokenizer of {name}; download it again, online")
    return model


@contextmanager
def _silence_transformers() -> Iterator[None]:
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kw: bar(*args, **kw | dict(disable=True)))
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _get_first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def freeze_module[Module: nn.Module](module: Module) -> Module:
    """Exclude a pretrained `module` from training and from checkpoints, and return it."""
    module.register_state_dict_post_hook(_remove_tensors)
    module.register_load_state_dict_pre_hook(_add_current_tensors)
    return module.requires_grad_(False).eval()


def _remove_tensors(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]


def _add_current_tensors(
    module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    state.update(module.named_parameters(prefix[:-1], remove_duplicate=False))
    state.update(
        (f"{path}.{name}", buffer)
        for path, child in module.named_modules(prefix=prefix[:-1])
        for name, buffer in child.named_buffers(recurse=False)
        if name not in child._non_persistent_buffers_set
    )
