"""Training examples: the pairs that the matcher scores in a labeled clip."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ovtr.association.geometry import compute_iou, solve_assignment
from ovtr.association.matcher import Matcher, MatcherState
from ovtr.association.network import Pairs, PairScorer
from ovtr.association.records import BoxDetections, Observations, TrackFlow
from ovtr.association.revision import compute_futures

VOTE_SECONDS = 0.4  # the time constant of the vote for a track's identity
MIN_IOU = 0.45  # of a detection with the ground truth whose identity it takes
EASY_LOGIT, EASY_RATIO = -7.0, 0.15  # of the false pairs below this logit, this ratio is kept
UNLABELED_WEIGHT = 0.3  # of a pair whose detection has no identity


class LabeledFrame(NamedTuple):
    time: float
    boxes: np.ndarray  # [N, 4] detected corners in pixels
    scores: np.ndarray  # [N]
    identities: np.ndarray  # [N] from 0, or -1 for a false positive
    flow: np.ndarray | None = None  # [N, 5] each box in the next frame by flow, and its quality


class Examples(NamedTuple):
    features: np.ndarray  # [P, F]
    rows: np.ndarray  # [P] as in `Pairs`
    columns: np.ndarray  # [P]
    priors: np.ndarray  # [P]
    targets: np.ndarray  # [P] 1 for a true link, otherwise 0
    weights: np.ndarray  # [P] of the loss


def assign_identities(
    boxes: np.ndarray, scores: np.ndarray, gt_boxes: np.ndarray, gt_ids: np.ndarray
) -> np.ndarray:
    """[N] the id of the ground-truth box that each detection matches one to one, or -1."""
    ious, identities = compute_iou(boxes[:, None], gt_boxes[None]), np.full(len(boxes), -1)
    rows, columns = np.nonzero(ious > MIN_IOU)
    matches = solve_assignment(rows, columns, ious[rows, columns] + 0.3 * scores[rows])
    identities[rows[matches]] = gt_ids[columns[matches]]
    return identities


def concatenate_examples(examples: Sequence[Examples]) -> Examples:
    """One batch, in which pairs of different `examples` share no row or column."""
    batch = Examples(*map(np.concatenate, zip(*examples, strict=True)))
    lengths = [len(item.rows) for item in examples]
    starts = np.cumsum([0, *(max(item.rows.max(), item.columns.max()) + 1 for item in examples)])
    offsets = np.repeat(starts[:-1], lengths)
    return batch._replace(rows=batch.rows + offsets, columns=batch.columns + offsets)


@dataclass
class _Recorder:
    """A `PairScorer` that keeps its inputs. Without a `scorer`, it is a noisy oracle."""

    scorer: PairScorer | None
    identities: np.ndarray
    rng: np.random.Generator
    calls: list[tuple[Pairs, np.ndarray]] = field(default_factory=list)

    def __call__(self, pairs: Pairs) -> np.ndarray:
        if self.scorer is None:
            first, second = self.identities[pairs.sources], self.identities[pairs.targets]
            logits = self.rng.normal(np.where((first == second) & (first >= 0), 4, -4), 1.5)
        else:
            logits = self.scorer(pairs)
        self.calls.append((pairs, logits))
        return logits.astype(np.float32)


def collect_examples(
    clip: Sequence[LabeledFrame],
    match_scorer: PairScorer | None,
    revision_scorer: PairScorer | None,
    rng: np.random.Generator,
) -> tuple[list[Examples], list[Examples]]:
    """Track `clip`, and return the labeled inputs of the two scorers, frame by frame.

    The tracks are the scorers' own, so the networks learn to recover from their own errors. A
    missing `match_scorer` is replaced by an oracle; a missing `revision_scorer` gets no examples.
    """
    identities = np.concatenate([frame.identities for frame in clip])
    matching, revising = (_Recorder(s, identities, rng) for s in (match_scorer, revision_scorer))
    matcher, state, tables = Matcher(matching, revising), MatcherState(), []
    flows: list[TrackFlow | None] = [None]
    for time, boxes, scores, _, flow in clip:
        tables.append(matcher.match_frame(state, BoxDetections(boxes, scores), time, flows[-1]))
        flows.append(
            None if flow is None else TrackFlow(tables[-1].indices, flow[:, :4], flow[:, 4])
        )
    match_examples = _label_calls(matching, tables)
    if revision_scorer is None:
        return match_examples, []
    state, futures = MatcherState(), compute_futures(tables)
    revised = [
        matcher.revise_frame(state, tables[index], futures[index], frame.time, flows[index])
        for index, frame in enumerate(clip)
    ]
    return match_examples, _label_calls(revising, revised)


def _label_calls(recorder: _Recorder, tables: Sequence[Observations]) -> list[Examples]:
    """A track has the identity of most of its recent observations."""
    identities, times = recorder.identities, np.concatenate([table.times for table in tables])
    votes = np.zeros((len(identities), identities.max(initial=0) + 2))  # the last column is for -1
    votes[np.arange(len(identities)), identities] = np.where(identities < 0, 0.1, 1)
    for table in tables:
        matched = table[table.predecessors >= 0]
        decay = np.exp(-matched.intervals / VOTE_SECONDS)[:, None]
        votes[matched.indices] += decay * votes[matched.predecessors]
    majority, strength = (votes.argmax(1) + 1) % votes.shape[1] - 1, votes.max(1)
    examples = []
    for pairs, logits in recorder.calls:
        first, second = majority[pairs.sources], identities[pairs.targets]
        # Of several tracks with a detection's identity, the longest recent one is the true match.
        priorities = strength[pairs.sources] * np.exp(
            (times[pairs.sources] - times[pairs.targets]) / 2
        )
        priorities *= (first == second) & (first >= 0)
        best_priorities = np.zeros(pairs.columns.max() + 1)
        np.maximum.at(best_priorities, pairs.columns, priorities)
        targets = (priorities > 0) & (priorities == best_priorities[pairs.columns])
        has_target = np.bincount(pairs.rows, targets)[pairs.rows] > 0
        weights = np.where((second < 0) & ~has_target, UNLABELED_WEIGHT * (first >= 0), 1)
        is_easy = (logits < EASY_LOGIT) & ~targets
        weights[is_easy] /= EASY_RATIO
        mask = ~is_easy | (recorder.rng.random(len(logits)) < EASY_RATIO)
        if mask.any():
            arrays = pairs.features.astype(np.float16), pairs.rows, pairs.columns, pairs.priors
            labels = targets.astype(np.float32), weights.astype(np.float32)
            examples.append(Examples(*(array[mask] for array in (*arrays, *labels))))
    return examples
