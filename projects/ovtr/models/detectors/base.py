"""The interface of all detectors."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.structures import InstanceData
from torch import Tensor, nn

from ovtr.errors import InputError
from ovtr.models.text.base import Prompts
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary

# Above this IoU, boxes of two classes are one object. A rider and a bicycle stay below it.
CROSS_CLASS_NMS_IOU = 0.8


class Detector(nn.Module):
    """Detects objects in views. It holds no state, so views of many videos can share a batch."""

    has_embeddings = False
    default_naming = "LabelVoting"  # the registered type to use if the config has no `naming`

    def embed(self, vocabulary: Vocabulary | None) -> Prompts | None:
        """Return the prompts for `vocabulary`. Raises `InputError` for unsupported class names."""
        raise NotImplementedError

    def forward(self, views: Sequence[View], prompts: Prompts | None) -> list[InstanceData]:
        """Return each view's N detections, on the CPU. N may be 0.

        Fields:
            bboxes: [N, 4] corners, normalized by the view's size.
            scores: [N] from 0 to 1. A box with score 0 matches no class name, and serves only a
                tracker that searches all boxes for its objects.
            labels: [N] indices into `prompts.names`, unless there are no prompts.
            embeddings: [N, D] appearance, which distinguishes instances, if `has_embeddings`.
            class_embeddings: [N, E] unit vectors that distinguish classes. Optional.

        Any other field is passed to the model's `naming` module.
        """
        raise NotImplementedError

    def load_class_names(self, checkpoint: Path) -> None:
        """Take the class names from another library's `checkpoint`, if the detector reads any."""

    def prepare_training(self) -> None:
        """Initialize the tensors that `loss` needs."""

    def loss(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the losses of the detector's trainable modules, if it has any."""
        return {}

    def set_size(self, size: int | None) -> None:
        """Set the short side, in pixels, to which views are resized. None disables resizing."""
        raise InputError(
            f"--size {size or 'original'} does not apply to {type(self).__name__}, whose input "
            "size is fixed; omit --size"
        )
