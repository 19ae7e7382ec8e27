"""mmdet's detectors, with their configs, test pipelines and checkpoints."""

import copy
import inspect
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from mmcv.ops import RoIAlign
from mmcv.transforms import Compose
from mmdet.evaluation import get_classes
from mmdet.models import YOLOX, BaseDetector, RTMDet
from mmdet.registry import DATASETS, MODELS, TRANSFORMS
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch import Tensor, cat
from torchvision.ops import nms

from ovtr import compat
from ovtr.checkpoints.description import iter_component_configs
from ovtr.checkpoints.downloads import resolve_local_file
from ovtr.checkpoints.tensor_files import TensorFile, read_tensor_file, read_torch_file
from ovtr.checkpoints.weights import describe_tensors
from ovtr.errors import InputError
from ovtr.models.detectors.adapter import ClassPrompts, DetectorAdapter
from ovtr.models.detectors.base import Detector
from ovtr.structures.key_frame import View

logger = logging.getLogger("ovtr")

# The arguments of `MMDetDetector`, which a config may mix with those of the wrapped detector.
WRAPPER_OPTIONS = {
    "checkpoint",
    "classes",
    "pipeline",
    *inspect.signature(DetectorAdapter).parameters,
}


def build_detector(config: dict[str, Any]) -> Detector:
    """Build a `Detector`, or one of mmdet's inside an `MMDetDetector`."""
    detector_type = (
        MODELS.get(config["type"]) if isinstance(config.get("type"), str) else config.get("type")
    )
    if not (isinstance(detector_type, type) and issubclass(detector_type, BaseDetector)):
        return MODELS.build(config)
    options = {key: value for key, value in config.items() if key in WRAPPER_OPTIONS}
    return MMDetDetector(
        model={k: v for k, v in config.items() if k not in WRAPPER_OPTIONS}, **options
    )


