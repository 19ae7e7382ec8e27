"""Batched beam search for short sequences."""

from collections.abc import Callable

import torch
from torch import Tensor

START, END = 0, 1  # T5's start token, which is also its padding, and its end token


def run_beam_search(
    decode_step: Callable[[Tensor, Tensor], Tensor],
    object_count: int,
    beams: int,
    max_tokens: int,
    min_probability_ratio: float,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """Return the best [object_count, beams, T] sequences, and their log-probabilities.

    `decode_step(parents, tokens)` appends a token to each of L active beams, and returns [L, V]
    log-probabilities. `parents` index the beams of the previous call, or the objects in the first.
    A beam under `min_probability_ratio` times the best beam's probability is pruned, with -inf.
    """
    object_indices = torch.arange(object_count, device=device)[:, None]
    sequences = torch.full((object_count, 1, 1), START, device=device)
    scores = torch.zeros(object_count, 1, device=device)
    is_active, rows = torch.ones_like(scores, dtype=torch.bool), object_indices
    for _ in range(max_tokens):
        log_probabilities, tokens = decode_step(rows[is_active], sequences[is_active][:, -1]).topk(
            beams
        )
        # A finished beam has one continuation: padding, with log-probability 0.
        step_scores = scores.new_full((*is_active.shape, beams), -torch.inf)
        step_scores[..., 0] = 0
        step_scores[is_active] = log_probabilities
        step_tokens = torch.full_like(step_scores, START, dtype=torch.long)
        step_tokens[is_active] = tokens
        scores, candidate_indices = (scores[..., None] + step_scores).flatten(1).topk(beams)
        scores[(scores - scores[:, :1]).exp() < min_probability_ratio] = -torch.inf
        parents, next_tokens = (
            candidate_indices // beams,
            step_tokens.flatten(1).gather(1, candidate_indices),
        )
        sequences = torch.cat([sequences[object_indices, parents], next_tokens[..., None]], 2)
        rows = (is_active.flatten().cumsum(0) - 1).view_as(is_active)[object_indices, parents]
        is_active = is_active[object_indices, parents] & (next_tokens != END) & scores.isfinite()
        if not is_active.any():
            break
    return sequences[..., 1:], scores
