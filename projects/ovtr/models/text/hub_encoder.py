"""The text tower of a hub model: OWL-ViT, OWLv2, CLIP or SigLIP."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.checkpoints.hub import get_model_directory, load_pretrained
from ovtr.checkpoints.mapped import MappedModel
from ovtr.errors import InputError
from ovtr.models.layers.clip import TowerConfig, build_with_weights
from ovtr.models.ops.linear import cast_linears
from ovtr.models.text.base import TextEncoder

SENTENCE_BATCH_SIZE = 96
CAUSAL_MODEL_TYPES = ("owlvit", "owlv2", "clip")
TEXT_TOWER = TowerConfig(hidden_size=512, intermediate_size=2048, num_attention_heads=8)
# The substrings of a checkpoint's keys that the keys of `CausalTower` omit.
OMITTED_KEY_PATTERN = r"^owl(vit|v2)\.|text_model\.(embeddings\.|encoder\.)?|self_attn\.|mlp\."

TokenIds = Sequence[list[int]]  # of each sentence


@MODELS.register_module()
class HubTextEncoder(TextEncoder):
    """`name` is a model on the Hugging Face hub, or a directory. It always runs in fp32.

    The tower is frozen, and shared by all encoders of that name on one device.
    """

    device_indicator: Tensor

    def __init__(self, name: str, templates: Sequence[str] = ("a photo of a {}",)) -> None:
        from transformers import AutoTokenizer

        super().__init__(templates)
        self.directory = get_model_directory(name).absolute()
        self.tokenizer = load_pretrained(AutoTokenizer, name)
        self.register_buffer("device_indicator", torch.empty(0), persistent=False)

    @torch.no_grad()
    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        tower = load_tower(self.directory, self.device_indicator.device)
        tokens = self.tokenize(sentences)
        for sentence, ids in zip(sentences, tokens, strict=True):
            if len(ids) > tower.max_tokens:
                raise InputError(
                    f'"{sentence}" has {len(ids)} tokens; the text encoder takes at most '
                    f"{tower.max_tokens}: shorten the class name"
                )
        batches = itertools.batched(tokens, SENTENCE_BATCH_SIZE)
        return torch.cat([tower(batch, self.tokenizer.pad_token_id) for batch in batches])

    def tokenize(self, sentences: Sequence[str]) -> TokenIds:
        return self.tokenizer(list(sentences), split_special_tokens=True)["input_ids"]


@functools.lru_cache(maxsize=2)
def load_tower(directory: Path, device: torch.device) -> "CausalTower | PaddedTower":
    model = MappedModel(directory)
    if model.config.get("model_type") not in CAUSAL_MODEL_TYPES:
        return PaddedTower(directory).to(device)
    state = model.rename_tensors(OMITTED_KEY_PATTERN)
    tower = build_with_weights(lambda: CausalTower(model, state), state, directory)
    cast_linears(tower, torch.float32)
    return tower.to(device)


class CausalTower(nn.Module):
    """CLIP's text tower. Each layer's weights are resident only while the layer runs."""

    def __init__(self, model: MappedModel, state: dict[str, Tensor]) -> None:
        super().__init__()
        config = TEXT_TOWER.merge_settings(model.config["text_config"])
        self.token_embedding, self.position_embedding = (
            nn.Embedding.from_pretrained(state[f"{prefix}_embedding.weight"])
            for prefix in ("token", "position")
        )
        self.layers, self.final_layer_norm = config.build_layers(), config.build_norm()
        width = len(state["text_projection.weight"])
        self.text_projection = nn.Linear(config.hidden_size, width, bias=False)
        self.max_tokens = self.position_embedding.num_embeddings
        self.release_pages = model.release_pages

    def forward(self, sentences: TokenIds, pad_token_id: int) -> Tensor:
        """Return the [N, D] embeddings of `sentences`.

        Attention is causal, so sentences can share the tokens of a common prefix. Their prefix tree
        runs as one sequence, which is under half the work for short names after one template.
        """
        nodes: dict[tuple[int, ...], int] = {}
        paths = [
            [nodes.setdefault(tuple(ids[: end + 1]), len(nodes)) for end in range(len(ids))]
            for ids in sentences
        ]
        pairs = {
            (node, ancestor)
            for path in paths
            for i, node in enumerate(path)
            for ancestor in path[: i + 1]
        }
        mask = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        mask[tuple(torch.tensor(list(pairs)).T)] = True
        tokens = torch.tensor([[prefix[-1], len(prefix) - 1] for prefix in nodes])
        ends, device = torch.tensor([path[-1] for path in paths]), self.final_layer_norm.bias.device
        tokens, mask, ends = (x.to(device, non_blocking=True) for x in (tokens, mask, ends))
        x = (self.token_embedding(tokens[:, 0]) + self.position_embedding(tokens[:, 1]))[None]
        for layer in self.layers:
            self.release_pages()
            x = layer(x, mask)
        return self.text_projection(self.final_layer_norm(x[0, ends]))


class PaddedTower(nn.Module):
    """transformers' text tower of SigLIP, which was trained to attend to full-length padding."""

    def __init__(self, directory: Path) -> None:
        from transformers import AutoModel

        super().__init__()
        self.tower = load_pretrained(AutoModel, str(directory), dtype=torch.float32).text_model
        self.max_tokens: int = self.tower.config.max_position_embeddings

    def forward(self, sentences: TokenIds, pad_token_id: int) -> Tensor:
        padded = [ids + [pad_token_id] * (self.max_tokens - len(ids)) for ids in sentences]
        device = self.tower.final_layer_norm.weight.device
        return self.tower(input_ids=torch.tensor(padded, device=device)).pooler_output
