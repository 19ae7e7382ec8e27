"""Exports the OWL-ViT detector with a fixed vocabulary as one ONNX file."""

import copy
import importlib.util
import json
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, MutableSequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn

from ovtr.apis.tracker import Tracker
from ovtr.errors import InputError
from ovtr.files import replace_atomically
from ovtr.models.detectors.owlvit.backbone import OwlViT
from ovtr.models.detectors.owlvit.detector import OwlViTDetector
from ovtr.models.layers.onnx_resizing import build_resize_graph
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.onnx_engine import OnnxEngine
from ovtr.models.text.prompts import PhrasePrompts

OPSET = 21
PLACEHOLDER_OP = "ImageNetwork"  # replaces the int8 network while PyTorch exports


class ResizedDetector(nn.Module):
    """The detector without its resizing, as a module for `torch.onnx.export`."""

    def __init__(self, detector: OwlViTDetector, prompts: PhrasePrompts, score_thr: float) -> None:
        super().__init__()
        self.detector, self.prompts, self.score_thr = detector, prompts, score_thr

    def forward(self, resized: Tensor, extent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes, scores and labels of `resized` [1, 3, h, w], by descending score.

        `extent` is the original image's width, height, width and height.
        """
        [patches] = self.detector.backbone(self.detector.preprocessor.normalize_images(resized))
        detections = self.detector.score_patches(patches, self.prompts)
        scores, rows = detections.scores.sort(descending=True)
        keep_mask = (scores >= self.score_thr) & (scores > 0)
        if self.prompts.is_requested is not None:
            keep_mask = keep_mask & self.prompts.is_requested[detections.labels[rows]]
        rows = rows[keep_mask.nonzero()[:, 0]]
        return detections.bboxes[rows] * extent, detections.scores[rows], detections.labels[rows]


def export_detector(tracker: Tracker, path: Path, score_thr: float) -> tuple[str, ...]:
    """Write the detector of a CPU `tracker` to `path`, in its precision. Returns its classes."""
    detector = getattr(tracker.model, "detector", None)
    if not isinstance(detector, OwlViTDetector) or not detector.preprocessor.fit:
        raise InputError(
            f"cannot export {type(detector or tracker.model).__name__}; expected an OwlViTDetector "
            "at its default input size"
        )
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("ovtr export needs onnxscript: pip install onnxscript")
    prompts = detector.embed(tracker.vocabulary)
    if prompts.attribute_labels:
        name = prompts.names[min(prompts.attribute_labels)]
        raise InputError(
            f'"{name}" has attributes, which only tracking can classify; pass its noun alone'
        )
    model = _export_module(ResizedDetector(_copy_with_placeholder(detector), prompts, score_thr))
    if detector.backbone.is_int8:
        _insert_network(model, cast(OnnxEngine, detector.backbone.engines["forward"]))
    _prepend_resizing(model, detector.preprocessor)
    onnx.helper.set_model_props(model, dict(names=json.dumps(prompts.names)))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
    return prompts.names


def _copy_with_placeholder(detector: OwlViTDetector) -> OwlViTDetector:
    """Return a copy whose network is PyTorch's in fp32, and one placeholder operator in int8."""
    backbone, detector_copy = OwlViT(str(detector.backbone.directory)), copy.copy(detector)

    def run_placeholder(pixels: Tensor, positions: Tensor) -> list[Tensor]:
        widths = (4, backbone.width, backbone.text_width, 1, 1, backbone.width)
        shapes = [(*pixels.shape[:2], width) for width in widths]
        return list(
            torch.onnx.ops.symbolic_multi_out(
                f"ovtr::{PLACEHOLDER_OP}",
                (pixels, positions),
                dtypes=[torch.float32] * 6,
                shapes=shapes,
            )
        )

    backbone.engines = {"forward": run_placeholder} if detector.backbone.is_int8 else {}
    vars(detector_copy).update(
        {k: v.copy() for k, v in vars(detector).items() if isinstance(v, dict)}
    )
    detector_copy.backbone = backbone
    return detector_copy


def _export_module(module: ResizedDetector) -> onnx.ModelProto:
    preprocessor = module.detector.preprocessor
    (min_side, max_side), patch = preprocessor.sides, preprocessor.patch_size
    rows, columns = (
        torch.export.Dim(name, min=min_side, max=max_side) for name in ("rows", "columns")
    )
    example = torch.zeros(1, 3, patch * (min_side + 1), patch * (max_side - 1)), torch.ones(4)
    with _suppress_export_logs(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(), example, input_names=["resized", "extent"],
            output_names=["boxes", "scores", "labels"], opset_version=OPSET, verbose=False,
            dynamic_shapes=({2: patch * rows, 3: patch * columns}, None), dynamo=True,
        )  # fmt: skip
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # they hold the paths of the source files
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    return model


@contextmanager
def _suppress_export_logs() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnx_ir"))}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _insert_network(model: onnx.ModelProto, engine: OnnxEngine) -> None:
    """Replace the placeholder operator in `model` with the graph of `engine`."""
    with tempfile.TemporaryDirectory() as directory:
        engine.write_graph(Path(directory, "network.onnx"))
        converted = onnx.load(Path(directory, "network.onnx"))
    network, nodes = onnx.compose.add_prefix_graph(converted.graph, "network/"), model.graph.node
    index, placeholder = next(
        (i, node) for i, node in enumerate(nodes) if node.op_type == PLACEHOLDER_OP
    )
    inputs = zip(placeholder.input, (value.name for value in network.input), strict=True)
    outputs = zip((value.name for value in network.output), placeholder.output, strict=True)
    before, after = (
        [onnx.helper.make_node("Identity", [source], [target]) for source, target in pairs]
        for pairs in (inputs, outputs)
    )
    _replace_items(nodes, [*nodes[:index], *before, *network.node, *after, *nodes[index + 1 :]])
    model.graph.initializer.extend(network.initializer)
    _replace_items(model.opset_import, converted.opset_import)


def _prepend_resizing(model: onnx.ModelProto, preprocessor: PatchPreprocessor) -> None:
    resize_graph = onnx.compose.add_prefix_graph(
        build_resize_graph(preprocessor), "resize/", rename_inputs=False, rename_outputs=False
    )
    _replace_items(model.graph.node, [*resize_graph.node, *model.graph.node])
    _replace_items(model.graph.input, resize_graph.input)


def _replace_items[Item](field: MutableSequence[Item], items: Iterable[Item]) -> None:
    """Replace the items of a repeated protobuf `field`, which does not support assignment."""
    items = copy.deepcopy(list(items))
    del field[:]
    field.extend(items)
