"""Formats a run's counts, the class names without a track, and hints for an empty result."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ovtr.structures.vocabulary import Vocabulary
from ovtr.visualization.annotator import truncate_text
from ovtr.visualization.summary import TrackCounter, format_count

if TYPE_CHECKING:
    from ovtr.structures.track_state import TrackState

MAX_LISTED_NAMES = 8
MIN_USEFUL_SCORE = 0.05  # below this best score, a lower threshold yields only noise


def describe_results(
    counter: TrackCounter, seconds: float, vocabulary: Vocabulary | None, state: "TrackState"
) -> list[str]:
    """Return the lines that the command prints for one input."""
    frames = format_count(counter.frame_count, "frame")
    if counter.key_frame_count < counter.frame_count:
        frames += f", {format_count(counter.key_frame_count, 'key frame')}"
    lines = [f"{counter.format_counts(name_limit=10)} in {frames}, {seconds:.1f} s"]
    names = vocabulary.names if vocabulary else ()
    if missing_names := [name for name in names if name not in counter.observed_names]:
        lines.append(f"no track for {_format_best_scores(missing_names, state)}")
    if not all(letter.isascii() for letter in "".join(missing_names) if letter.isalpha()):
        lines.append("the pretrained models expect English words")
    if not counter.observed_names:
        lines.append(_format_hint(state.best_score, has_texts=vocabulary is not None))
    return lines


def _format_best_scores(names: Sequence[str], state: "TrackState") -> str:
    """List `names` by descending best score, which is 0 for a name without a detection."""
    scores = defaultdict(float, state.best_scores)
    has_scores = bool(scores) or not state.best_score  # some models record only the overall best
    listed_names = sorted(names, key=lambda name: -scores[name])[:MAX_LISTED_NAMES]
    entries = [
        truncate_text(name, 40) + (f" (best score {scores[name]:.2f})" if has_scores else "")
        for name in listed_names
    ]
    omitted_count = len(names) - len(listed_names)
    suffix = f" and {format_count(omitted_count, 'more word')}" if omitted_count else ""
    return ", ".join(entries) + suffix


def _format_hint(best_score: float, has_texts: bool) -> str:
    suggestions = ["other English words" if has_texts else "--texts with class names"]
    if best_score >= MIN_USEFUL_SCORE:
        suggestions.append(f"--score-thr {math.floor(80 * best_score) / 100:g}")
    suggestions.append("--box NAME=X1,Y1,X2,Y2 to track one object")
    return (
        f"nothing was found; the best score was {best_score:.2f}. "
        f"Try {', '.join(suggestions)}, or ovtr finetune on a few labeled frames"
    )
