"""The text tower of an open_clip model. The paper's is OpenAI's CLIP ViT-B/32."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.text.base import TextEncoder


@functools.cache
def load_open_clip(name: str, pretrained: str) -> tuple[Any, Any, Any]:
    """Return the model, its tokenizer and its image transform. `pretrained` is a tag or a file."""
    try:
        import open_clip
    except ImportError as error:
        raise InputError(
            "this text encoder needs open_clip: pip install open_clip_torch"
        ) from error

    # Built-in architectures only: one that is described on the hub may ask to run code.
    if name not in open_clip.list_models():
        raise InputError(
            f"open_clip has no model {name!r}; expected one of open_clip.list_models()"
        )
    tags = open_clip.list_pretrained_tags_by_model(name)
    if pretrained not in tags and not Path(pretrained).is_file():
        raise InputError(f"pretrained={pretrained!r} for {name}: expected a file or one of {tags}")
    try:
        model, _, transform = open_clip.create_model_and_transforms(name, pretrained)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load the weights {pretrained} of {name} ({cause})") from error
    return model.eval().requires_grad_(False), open_clip.get_tokenizer(name), transform


@MODELS.register_module()
class OpenClipTextEncoder(TextEncoder):
    """Loads its model on first use, and keeps it out of checkpoints."""

    def __init__(
        self, name: str = "ViT-B-32-quickgelu", pretrained: str = "openai", **options: Any
    ) -> None:
        super().__init__(**options)
        self.name, self.pretrained = name, pretrained
        self.register_buffer("device_indicator", torch.empty(0), persistent=False)

    @torch.no_grad()
    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        model, tokenizer, _ = load_open_clip(self.name, self.pretrained)
        for sentence in sentences:
            length = len(tokenizer.encode(sentence, add_special_tokens=True))
            if length > tokenizer.context_length:
                raise InputError(
                    f'"{sentence[:60]}..." has {length} tokens; the text encoder takes at most '
                    f"{tokenizer.context_length}: shorten the class name"
                )
        model.to(device := self.get_buffer("device_indicator").device)
        batches = tokenizer(list(sentences)).split(64)
        return torch.cat([_encode_tokens(model, tokens.to(device)) for tokens in batches])


def _encode_tokens(model: Any, tokens: Tensor) -> Tensor:
    """Return `model.encode_text(tokens)`, skipping the padding where attention is causal."""
    projection = getattr(model, "text_projection", None)
    is_causal = getattr(model, "attn_mask", None) is not None
    if not (is_causal and isinstance(projection, Tensor) and model.text_pool_type == "argmax"):
        return model.encode_text(tokens)
    ends = tokens.argmax(1)
    length = int(ends.max()) + 1
    x = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
    x = model.transformer(x, attn_mask=model.attn_mask[:length, :length])
    return model.ln_final(x[torch.arange(len(x)), ends]) @ projection