@MODELS.register_module()
class MMDetDetector(DetectorAdapter):
    """A frozen detector of mmdet. Its tensors keep their names, as in mmdet's own trackers.

    Args:
        config: The detector's config file, such as `mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py`.
        model: The detector's settings, or changes to those of `config`.
        checkpoint: A file, a URL, or "random". By default that of a `Pretrained` `init_cfg`.
        classes: Their names. By default the checkpoint's, the config's, or COCO's.
        pipeline: The test pipeline. By default the config's, or a resize and padding.
    """

    runs_code = True  # a config file is a program
    has_weights = False

    def __init__(
        self,
        config: str | None = None,
        model: dict[str, Any] | None = None,
        checkpoint: str | None = None,
        classes: Sequence[str] | None = None,
        pipeline: Sequence[dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        cfg = Config(dict(model={})) if config is None else _read_config(config)
        cfg.merge_from_dict(dict(model=copy.deepcopy(model or {})))
        init_cfg = cfg.model.pop("init_cfg", None)
        if checkpoint is None and isinstance(init_cfg, Mapping):
            checkpoint = init_cfg.get("checkpoint")
        if pipeline is None and cfg.get("test_dataloader"):
            pipeline = get_test_pipeline_cfg(cfg)
        with DefaultScope.overwrite_default_scope("mmdet"):
            self.network = _build_network(cfg.model)
            self.pipeline = _build_array_pipeline(pipeline or _get_default_pipeline(self.network))
        self.register_state_dict_post_hook(_remove_network_prefix)
        self.register_load_state_dict_pre_hook(_add_network_prefix)
        self.has_weights = checkpoint == "random"
        self._cfg, self._configured_classes = cfg, classes
        if checkpoint is not None and not self.has_weights:
            classes = self._load_checkpoint(checkpoint) or classes
        self.classes = _resolve_class_names(cfg, self._configured_classes or classes)

    def load_class_names(self, checkpoint: Path) -> None:
        if not self._configured_classes and (classes := _read_checkpoint(checkpoint)[1]):
            self.classes = _resolve_class_names(self._cfg, classes)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def detect(self, views: Sequence[View], prompts: ClassPrompts) -> list[InstanceData]:
        return [self._detect_image(np.ascontiguousarray(view.rgb[..., ::-1])) for view in views]

    def _detect_image(self, bgr: np.ndarray) -> InstanceData:
        batch = pseudo_collate([self.pipeline(dict(img=bgr, img_id=0))])
        try:
            return self.network.test_step(batch)[0].pred_instances
        except RuntimeError as error:
            if "mmcv-lite" in str(error):
                raise InputError(f"{type(self.network).__name__} cannot run: {error}") from error
            raise

    def _load_checkpoint(self, checkpoint: str) -> Sequence[str] | None:
        """Load all of the network's tensors. Returns the class names stored in `checkpoint`."""
        tensors, classes = _read_checkpoint(checkpoint)
        # mmdet's trackers keep their detector under the second prefix.
        state = {
            key.removeprefix("module.").removeprefix("detector."): tensor
            for key, tensor in tensors.items()
        }
        if missing := self.find_missing_tensors(state):
            raise InputError(
                f"{checkpoint} does not fit this {type(self.network).__name__}: "
                f"{describe_tensors(missing)} missing, or of another shape"
            )
        self.load_state_dict(state, strict=False)
        return classes

    def find_missing_tensors(self, state: Mapping[str, Tensor]) -> list[str]:
        """Return the network's keys that `state` lacks, or has in another shape."""
        return [
            key
            for key, tensor in self.network.state_dict().items()
            if not key.endswith("num_batches_tracked")
            and (key not in state or state[key].shape != tensor.shape)
        ]


def _remove_network_prefix(
    _: MMDetDetector, state: dict[str, Tensor], prefix: str, *__: object
) -> None:
    for key in [key for key in state if key.startswith(f"{prefix}network.")]:
        state[prefix + key.removeprefix(f"{prefix}network.")] = state.pop(key)


def _add_network_prefix(
    detector: MMDetDetector, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    tensors = {key[len(prefix) :]: state.pop(key) for key in list(state) if key.startswith(prefix)}
    detector.has_weights |= not detector.find_missing_tensors(tensors)
    state.update((f"{prefix}network.{key}", tensor) for key, tensor in tensors.items())


def _read_checkpoint(source: str | Path) -> tuple[dict[str, Tensor], Sequence[str] | None]:
    """Return a checkpoint's tensors, and its class names in mmdet 3's or mmdet 2's format."""
    path = resolve_local_file(source)
    if path.suffix == ".safetensors":
        return read_tensor_file(path).tensors, None
    content = read_torch_file(path)
    meta = (content.get("meta") if isinstance(content, dict) else None) or {}
    names = meta.get("dataset_meta") or meta
    classes = names.get("classes") or names.get("CLASSES")
    return TensorFile.from_content(content, path).tensors, classes


def _read_config(name: str) -> Config:
    try:
        with compat.allow_byte_order_marks():
            return Config.fromstring(f"_base_ = {_resolve_config_name(name)!r}", ".py")
    except Exception as error:  # a config is a program, so it can raise anything
        raise InputError(f"cannot read the detector's config {name}: {error}") from error


def _resolve_config_name(name: str) -> str:
    return name if "::" in name else str(resolve_local_file(name).absolute())


def _build_network(model: ConfigDict) -> BaseDetector:
    if "language_model" in model:
        raise InputError(f"mmdet's {model.type} takes text: use ZeroShotDetector for such models")
    if not model.get("data_preprocessor"):
        logger.warning("%s has no data_preprocessor, so it gets BGR pixels up to 255", model.type)
        model.data_preprocessor = dict(type="DetDataPreprocessor")
    for component in iter_component_configs(model.get("test_cfg")):
        if component.get("type") == "nms":
            component["type"] = run_torchvision_nms  # type: ignore[index]
    network = revert_sync_batchnorm(MODELS.build(model))
    for module in network.modules():
        if isinstance(module, RoIAlign) and module.pool_mode == "avg":
            module.use_torchvision = True
    return network.requires_grad_(False).eval()


def run_torchvision_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: float = 0,
    max_num: int = 0,
) -> tuple[Tensor, Tensor]:
    """Replace mmcv's compiled `nms`. Returns [K, 5] boxes with scores, and their indices."""
    keep = nms(boxes, scores, iou_threshold)
    keep = keep[scores[keep] > score_threshold] if score_threshold > 0 else keep
    keep = keep[:max_num] if max_num > 0 else keep
    return cat([boxes[keep], scores[keep, None]], 1), keep


def _get_default_pipeline(network: BaseDetector) -> list[dict[str, Any]]:
    scale = (640, 640) if isinstance(network, RTMDet | YOLOX) else (1333, 800)
    resize = dict(type="Resize", scale=scale, keep_ratio=True)
    pad = dict(type="Pad", size_divisor=32, pad_val=dict(img=(114, 114, 114)))
    return [resize, *[pad] * isinstance(network, RTMDet | YOLOX), dict(type="PackDetInputs")]


def _build_array_pipeline(pipeline: Sequence[dict[str, Any]]) -> Compose:
    """Build `pipeline` for image arrays, without its steps that load files or annotations."""
    steps = [step for step in pipeline if "Load" not in str(step["type"])]
    to_float32 = any(step.get("to_float32") for step in pipeline if step not in steps)
    load = dict(type="LoadImageFromNDArray", to_float32=to_float32)
    return Compose([TRANSFORMS.build(step) for step in [load, *steps]])


def _resolve_class_names(cfg: Config, classes: Sequence[str] | str | None) -> list[str]:
    counts = [
        component["num_classes"]
        for component in iter_component_configs(cfg.model)
        if "num_classes" in component
    ]
    dataset = (cfg.get("test_dataloader") or {}).get("dataset", {})
    classes = classes or dataset.get("metainfo", {}).get("classes")
    names = [classes] if isinstance(classes, str) else list(classes or ())
    if names and counts and len(names) not in counts:
        raise InputError(
            f"the detector has num_classes={counts[-1]}, but got {len(names)} class names"
        )
    dataset_type = DATASETS.get(dataset["type"]) if isinstance(dataset.get("type"), str) else None
    default_names = list(
        getattr(dataset_type, "METAINFO", {}).get("classes") or get_classes("coco")
    )
    if names or not counts or len(default_names) in counts:
        return names or default_names
    return [f"class {index}" for index in range(counts[-1])]
