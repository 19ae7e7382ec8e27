"""mmdet's Swin Transformer, initialized from weights on the Hugging Face hub."""

import re
from typing import Any

import torch
from mmdet.models.backbones.swin import SwinTransformer, swin_converter
from mmdet.registry import MODELS
from safetensors.torch import load_file
from torch import Tensor

from ovtr.checkpoints.hub import get_model_directory
from ovtr.errors import InputError
from ovtr.models.ovtr.foreign_weights import rename_keys

# From transformers' keys to those of the official Swin, which mmdet can convert.
HUB_RENAME_RULES = (
    (r"^swin\.(encoder\.)?", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings", "patch_embed"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.self", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)


def convert_swin_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert an official Swin `state` to mmdet's, which orders merged patches differently."""
    return {key.removeprefix("backbone."): value for key, value in swin_converter(state).items()}


@MODELS.register_module()
class HubSwin(SwinTransformer):
    """`name` is a Swin classifier on the hub, or a directory. Only `init_weights` reads it."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(**options)
        self.name = name

    def init_weights(self) -> None:
        files = sorted(get_model_directory(self.name).glob("*.safetensors"))
        state = {key: tensor for file in files for key, tensor in load_file(file).items()}
        state = rename_keys(
            state, (*HUB_RENAME_RULES, (r"^layernorm", f"norm{len(self.stages) - 1}"))
        )
        for key in [key for key in state if ".query." in key]:
            tensors = [
                state.pop(key.replace("query", projection))
                for projection in ("query", "key", "value")
            ]
            state[key.replace("query", "qkv")] = torch.cat(tensors)
        state = convert_swin_state(state)
        # A classifier has no output norms on its earlier stages, so those keep their defaults.
        for key, parameter in self.named_parameters():
            if key in state and state[key].shape == parameter.shape:
                parameter.data.copy_(state[key])
            elif not re.match(r"norm\d", key):
                raise InputError(
                    f"name={self.name} does not match the Swin config: "
                    f"{key} is missing or has another shape"
                )
