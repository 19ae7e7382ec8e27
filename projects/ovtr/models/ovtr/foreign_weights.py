"""Converting the state dicts of the official OVTR and of mmdet's DINO to our keys."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

RenameRules = Sequence[tuple[str, str]]

# (pattern, replacement) rules, applied in order with `re.sub`.
DEFORMABLE_DETR: RenameRules = (  # keys that both OVTR and GenerateU inherit
    (r"^input_proj\.3", "encoder.neck.extra_convs.0"),
    (r"^input_proj", "encoder.neck.convs"),
    (r"(convs\.\d)\.0", r"\1.conv"),
    (r"(convs\.\d)\.1", r"\1.gn"),
    (r"^transformer\.", ""),
    (r"^level_embed", "encoder.level_embed"),
)
OFFICIAL_OVTR: RenameRules = (
    (r"^backbone\.0\.body", "encoder.backbone"),
    *DEFORMABLE_DETR,
    (r"^tgt_embed\.weight", "encoder.content"),
    (r"^patch2query", "encoder.text_proj"),
    (r"^enc_output_norm", "encoder.selector.norm"),
    (r"^enc_output", "encoder.selector.project"),
    (r"^enc_out_bbox_embed", "encoder.selector.box_mlp"),
    (r"^(decoder\.)?bbox_embed\.\d", "head.box_mlp"),
    (r"^decoder\.(norm|log_scale)", r"head.\1"),
    (r"^decoder\.bias0", "head.bias"),
    (r"^decoder\.bias_lang", "head.text_bias"),
    (r"^feature_align", "head.align"),
    (r"^input_align", "criterion.text_align"),
    (r"^decoder\.ref_point_head", "decoder.position_mlp"),
    (r"^track_embed", "updater"),
    (r"linear_feat1", "content_ffn.layers.0"),
    (r"linear_feat2", "content_ffn.layers.1"),
    (r"norm_feat", "content_ffn.norm"),
    (r"linear1", "cti_ffn.layers.0"),
    (r"linear2", "cti_ffn.layers.1"),
    (r"linear3", "ofa_ffn.layers.0"),
    (r"linear4", "ofa_ffn.layers.1"),
    (r"^(encoder\.layers\.\d|updater)\.cti_ffn", r"\1.ffn"),
    (r"^(encoder\.layers\.\d|updater)\.norm2", r"\1.ffn.norm"),
    (r"^(encoder\.layers\.\d)\.norm1", r"\1.norm"),
    (r"^updater\.norm1", "updater.self_attn.norm"),
    (r"\.norm1", ".cross_norm"),
    (r"\.norm2", ".self_attn.norm"),
    (r"\.norm3", ".cti_ffn.norm"),
    (r"\.norm4", ".track_attn.norm"),
    (r"\.norm5", ".ofa_ffn.norm"),
    (r"update_attn", "track_attn"),
    (r"ca_text", "text_attn"),
    (r"catext_norm", "text_attn.norm"),
    (r"out_proj", "out"),
)

# From mmdet's DINO to the official keys. Only the last decoder layer's box head is used.
MMDET_DINO: RenameRules = (
    (r"^(backbone|neck)\.", r"encoder.\1."),
    (r"^query_embedding", "tgt_embed"),
    (r"^memory_trans_fc", "enc_output"),
    (r"^memory_trans_norm", "enc_output_norm"),
    *((rf"(reg_branches\.\d)\.{2 * i}", rf"\1.layers.{i}") for i in range(3)),
    (r"^bbox_head\.reg_branches\.5", "bbox_embed.0"),
    (r"^bbox_head\.reg_branches\.6", "enc_out_bbox_embed"),
    (r"self_attn\.attn", "self_attn"),
    (r"ffn\.layers\.0\.0", "linear1"),
    (r"ffn\.layers\.1", "linear2"),
    (r"^(encoder.*)norms\.0", r"\1norm1"),
    (r"^(encoder.*)norms\.1|^(decoder.*)norms\.0", r"\1\2norm2"),
    (r"norms\.1", "norm1"),
    (r"norms\.2", "norm3"),
)


def convert_state_dict(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` with our keys. A state dict that already has them is returned unchanged."""
    if "query_embedding.weight" in state:
        return _fill_dino_state(
            split_projections(rename_keys(state, (*MMDET_DINO, *OFFICIAL_OVTR)))
        )
    if any(key.startswith("transformer.") for key in state):
        return split_projections(rename_keys(state, OFFICIAL_OVTR))
    return state


def rename_keys(state: dict[str, Tensor], rules: RenameRules) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed


def split_projections(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Split each `in_proj_*` tensor of `nn.MultiheadAttention` into query, key and value."""
    for key in [key for key in state if ".in_proj_" in key]:
        tensors = state.pop(key).tensor_split(3)
        for name, projection in zip(("query", "key", "value"), tensors, strict=True):
            state[key.replace("in_proj_", f"{name}.")] = projection
    return state


def _fill_dino_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy DINO's one branch to both of ours, and add zero biases to its neck."""
    for key, tensor in list(state.items()):
        if ".cti_ffn." in key:
            state[key.replace("cti_ffn", "ofa_ffn")] = tensor
        elif key.startswith("encoder.neck") and key.endswith("conv.weight"):
            state.setdefault(key.replace("weight", "bias"), torch.zeros(len(tensor)))
    return state
