"""The object detectors of Hugging Face transformers, with fixed classes or zero-shot."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.checkpoints.hub import freeze_module, load_pretrained
from ovtr.checkpoints.weights import describe_tensors
from ovtr.errors import InputError
from ovtr.models.detectors.adapter import ClassPrompts, DetectorAdapter, get_class_names
from ovtr.models.text.base import MISSING_TEXTS_MESSAGE
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary

MIN_SCORE = 0.01
MAX_ASPECT = 1333 / 800
NUM_SPECIAL_TOKENS = 2  # at the start and the end of a caption


class HubDetector(DetectorAdapter):
    """A frozen model with its processor. Other arguments are those of `DetectorAdapter`.

    Args:
        name: A model on the Hugging Face hub, or a directory.
        size: The short side of its input. By default its processor's.
        presets: Defaults for `size` and the other arguments, by model name. A calibration that
            is listed here does not apply when `name` is changed to another model.
    """

    auto_classes: tuple[str, str]  # transformers' classes for the model and for its processor

    def __init__(
        self, name: str, presets: Mapping[str, Mapping[str, Any]] | None = None, **options: Any
    ) -> None:
        import transformers

        options = {"nms_iou": 0.7, **(presets or {}).get(name, {}), **options}
        size = options.pop("size", None)
        super().__init__(**options)
        model_class, processor_class = (getattr(transformers, auto) for auto in self.auto_classes)
        network, loading_info = load_pretrained(
            model_class, name, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(loading_info["missing_keys"]):
            raise InputError(
                f"{name} is not a trained detector: it lacks {describe_tensors(missing)}"
            )
        self.network = freeze_module(network)
        self.processor = load_pretrained(processor_class, name)
        self.resize_options: dict[str, Any] = {}
        if size is not None:
            self.set_size(size)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def set_size(self, size: int | None) -> None:
        if not getattr(self.processor, "image_processor", self.processor).size.get("shortest_edge"):
            super().set_size(size)
        elif size is None:
            self.resize_options = dict(do_resize=False)
        else:
            longest = round(size * MAX_ASPECT)
            self.resize_options = dict(size=dict(shortest_edge=size, longest_edge=longest))

    def detect(self, views: Sequence[View], prompts: ClassPrompts) -> list[InstanceData]:
        detections: list[InstanceData] = []
        for _, images in groupby((view.rgb for view in views), key=np.shape):
            detections += self.detect_batch([np.array(rgb) for rgb in images], prompts.names)
        return detections

    def detect_batch(self, images: list[np.ndarray], names: Sequence[str]) -> list[InstanceData]:
        """Return what `detect` does, for [H, W, 3] `images` of one size and the class `names`."""
        raise NotImplementedError

    def run_network(self, images: list[np.ndarray], **text: Any) -> Any:
        inputs = self.processor(
            images=images, return_tensors="pt", input_data_format="channels_last",
            **text, **self.resize_options,
        )  # fmt: skip
        return self.network(**inputs.to(self.network.device))


@MODELS.register_module()
class TransformersDetector(HubDetector):
    """A model of `AutoModelForObjectDetection`, such as DETR or RT-DETR."""

    auto_classes = ("AutoModelForObjectDetection", "AutoImageProcessor")

    @property
    def classes(self) -> list[str]:  # type: ignore[override]
        return [name for _, name in sorted(self.network.config.id2label.items())]

    def detect_batch(self, images: list[np.ndarray], names: Sequence[str]) -> list[InstanceData]:
        sizes = [image.shape[:2] for image in images]
        results = self.processor.post_process_object_detection(
            self.run_network(images), threshold=MIN_SCORE, target_sizes=sizes
        )
        return [_to_instances(result) for result in results]


@MODELS.register_module()
class ZeroShotDetector(HubDetector):
    """A model of `AutoModelForZeroShotObjectDetection`, such as OWLv2 or Grounding DINO."""

    auto_classes = ("AutoModelForZeroShotObjectDetection", "AutoProcessor")

    @property
    def uses_captions(self) -> bool:
        """Grounding DINO takes many class names as one caption, and scores each of its tokens."""
        return self.network.config.model_type.endswith("grounding-dino")

    @property
    def max_tokens(self) -> int:
        config = self.network.config
        return getattr(config, "max_text_len", config.text_config.max_position_embeddings)

    def embed(self, vocabulary: Vocabulary | None) -> ClassPrompts:
        if not (names := get_class_names(vocabulary)):
            raise InputError(MISSING_TEXTS_MESSAGE)
        texts = [_format_caption([name]) for name in names] if self.uses_captions else names
        for name, tokens in zip(names, self.processor.tokenizer(texts).input_ids, strict=True):
            if len(tokens) > self.max_tokens:
                raise InputError(
                    f'"{name:.40}" has {len(tokens)} tokens; the text encoder takes at most '
                    f"{self.max_tokens}: shorten the class name"
                )
        return ClassPrompts.from_names(names, range(len(names)))

    def detect_batch(self, images: list[np.ndarray], names: Sequence[str]) -> list[InstanceData]:
        if self.uses_captions:
            captions = self._split_captions(names)
            by_caption = [self._detect_caption(images, *caption) for caption in captions]
            return [InstanceData.cat(list(image)) for image in zip(*by_caption, strict=True)]
        height, width = images[0].shape[:2]
        results = self.processor.post_process_grounded_object_detection(
            self.run_network(images, text=[list(names)] * len(images)),
            threshold=MIN_SCORE,
            target_sizes=[(height, width)] * len(images),
        )
        return [_drop_padding_boxes(_to_instances(result), width, height) for result in results]

    def _split_captions(self, names: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
        """Yield captions of at most `max_tokens`, each with its tokens' labels (-1: no name)."""
        token_ids = self.processor.tokenizer(list(names), add_special_tokens=False).input_ids
        first_label, token_labels = 0, list[int]()
        for label, ids in enumerate(token_ids):
            name_labels = [label] * len(ids) + [-1]  # a period follows each name
            if len(token_labels) + len(name_labels) + NUM_SPECIAL_TOKENS > self.max_tokens:
                yield _format_caption(names[first_label:label]), torch.tensor([-1, *token_labels])
                first_label, token_labels = label, []
            token_labels += name_labels
        yield _format_caption(names[first_label:]), torch.tensor([-1, *token_labels])

    def _detect_caption(
        self, images: list[np.ndarray], caption: str, token_labels: Tensor
    ) -> list[InstanceData]:
        """A box takes the label of its best token. transformers would join several names."""
        outputs = self.run_network(images, text=[caption] * len(images))
        token_labels = token_labels.to(outputs.logits.device)
        name_tokens = (token_labels >= 0).nonzero()[:, 0]
        scores, best_tokens = outputs.logits[..., name_tokens].sigmoid().max(-1)
        extent = scores.new_tensor(images[0].shape[1::-1] * 2)
        boxes = bbox_cxcywh_to_xyxy(outputs.pred_boxes) * extent
        labels = token_labels[name_tokens[best_tokens]]
        return [
            InstanceData(bboxes=boxes[i][keep], scores=scores[i][keep], labels=labels[i][keep])
            for i, keep in enumerate(scores > MIN_SCORE)
        ]


def _to_instances(result: Mapping[str, Tensor]) -> InstanceData:
    return InstanceData(bboxes=result["boxes"], scores=result["scores"], labels=result["labels"])


def _drop_padding_boxes(detections: InstanceData, width: int, height: int) -> InstanceData:
    """Drop the boxes centered outside the image: OWLv2 pads it to a square, and detects there."""
    centers = (detections.bboxes[:, :2] + detections.bboxes[:, 2:]) / 2
    return detections[(centers < centers.new_tensor([width, height])).all(1)]


def _format_caption(names: Sequence[str]) -> str:
    return " ".join(f"{name}." for name in names)
