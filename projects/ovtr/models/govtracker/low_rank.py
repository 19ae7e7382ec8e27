"""LoRA: small trainable updates to the linear layers of a frozen network."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn


class LowRankUpdates(nn.Module):
    """Adds `x @ down @ up` to the output of each of `layers`, without changing their weights."""

    def __init__(self, layers: Sequence[nn.Linear], rank: int) -> None:
        super().__init__()
        self.layers = list(layers)  # not a ModuleList, since another module registers them
        self.down = nn.ParameterList(
            torch.randn(layer.in_features, rank) / layer.in_features**0.5 for layer in self.layers
        )
        self.up = nn.ParameterList(torch.zeros(rank, layer.out_features) for layer in self.layers)
        # The scales of T5's weights differ by a factor of 100, but share one learning rate.
        self.scales = [layer.weight.std().item() for layer in self.layers]
        self.hooks = [
            layer.register_forward_hook(partial(self._add_update, index))
            for index, layer in enumerate(self.layers)
        ]

    def _add_update(
        self, index: int, layer: nn.Module, inputs: tuple[Tensor], output: Tensor
    ) -> Tensor:
        return output + inputs[0] @ self.down[index] @ (self.scales[index] * self.up[index])

    @torch.no_grad()
    def merge_updates(self) -> None:
        """Add the updates to the layers' weights. This cannot be undone."""
        for index, layer in enumerate(self.layers):
            update = self.scales[index] * self.down[index] @ self.up[index]
            layer.weight = nn.Parameter(layer.weight + update.T, requires_grad=False)
            self.hooks[index].remove()
        self.layers, self.hooks = [], []
