import open_clip
import pytest
import torch
from tiny_clip import write_tiny_clip

from ovtr.apis.configs import load_config
from ovtr.errors import InputError
from ovtr.models.text.open_clip_encoder import OpenClipTextEncoder


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_tiny_clip(tmp_path_factory.mktemp("clip"))


def test_templates_are_averaged_at_unit_length(clip):
    encoder = OpenClipTextEncoder(**clip, templates=["a {}", "the {} here"])
    model = open_clip.create_model(clip["name"], clip["pretrained"]).eval()
    tokens = open_clip.get_tokenizer(clip["name"])(["a dog", "the dog here"])
    mean = model.encode_text(tokens, normalize=True).mean(0)
    torch.testing.assert_close(encoder(["cat", "dog"])[1], mean / mean.norm())
    assert not encoder.state_dict()


def test_long_phrase_is_rejected(clip):
    encoder = OpenClipTextEncoder(**clip, templates=["{}"])
    assert encoder(["dog " * 14]).shape == (1, 32)
    with pytest.raises(InputError, match="17 tokens; the text encoder takes at most 16"):
        encoder(["dog " * 15])


@pytest.mark.parametrize(
    ("options", "message"),
    [(dict(name="local-dir:."), "has no model"), (dict(pretrained="opnai"), "one of.*openai")],
)
def test_unknown_model_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        OpenClipTextEncoder(**options)(["dog"])


def test_default_is_openai_model_with_quick_gelu():
    default = load_config("_base_/embeddings/clip.py").text_encoder
    assert (default.name, default.pretrained) == (OpenClipTextEncoder().name, "openai")
    assert open_clip.get_pretrained_cfg(default.name, "openai")["quick_gelu"]
    assert open_clip.get_model_config(default.name)["quick_gelu"]
