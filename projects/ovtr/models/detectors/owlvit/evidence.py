"""Packs a patch's class embedding, logit shift and logit scale into one additive vector."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ovtr.models.detectors.owlvit.backbone import Patches


def get_evidence(patches: Patches) -> Tensor:
    """Return [N, D + 2] vectors from which `compute_mean_logits` gives the logit of any text.

    Logits are linear in these vectors, so their weighted sum over a track gives its mean logits,
    also for class names that are set later.
    """
    terms = torch.cat([patches.embeddings, patches.shift], 1) * patches.scale
    return F.pad(terms, (0, 1), value=1)
