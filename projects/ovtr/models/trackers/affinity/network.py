"""The affinity network and its loss. `ovtr.association.network` runs the same weights in NumPy."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.association.network import MAX_LOGIT


class AffinityNetwork(nn.Module):
    """Scores pairs of a track and a detection, first alone and then against their competitors."""

    def __init__(self, feature_count: int, hidden_dims: int = 64) -> None:
        super().__init__()
        self.input = nn.Linear(feature_count, hidden_dims)
        self.hidden = nn.Linear(hidden_dims, hidden_dims)
        self.first_logit = nn.Linear(hidden_dims, 1)
        self.context = nn.Linear(hidden_dims + 3, hidden_dims // 2)
        self.second_logit = nn.Linear(hidden_dims // 2, 1)
        for layer in (self.first_logit, self.second_logit):
            nn.init.zeros_(layer.weight)  # so that the untrained network returns the priors

    def forward(
        self, features: Tensor, rows: Tensor, columns: Tensor, priors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The first and the final [P] logits. The arguments are those of `Pairs`."""
        hidden = self.hidden(self.input(features).relu()).relu()
        logits = self.first_logit(hidden)[:, 0] + priors
        odds = logits.clamp(-MAX_LOGIT, MAX_LOGIT).exp()
        context = [logits]
        for indices in (rows, columns):
            totals = odds.new_zeros(int(indices.max()) + 1).index_add(0, indices, odds)
            context.append((totals[indices] - odds).clamp(min=0).log1p())
        hidden = self.context(torch.cat([hidden, torch.stack(context, 1) / 4], 1)).relu()
        return logits, logits + self.second_logit(hidden)[:, 0]


@MODELS.register_module()
class AffinityCriterion(nn.Module):
    """Binary cross-entropy of both networks, on batches with the fields of `Examples`."""

    def forward(
        self, model: Any, batch: Mapping[str, Mapping[str, Tensor]], data_samples: object
    ) -> dict[str, Tensor]:
        networks = dict(match=model.tracker.match_network, revision=model.tracker.revision_network)
        losses = {}
        for name, stacked in batch.items():
            fields = {key: tensor.squeeze(0) for key, tensor in stacked.items()}
            inputs = fields["features"].float(), fields["rows"], fields["columns"], fields["priors"]
            first, final = (
                F.binary_cross_entropy_with_logits(logits, fields["targets"], fields["weights"])
                for logits in networks[name](*inputs)
            )
            losses[f"loss_{name}"] = final + first / 2
        return losses
