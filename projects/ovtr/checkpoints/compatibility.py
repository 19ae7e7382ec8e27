"""Checks that a model config, a checkpoint and its text embeddings are compatible.

Matching tensor shapes are not sufficient: weights are only valid with the pretrained encoders and
the text embeddings that they were trained with.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ovtr.checkpoints.description import to_plain_data
from ovtr.checkpoints.embedding_file import Embeddings
from ovtr.checkpoints.weights import Weights
from ovtr.errors import InputError

Settings = Mapping[str, Any]
EMBEDDING_TOLERANCE = 0.02  # relative L2 error for each row; allows float16 storage


def check_compatibility(
    model: nn.Module, config: Settings, weights: Weights, new_modules: Sequence[str] = ()
) -> None:
    """Raise `InputError` unless `weights` were trained with the encoders of the model `config`.

    If `new_modules` contains `text_encoder`, the text embeddings may differ.
    """
    config, stored_config = to_plain_data(config), weights.info.model if weights.info else {}
    if stored_config and not new_modules and stored_config.get("type") != config["type"]:
        raise InputError(
            f"{weights.path} has model.type={stored_config.get('type')}, but the config has "
            f"model.type={config['type']}; omit --config to use the checkpoint's config"
        )
    text_config = config.pop("text_encoder", None)
    if "*" not in new_modules and (names := find_pretrained_mismatch(stored_config, config)):
        raise InputError(
            f"{weights.path} was trained with the pretrained model {names[0]}, "
            f"but the config specifies {names[1]}"
        )
    if text_config is not None and not {"text_encoder", "*"} & set(new_modules):
        _check_text_embeddings(weights, text_config, get_embedding_table(model))


def get_embedding_table(model: nn.Module) -> Embeddings | None:
    """Return the model's precomputed text embeddings, or None if it encodes texts at run time."""
    return getattr(getattr(model, "text_encoder", None), "file", None)


def find_pretrained_mismatch(stored_config: Settings, config: Settings) -> tuple[str, str] | None:
    """Return (stored name, configured name) of the first pretrained model that differs."""
    for key in sorted(stored_config.keys() & config.keys()):
        stored, configured = stored_config[key], config[key]
        if isinstance(stored, Mapping) and isinstance(configured, Mapping):
            has_same_type = stored.get("type") == configured.get("type")
            if has_same_type and (names := find_pretrained_mismatch(stored, configured)):
                return names
        elif _is_local_path(stored) or _is_local_path(configured):
            continue  # a local copy of a hub model can have any name
        elif key in ("name", "pretrained") and stored != configured:
            return stored, configured
    return None


def _check_text_embeddings(
    weights: Weights, text_config: Settings, table: Embeddings | None
) -> None:
    if weights.info is None:
        if table is not None and table.encoder is not None:
            raise InputError(
                f"{weights.path} was not trained with {table.path}; the authors' weights require "
                "iou_neg5_ens.pth, as --text-embeddings or as model.text_encoder.embeddings"
            )
        return
    stored_table = weights.embeddings
    if (
        stored_table
        and table
        and (names := stored_table.get_labels().keys() & table.get_labels().keys())
    ):
        is_compatible = _are_rows_close(stored_table, table, list(names))
    else:
        is_compatible = _is_same_encoder(
            stored_table.encoder if stored_table else weights.info.model.get("text_encoder"),
            table.encoder if table else text_config,
        )
    if not is_compatible:
        source = table.path if table else "model.text_encoder"
        hint = f"use {weights.path} as the embedding file" if stored_table else "omit --config"
        raise InputError(
            f"{weights.path} was trained with different text embeddings than {source}; "
            f"{hint}, or repeat pretraining with the new embeddings"
        )


def _are_rows_close(stored_table: Embeddings, table: Embeddings, names: list[str]) -> bool:
    expected, actual = stored_table.select_rows("text", names), table.select_rows("text", names)
    if expected.shape != actual.shape:
        return False
    errors = (expected - actual).norm(dim=1)
    return bool((errors <= EMBEDDING_TOLERANCE * expected.norm(dim=1)).all())


def _is_same_encoder(stored_config: Settings | None, config: Settings | None) -> bool:
    if not stored_config or not config or stored_config.get("type") != config.get("type"):
        return False
    return find_pretrained_mismatch(stored_config, config) is None


def _is_local_path(name: object) -> bool:
    return isinstance(name, str) and Path(name).exists()
