"""Per-query tensors that are indexed together."""

from types import SimpleNamespace
from typing import Self

import torch
from mmengine.structures import InstanceData
from torch import Tensor


class BatchedInstances(SimpleNamespace):
    """Tensors of shape [B, N, ...]: mmengine's `InstanceData` with a batch axis.

    A subclass declares its fields as annotations, and every method here keeps the subclass. As
    with `InstanceData`, a custom module may add fields.
    """

    valid: Tensor  # [B, N] marks the real rows. Only where batches or fixed shapes need padding

    def __len__(self) -> int:
        """N, the number of rows."""
        return next(iter(vars(self).values())).shape[1]

    def __getitem__(self, index: slice | tuple[slice | Tensor, ...]) -> Self:
        """Index every field: `rows[:, :10]`."""
        return type(self)(**{name: field[index] for name, field in vars(self).items()})

    def get(self, name: str) -> Tensor | None:
        return vars(self).get(name)

    def gather_rows(self, index: Tensor) -> Self:
        """Return the rows at `index` [B, M]."""
        return self[torch.arange(len(index), device=index.device)[:, None], index]

    def select_fields(self, *names: str) -> Self:
        return type(self)(**{name: getattr(self, name) for name in names})

    @classmethod
    def from_instance_data(cls, instances: InstanceData) -> Self | None:
        """Return `instances` as a batch of one, or None if it is empty."""
        return cls(**{k: v[None] for k, v in instances.items()}) if len(instances) else None

    def to_instance_data(self) -> InstanceData:
        """Remove the batch axis of a batch of one."""
        return InstanceData(**{name: field.squeeze(0) for name, field in vars(self).items()})


def sort_selected_first(mask: Tensor) -> Tensor:
    """Return the [B, N] index that moves the rows selected by `mask` to the front, in order."""
    return (~mask).to(torch.uint8).argsort(dim=1, stable=True)
