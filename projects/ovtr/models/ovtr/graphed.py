"""Requirements for running an OVTR frame as a CUDA graph: fixed shapes and no host code."""

from collections.abc import Iterable

from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F

# A graph replay runs no Python, so its modules must not synchronize with the host or branch on
# tensor values. The modules of these packages are known to qualify.
GRAPH_SAFE_PACKAGES = (
    "ovtr.models.ovtr.", "ovtr.models.layers.", "ovtr.models.ops.", "torch.nn.", "mmcv.cnn.",
    "mmdet.models.backbones.resnet", "mmdet.models.layers.res_layer",
    "mmdet.models.layers.positional_encoding", "mmdet.models.necks.channel_mapper",
)  # fmt: skip


def are_graph_safe(components: Iterable[object]) -> bool:
    """Return whether the classes of all `components` are in `GRAPH_SAFE_PACKAGES`."""
    return all(type(item).__module__.startswith(GRAPH_SAFE_PACKAGES) for item in components)


def pad_tracks(tracks: InstanceData, slot_count: int, content: nn.Parameter) -> dict[str, Tensor]:
    """Return the fields of `tracks`, zero-padded to [1, slot_count, ...].

    `content` [Q, C] provides the width, dtype and device if there are no tracks.
    """
    if not len(tracks):
        floats = content.detach()[:0]
        integers = floats[:, 0].long()
        fields = dict(ids=integers, labels=integers, misses=integers, valid=integers.bool())
        tracks = InstanceData(content=floats, boxes=floats[:, :4], **fields)
    padding = 0, slot_count - len(tracks)
    return {
        name: F.pad(tracks[name], (0, 0) * (tracks[name].ndim - 1) + padding)[None]
        for name in ("content", "boxes", "ids", "labels", "misses", "valid")
    }
