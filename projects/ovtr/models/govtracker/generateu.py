"""Converting checkpoints of GenerateU (Lin et al., 2024), GOVTracker's presumed detector."""

import re

from torch import Tensor

from ovtr.models.govtracker.swin import convert_swin_state
from ovtr.models.ovtr.foreign_weights import DEFORMABLE_DETR, rename_keys, split_projections

SWIN_PREFIX = "backbone.0.backbone."
# Aliases, unused parameters, the mask head, and training-only modules.
UNUSED_KEYS = re.compile(
    r"transformer\.decoder\.(bbox|class)_embed|\.(log_scale|bias_lang|bias0)$|embed_tokens"
    r"|backbone\.norm0|^detr\.(controller|mask_head)|^(criterion|clip_model)\."
)
# (pattern, replacement) rules, applied in order with `re.sub`.
RENAME_RULES = (
    (r"^class_generate\.t5_proj", "generator.projection"),
    (r"^class_generate\.t5_model\.shared", "generator.decoder.embed_tokens"),
    (r"^class_generate\.t5_model\.lm_head", "generator.output"),
    (r"^class_generate\.t5_model", "generator"),
    *DEFORMABLE_DETR,
    (r"^enc_output_norm", "selector.norm"),
    (r"^enc_output", "selector.project"),
    (r"^bbox_embed\.6", "selector.box_mlp"),
    (r"^class_embed\.6\.body", "proposal_score"),
    (r"^class_embed_for_test\.body", "objectness"),
    (r"^pos_trans_norm", "query.1"),
    (r"^pos_trans", "query.0"),
    (r"^decoder\.layers", "layers"),
    (r"^bbox_embed\.(\d)", r"layers.\1.box_mlp"),
    (r"^class_embed\.(\d)\.dot_product_projection_image", r"layers.\1.align"),
    (r"^iou_head\.(\d)", r"layers.\1.iou"),
    (r"^(encoder\.layers\.\d)\.norm1", r"\1.norm"),
    (r"^(encoder\.layers\.\d)\.norm2|\.norm3", r"\1.ffn.norm"),
    (r"\.norm1", ".cross_norm"),
    (r"\.norm2", ".self_attn.norm"),
    (r"\.linear1", ".ffn.layers.0"),
    (r"\.linear2", ".ffn.layers.1"),
    (r"out_proj", "out"),
    (r"^(?!generator)", "detector."),
)


def is_generateu(state: dict[str, Tensor]) -> bool:
    return any(key.startswith("detr.detr.class_generate.") for key in state)


def convert_generateu_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` with our keys. GenerateU has no association head."""
    used = {k.removeprefix("detr.detr."): v for k, v in state.items() if not UNUSED_KEYS.search(k)}
    swin = {
        key.removeprefix(SWIN_PREFIX).replace("bias_table.weight", "bias_table"): used.pop(key)
        for key in list(used)
        if key.startswith(SWIN_PREFIX)
    }
    backbone = {f"detector.encoder.backbone.{k}": v for k, v in convert_swin_state(swin).items()}
    return backbone | split_projections(rename_keys(used, RENAME_RULES))
