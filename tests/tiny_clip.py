"""open_clip's real classes, with tiny random weights."""

import json

import open_clip
import torch

TINY = dict(
    embed_dim=32,
    vision_cfg=dict(image_size=32, patch_size=16, width=64, layers=1),
    text_cfg=dict(context_length=16, vocab_size=49408, width=16, heads=2, layers=1),
)


def write_tiny_clip(directory):
    """Save the model to `directory`. Returns the `name` and `pretrained` that load it."""
    (directory / "tiny-clip.json").write_text(json.dumps(TINY))
    open_clip.add_model_config(directory / "tiny-clip.json")
    torch.manual_seed(0)
    torch.save(open_clip.create_model("tiny-clip").state_dict(), directory / "tiny-clip.pt")
    return dict(name="tiny-clip", pretrained=str(directory / "tiny-clip.pt"))
