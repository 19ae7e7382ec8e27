"""Loads OWL-ViT's image network from a transformers directory, for PyTorch or ONNX Runtime."""

import hashlib
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file

from ovtr.checkpoints.mapped import MappedModel
from ovtr.errors import InputError
from ovtr.models.detectors.owlvit.network import ImageNetwork
from ovtr.models.layers.clip import TowerConfig, build_with_weights
from ovtr.models.ops.onnx_engine import OnnxEngine
from ovtr.paths import PACKAGE, WEIGHTS

DEFAULT_NAME = "google/owlvit-base-patch32"
DEFAULT_DIGEST = "3a989236"  # of that model, to which all shipped weights were fitted
IMAGE_TOWER = TowerConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
# The substrings of a checkpoint's keys that the keys of `ImageNetwork` omit.
OMITTED_KEY_PATTERN = (
    r"^owl(vit|v2)\.vision_model\.(embeddings\.|encoder\.)?|self_attn\.|mlp\."
    r"|(?<=position_embedding)\.weight|(?<=^box_)head\.|(?<=^class_)head\."
)
# The modules that determine what a converted network computes.
CONVERSION_MODULES = (
    "detectors/owlvit/network", "layers/clip", "layers/onnx_graph", "ops/quantization",
)  # fmt: skip
INPUT_DTYPES = {
    "forward": (torch.float32, torch.float32),
    "forward_cached": (torch.float32, torch.float32, torch.float16, torch.int64),
}


def load_image_network(model: MappedModel) -> ImageNetwork:
    if (model_type := model.config.get("model_type")) not in ("owlvit", "owlv2"):
        raise InputError(
            f"{model.directory} has model_type={model_type!r}; expected 'owlvit' or 'owlv2'"
        )
    state = model.rename_tensors(OMITTED_KEY_PATTERN)

    def build_network() -> ImageNetwork:
        kernel, positions = state["patch_embedding.weight"], state["position_embedding"]
        state["patch_embedding.weight"] = kernel.flatten(1)
        config = IMAGE_TOWER.merge_settings(model.config["vision_config"])
        return ImageNetwork(
            config, kernel.shape[-1], len(positions), len(state["class_dense0.bias"])
        )

    return build_with_weights(build_network, state, model.directory)


def compute_network_digest(network: ImageNetwork) -> str:
    """Return 8 hex digits that identify the weights, under any model name or directory."""
    weights = torch.cat([network.class_embedding, network.layers[-1].get_parameter("fc2.bias")])
    return hashlib.sha256(weights.detach().cpu().numpy().tobytes()).hexdigest()[:8]


def get_statistics_path(digest: str) -> Path:
    """Return the file to which tools/measure_int8.py writes the statistics of a network."""
    return WEIGHTS / f"int8_{digest}.safetensors"


def create_engine(directory: Path, statistics: Path | None, method: str) -> OnnxEngine:
    """Return an engine for one `method` of the network: int8 with `statistics`, otherwise fp32.

    Only int8 conversions are cached on disk: fp32 ones are large, and quick to repeat.
    """
    key = None if statistics is None else _compute_cache_key(directory, statistics, method)
    return OnnxEngine(partial(_convert_to_onnx, directory, statistics, method), key)


def _compute_cache_key(directory: Path, statistics: Path, method: str) -> str:
    """Return a name that changes with the model's files, `statistics` and the converter's code."""
    files = [(p.resolve(), p.stat()) for p in sorted(directory.iterdir()) if p.is_file()]
    stamps = [(path, stat.st_size, stat.st_mtime_ns) for path, stat in files]
    digest = hashlib.sha256(str([method, stamps]).encode())
    for path in (statistics, *(PACKAGE / "models" / f"{name}.py" for name in CONVERSION_MODULES)):
        digest.update(path.read_bytes())
    return f"owlvit-int8-{digest.hexdigest()[:16]}"


def _convert_to_onnx(directory: Path, statistics: Path | None, method: str, path: Path) -> None:
    from ovtr.models.layers.onnx_graph import write_onnx

    model = MappedModel(directory)
    write_onnx(
        load_image_network(model),
        method,
        INPUT_DTYPES[method],
        load_file(statistics) if statistics else {},
        path,
        model.release_pages,
    )
