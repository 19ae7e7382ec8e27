"""Loads the batch's tracker, and computes the fingerprint that `--resume` compares."""

import atexit
import gc
import hashlib
from collections.abc import Mapping
from typing import Any

from ovtr.apis.tracker import Tracker
from ovtr.cli.track.ranks import select_rank_device
from ovtr.files import compute_digest
from ovtr.structures.vocabulary import Vocabulary

# The loaded model reflects these options, wherever their files are.
MODEL_OPTIONS = {"config", "checkpoint", "text_embeddings", "cfg_options", "device"}


def load_tracker(vocabulary: Vocabulary | None, options: Mapping[str, Any]) -> Tracker:
    """Construct a `Tracker` with garbage collection off: imports create only lasting objects."""
    gc.disable()
    try:
        device = select_rank_device(options.get("device"))
        return Tracker(vocabulary, **{**options, "device": device})
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Triton reports frozen objects as leaks at exit


def compute_run_fingerprint(tracker: Tracker, options: Mapping[str, Any]) -> str:
    """Return a digest of the model, the vocabulary and the `options` that affect the tracks."""
    from ovtr.checkpoints.fingerprint import compute_fingerprint

    values = {name: options[name] for name in sorted(options.keys() - MODEL_OPTIONS)}
    values.update(rate=tracker.rate, boxes=[str(box) for box in tracker.boxes])  # as parsed
    vocabulary = tracker.vocabulary
    example_digests = {
        name: [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
        for name, images in (vocabulary.examples if vocabulary else {}).items()
    }
    digest = compute_digest(values, vocabulary and vocabulary.names, example_digests)
    if tracker.model is None:
        return compute_digest(tracker.inference, digest)
    return compute_fingerprint(tracker.model, tracker.inference, digest)
