import json
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from ovtr_goldens import DATA
from ovtr_tiny import TINY, build_tiny_model

from ovtr.apis.configs import load_config
from ovtr.models.ovtr.context import Context
from ovtr.models.ovtr.foreign_weights import convert_state_dict

DINO = "dino/dino-4scale_r50_8xb2-12e_coco.py"
DETECTOR = dict(updater=None, decoder=dict(track_attn=False, category_isolation=None))


def test_official_pretraining_keys_match_model():
    cfg = load_config("_base_/models/ovtr_r50")
    cfg.merge_from_dict(dict(model=dict(DETECTOR, criterion=dict(type="PretrainingCriterion"))))
    cfg.model.text_encoder = dict(type="SeededTextEncoder")
    tensors = json.loads((DATA / "manifest_det_pretrain.json").read_text())["tensors"]
    with DefaultScope.overwrite_default_scope("mmdet"), torch.device("meta"):
        expected = MODELS.build(cfg.model).state_dict()
        converted = convert_state_dict(
            {tensor["key"]: torch.empty(tensor["shape"]) for tensor in tensors}
        )
    shapes = {key: x.shape for key, x in expected.items() if "num_batches" not in key}
    assert {key: x.shape for key, x in converted.items()} == shapes


@torch.no_grad()
def test_converted_dino_weights_reproduce_dino_outputs():
    from mmdet.structures import DetDataSample

    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / DINO).model
    model = build_tiny_model(
        **DETECTOR,
        encoder=dict(embed_dims=256, neck=dict(out_channels=256)),
        decoder__embed_dims=256,
        decoder__num_layers=6,
        head=dict(embed_dims=256, num_layers=6),
    ).eval()
    cfg.merge(dict(num_queries=20, num_feature_levels=2, encoder=dict(num_layers=1)))
    cfg.backbone.update(TINY["encoder"]["backbone"], init_cfg=None)
    cfg.neck.update(
        TINY["encoder"]["neck"], out_channels=256, norm_cfg=dict(type="GN", num_groups=4)
    )
    for layer in (cfg.encoder.layer_cfg, cfg.decoder.layer_cfg):
        layer.ffn_cfg.feedforward_channels = 64
        layer.self_attn_cfg.num_heads = 2
        layer.get("cross_attn_cfg", layer.self_attn_cfg).update(num_heads=2, num_levels=2)
    with DefaultScope.overwrite_default_scope("mmdet"):
        dino = MODELS.build(cfg).eval()
    for name, parameter in dino.named_parameters():
        if "backbone" not in name:
            parameter.normal_(1 if "norm" in name and "weight" in name else 0, 0.05)

    missing = model.load_state_dict(
        model.convert_weights(dino.state_dict()), strict=False
    ).missing_keys
    assert all(
        "text" in key or key.split(".")[1] in ("log_scale", "bias", "align") for key in missing
    )

    images, padding = torch.randn(2, 3, 64, 96), torch.zeros(2, 64, 96, dtype=torch.bool)
    padding[1, 48:], padding[1, :, 64:] = True, True
    shapes = [dict(batch_input_shape=(64, 96), img_shape=shape) for shape in ((64, 96), (48, 64))]
    samples = [DetDataSample(metainfo=shape) for shape in shapes]
    dino_outputs = dino.forward_transformer(dino.extract_feat(images), samples)

    def score_features(features):
        return dino.bbox_head.cls_branches[6](features).amax(-1)

    encoded = model.encoder(images, torch.randn(2, 3, 16), padding)
    selector, memory, grid = model.encoder.selector, encoded.memory, encoded.grid
    assert not grid.padding.gather(1, selector(memory, grid, score_features).index).any()
    index = selector.select_indices(
        score_features(selector.project_features(memory, grid.border))
    )  # DINO ranks padding too
    encoded.queries.boxes = selector.build_proposals(memory, grid, index).boxes
    torch.testing.assert_close(encoded.queries.boxes, dino_outputs["references"][0])
    # Only the unpadded image is compared: DINO's position encoding depends on the padding.
    first = model.decode_queries(Context(encoded))[0]
    torch.testing.assert_close(
        model.head.norm(first.ofa[0]), dino_outputs["hidden_states"][0, 0], atol=1e-4, rtol=0
    )
    last_box_head = dino.bbox_head.reg_branches[5]
    torch.testing.assert_close(model.head.box_mlp(first.ofa), last_box_head(first.ofa))
