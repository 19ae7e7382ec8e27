import pytest
import torch
from gov_tiny import build_component
from safetensors.torch import save_file

from ovtr.apis.configs import load_config
from ovtr.checkpoints.weights import Weights
from ovtr.errors import InputError
from ovtr.models.govtracker.generateu import convert_generateu_state
from ovtr.models.govtracker.swin import HubSwin

FLAN_BASE = dict(d_model=768, d_ff=2048, num_heads=12, num_layers=12, num_decoder_layers=12)


def read_generateu_shapes(shared, column):
    rows = (shared / "govtracker/generateu_keys.tsv").read_text().splitlines()[1:]
    cells = [row.split("\t") for row in rows]
    return {
        row[0]: list(map(int, row[column].split("x"))) for row in cells if row[column][:1].isdigit()
    }


@pytest.mark.filterwarnings("ignore:.*meta")
@pytest.mark.parametrize(("config", "column"), [("govtracker_swin_t", 1), ("govtracker_swin_l", 2)])
def test_generateu_fills_all_but_the_association_head(shared, config, column, caplog, monkeypatch):
    settings = load_config(config).model
    settings.generator.update(name="google/flan-t5-small", pretrained=False, overrides=FLAN_BASE)
    linspace = torch.linspace
    monkeypatch.setattr(torch, "linspace", lambda *args: linspace(*args, device="cpu"))
    with torch.device("meta"):
        model = build_component(settings)
        state = {
            key: torch.empty(shape) for key, shape in read_generateu_shapes(shared, column).items()
        }
    expected_keys = {key for key in model.state_dict() if not key.startswith("association_head")}
    assert set(convert_generateu_state(state)) == expected_keys
    model.load_weights(Weights("vg.pth", state))
    assert model.association_head.head is None and "no association head" in caplog.text


@pytest.mark.parametrize(
    ("source_key", "expected_key"),
    [
        ("transformer.decoder.layers.2.norm2", "detector.layers.2.self_attn.norm"),
        ("transformer.decoder.layers.2.norm1", "detector.layers.2.cross_norm"),
        ("transformer.decoder.layers.2.norm3", "detector.layers.2.ffn.norm"),
        ("transformer.encoder.layers.1.norm1", "detector.encoder.layers.1.norm"),
        ("transformer.encoder.layers.1.norm2", "detector.encoder.layers.1.ffn.norm"),
        ("class_embed.6.body", "detector.proposal_score"),
        ("class_embed_for_test.body", "detector.objectness"),
        ("bbox_embed.6.layers.0", "detector.selector.box_mlp.layers.0"),
        ("class_generate.t5_model.lm_head", "generator.output"),
    ],
)
def test_same_shape_tensors_get_correct_keys(source_key, expected_key):
    assert list(convert_generateu_state({f"detr.detr.{source_key}.weight": torch.ones(1)})) == [
        f"{expected_key}.weight"
    ]


def write_hub_swin(directory):
    """A small Swin as transformers computes it and as the hub stores it."""
    from transformers import SwinConfig, SwinForImageClassification

    torch.manual_seed(0)
    config = SwinConfig(embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4, image_size=64)
    model = SwinForImageClassification(config).eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    model.save_pretrained(directory)
    return model


def build_swin(directory, width=8):
    options = dict(depths=(2, 2), num_heads=(2, 2), strides=(4, 2), out_indices=(0, 1))
    swin = HubSwin(str(directory), embed_dims=width, window_size=4, **options)
    swin.init_weights()
    swin.eval()
    return swin


def test_swin_output_equals_transformers(tmp_path):
    reference, images = write_hub_swin(tmp_path), torch.randn(1, 3, 64, 64)
    tokens = build_swin(tmp_path)(images)[-1].flatten(2).mT
    torch.testing.assert_close(tokens, reference.swin(images).last_hidden_state, atol=1e-4, rtol=0)


def test_mismatched_swin_is_rejected(tmp_path):
    save_file({"classifier.bias": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="does not match the Swin config"):
        build_swin(tmp_path)
