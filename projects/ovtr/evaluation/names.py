"""Maps predicted names to the labels' categories, by spelling or by text embedding."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.categories import CategoryIndex, build_prompts
from ovtr.labels.tables import Boxes, Category
from ovtr.structures.vocabulary import clean_name

logger = logging.getLogger("ovtr")

CLIP_CONFIG = dict(type="OpenClipTextEncoder")
# How to score the two names that GOVTracker generates for an object. first: only the first name.
# both: mgReA accepts either name. joined: both names are matched as one text.
NAME_RULES = ("first", "both", "joined")
NO_CATEGORY = -1  # the category id of a box that has a name instead
EXAMPLE_COUNT, MAX_EXAMPLE_LENGTH = 3, 40  # of the names in a message
MAX_EMBEDDED_NAMES = 50_000  # bounds the time of the text encoder


def match_names(
    pred: Boxes,
    categories: Sequence[Category],
    text_encoder: Mapping[str, Any] | None,
    rule: str = "first",
) -> Boxes:
    """Assign each named box the category with that name or synonym.

    Any other name gets the most similar category under `text_encoder`, an encoder config that is
    built only if needed. If that is None, the name gets an id outside of `categories`.
    """
    if rule != "first" and pred.second_names is None:
        raise InputError(f"the results have no `other_names`, which --names {rule} requires")
    if rule == "joined":
        if text_encoder is None:
            raise InputError("--names joined requires a text encoder: omit --text-encoder none")
        pred = _join_names(pred, categories)
    rows = np.flatnonzero(pred.categories == NO_CATEGORY)
    rows = rows[pred.names[rows].astype(bool)]
    second_names = np.asarray(pred.second_names if rule == "both" else [], object)
    second_rows = np.flatnonzero(second_names.astype(bool))
    if not len(rows) and not len(second_rows):
        return pred
    first_unused_id = max(int(pred.categories.max()), *(c.id for c in categories)) + 1
    names = {*pred.names[rows], *second_names[second_rows]}
    ids = _find_category_ids(names, categories, text_encoder, first_unused_id)
    first_ids = pred.categories.copy()
    first_ids[rows] = [ids[name] for name in pred.names[rows]]
    second_ids = np.full(len(pred), first_unused_id + len(ids))
    second_ids[second_rows] = [ids[name] for name in second_names[second_rows]]
    return replace(
        pred, categories=first_ids, second_categories=second_ids if len(second_rows) else None
    )


def _join_names(pred: Boxes, categories: Sequence[Category]) -> Boxes:
    """Rename each box that has a second name to "first, second"."""
    prompts = dict(zip((c.id for c in categories), build_prompts(categories), strict=True))
    ids, names = pred.categories.copy(), pred.names.copy()
    for row, second_name in enumerate(np.asarray(pred.second_names)):
        if second_name and (first_name := names[row] or prompts.get(ids[row])):
            ids[row], names[row] = NO_CATEGORY, f"{first_name}, {second_name}"
    return replace(pred, categories=ids, names=names)


def _find_category_ids(
    names: set[str],
    categories: Sequence[Category],
    text_encoder: Mapping[str, Any] | None,
    first_unused_id: int,
) -> dict[str, int]:
    index = CategoryIndex(categories)
    ids = {name: id_ for name in names if (id_ := index.find_category_id(name)) is not None}
    unknown_names = sorted(names - ids.keys())
    if not unknown_names:
        return ids
    examples = [repr(name[:MAX_EXAMPLE_LENGTH]) for name in unknown_names[:EXAMPLE_COUNT]]
    if text_encoder is None:
        logger.warning(
            "%d result names match no category and are scored as a wrong class, such as %s "
            "(--text-encoder open_clip assigns the most similar category)",
            len(unknown_names), ", ".join(examples),
        )  # fmt: skip
        return ids | {name: id_ for id_, name in enumerate(unknown_names, first_unused_id)}
    nearest = _find_nearest_categories(unknown_names, categories, text_encoder)
    logger.warning(
        "%d result names match no category and are scored as the most similar one, such as %s",
        len(unknown_names),
        ", ".join(f"{name} as {c.name!r}" for name, c in zip(examples, nearest, strict=False)),
    )
    return ids | {name: c.id for name, c in zip(unknown_names, nearest, strict=True)}


def _find_nearest_categories(
    names: Sequence[str], categories: Sequence[Category], text_encoder: Mapping[str, Any]
) -> list[Category]:
    """Return for each name the category with the highest cosine similarity."""
    if len(names) > MAX_EMBEDDED_NAMES:
        raise InputError(
            f"the results have {len(names):,} distinct names that match no category; expected at "
            f"most {MAX_EMBEDDED_NAMES:,} for a text encoder: pass --text-encoder none"
        )
    # Imported here, so that scoring exact names does not load PyTorch.
    import torch
    from mmdet.registry import MODELS

    import ovtr.models  # noqa: F401  (registers the encoders)

    try:
        encoder = MODELS.build(dict(text_encoder)).eval()
        with torch.no_grad():
            category_embeddings = encoder(build_prompts(categories))
            similarities = encoder([clean_name(name) for name in names]) @ category_embeddings.T
    except InputError as error:
        raise InputError(
            f"cannot embed result names such as {names[0][:MAX_EXAMPLE_LENGTH]!r}: {error}. "
            "`ovtr eval --text-encoder` selects another encoder"
        ) from error
    return [categories[index] for index in similarities.argmax(1).tolist()]
