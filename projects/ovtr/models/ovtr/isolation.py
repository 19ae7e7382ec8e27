"""Attention isolation (section 3.3). Each mask is [B, N, N], true where attention is allowed."""

import torch
from torch import Tensor

from ovtr.models.ops.frozen import compute_dot_products


@torch.no_grad()
def build_category_mask(
    logits: Tensor, num_detect: int, ratio: float, valid: Tensor | None
) -> Tensor:
    """Block pairs whose `logits` [B, N, K] diverge by more than `ratio` times the mean.

    The measure is the symmetric KL divergence of equation 2. Pairs of tracks are never blocked.
    """
    log_probabilities = logits.float().log_softmax(-1)
    cross_terms = compute_dot_products(log_probabilities.exp(), log_probabilities)
    divergence = cross_terms.diagonal(dim1=1, dim2=2)[..., None] - cross_terms
    symmetric_divergence = divergence + divergence.mT
    if valid is None:
        mean = symmetric_divergence.mean((1, 2))
    else:
        pairs = valid[:, None] & valid[..., None]
        mean = symmetric_divergence.where(pairs, 0).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)
    allowed = symmetric_divergence <= ratio * mean.clamp(min=0)[:, None, None]
    allowed[:, num_detect:, num_detect:].fill_(True)
    return allowed


def build_content_mask(content: Tensor, num_detect: int) -> Tensor:
    """Block attention between the first `num_detect` queries and the track queries."""
    is_track = torch.arange(content.shape[1], device=content.device) >= num_detect
    return (is_track[:, None] == is_track)[None]
