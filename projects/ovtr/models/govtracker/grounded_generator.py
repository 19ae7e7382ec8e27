"""FlanT5's decoder, generating names from embeddings in OWL-ViT's joint image-text space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.checkpoints.hub import freeze_module, load_pretrained
from ovtr.errors import InputError
from ovtr.models.govtracker.beam_search import END, START
from ovtr.models.govtracker.generator import Context, Generator, run_decoder
from ovtr.models.govtracker.low_rank import LowRankUpdates
from ovtr.models.ops.linear import CastLinear, cast_linears

if TYPE_CHECKING:
    from transformers import Cache

RETRIEVAL_TEMPERATURE = 0.02
MIN_COSINE = 0.21  # to the nearest name in the memory
HINT_SCALE = 20.0  # from cosines to logits, before the decoder's gates
# Computes the same function as the defaults, with kernels that are faster for few tokens.
T5_SETTINGS = dict(attn_implementation="eager", dense_act_fn="gelu_pytorch_tanh", dropout_rate=0.0)
LORA_LAYERS = ("v", "o", "wi_1", "wo")


@MODELS.register_module()
class GroundedNameGenerator(Generator):
    """Generates a name from an embedding and from its retrieval in a memory of common names.

    The retrieval, a softmax-weighted mean of the text embeddings in `keys`, reduces the modality
    gap between images and text. Both vectors are projected to `num_states` inputs of the decoder,
    which is frozen except for LoRA updates. Both also bias its logits: `hints` holds, for each
    token, the mean embedding of the training texts that contain it, and the decoder gates the
    similarity to those at each step. It can thus compose known words into new names.

    `fit_statistics` computes the memory, the hints and the token subset from the training texts.
    """

    output: nn.Linear
    keys: Tensor
    prior: Tensor
    centre: Tensor
    whitening: Tensor
    tokens: Tensor
    hints: Tensor

    def __init__(
        self,
        name: str,
        in_channels: int,
        memory_size: int,
        num_tokens: int,
        num_states: int = 2,
        rank: int = 32,
        beams: int = 16,
        max_tokens: int = 16,
        floor: float = 1e-3,
    ) -> None:
        from transformers import T5ForConditionalGeneration

        super().__init__(name, beams, max_tokens, floor)
        t5 = load_pretrained(T5ForConditionalGeneration, name, **T5_SETTINGS)
        width = t5.config.d_model
        self.decoder, self.output = freeze_module(t5.decoder), freeze_module(t5.lm_head)
        self.updates = LowRankUpdates(
            [
                layer
                for key, layer in self.decoder.named_modules()
                if key.split(".")[-1] in LORA_LAYERS
            ],
            rank,
        )
        self.projection = nn.Linear(2 * in_channels, num_states * width)
        self.gates = nn.Linear(width, 2)
        self.num_states = num_states
        self.register_buffer("keys", torch.zeros(memory_size, in_channels))
        self.register_buffer("prior", torch.zeros(memory_size))
        self.register_buffer("centre", torch.zeros(in_channels))
        self.register_buffer("whitening", torch.eye(in_channels))
        self.register_buffer("tokens", torch.arange(num_tokens))  # T5's id of each token
        self.register_buffer("hints", torch.zeros(num_tokens, in_channels, dtype=torch.int8))
        self.packed: nn.ModuleList | None = None

    @torch.no_grad()
    def fit_statistics(self, texts: Sequence[str], embeddings: Tensor, prior: Tensor) -> None:
        """Fit the buffers to `texts` and their `embeddings` [N, C].

        The first len(prior) texts form the memory.
        """
        embeddings = embeddings.to(self.keys)
        self.keys.copy_(embeddings[: len(prior)])
        self.prior.copy_(prior)
        self.centre.copy_(embeddings.mean(0))
        variances, axes = torch.linalg.eigh(embeddings.T.cov())
        self.whitening.copy_(axes * (variances / variances.mean() + 0.05).rsqrt())

        tokenized = super().tokenize_names(texts)
        used_tokens = sorted({START, END}.union(*tokenized))
        if len(used_tokens) > len(self.tokens):
            raise InputError(
                f"model.generator.num_tokens={len(self.tokens)}, "
                f"but the names use {len(used_tokens)}"
            )
        unused_tokens = sorted(set(range(len(self.tokens))) - set(used_tokens))
        self.tokens.copy_(
            torch.tensor(sorted(used_tokens + unused_tokens[: len(self.tokens) - len(used_tokens)]))
        )
        pairs = [
            (token, row) for row, ids in enumerate(self.tokenize_names(texts)) for token in ids[:-1]
        ]
        tokens, rows = torch.tensor(pairs, device=embeddings.device).T
        sums = torch.zeros_like(self.hints, dtype=torch.float32)
        sums.index_add_(0, tokens, self._whiten_embeddings(embeddings)[rows])
        self.hints.copy_((127 * F.normalize(sums, torch.inf)).round())

    def prepare_inference(self, dtype: torch.dtype) -> None:
        dtype = torch.float32 if dtype == torch.float16 else dtype  # T5 overflows in fp16
        self.updates.merge_updates()
        cast_linears(self.decoder, dtype)
        self.decoder.set_attn_implementation("sdpa")  # which takes mixed precisions
        self.packed = nn.ModuleList(
            CastLinear(table, None, dtype) for table in self._get_output_tables()
        )

    def can_name(self, features: Tensor) -> Tensor:
        """Return false for ViT artifact tokens: uniform patches that match no name."""
        return (F.normalize(features, dim=1) @ self.keys.T).amax(1) > MIN_COSINE

    def retrieve_embeddings(self, features: Tensor) -> Tensor:
        similarity = F.normalize(features, dim=1) @ self.keys.T + self.prior
        return self._whiten_embeddings((similarity / RETRIEVAL_TEMPERATURE).softmax(1) @ self.keys)

    def encode_context(self, features: Tensor) -> Context:
        # The retrieval's softmax has a low temperature, so it needs float32.
        with torch.autocast(features.device.type, enabled=False):
            vectors = torch.stack(
                [self._whiten_embeddings(features), self.retrieve_embeddings(features)], 1
            )
        states = self.projection(vectors.flatten(1) * vectors.shape[2] ** 0.5 / 4)
        hints = (
            self.packed[1](vectors)
            if self.packed
            else F.linear(vectors, self._get_output_tables()[1])
        )
        return states.unflatten(1, (self.num_states, -1)), hints

    def compute_logits(
        self, tokens: Tensor, context: Context, cache: "Cache | None" = None
    ) -> Tensor:
        states, hints = context
        hidden = run_decoder(self.decoder, self.tokens[tokens], states, cache)
        logits = (
            self.packed[0](hidden)
            if self.packed
            else F.linear(hidden, self._get_output_tables()[0])
        )
        return logits + (1 + self.gates(hidden)).to(hints.dtype) @ hints

    def tokenize_names(self, names: Sequence[str]) -> list[list[int]]:
        index_by_token = {token: index for index, token in enumerate(self.tokens.tolist())}
        return [[index_by_token[token] for token in ids] for ids in super().tokenize_names(names)]

    def detokenize_names(self, sequences: Tensor) -> list[str]:
        return super().detokenize_names(self.tokens[sequences])

    def _whiten_embeddings(self, embeddings: Tensor) -> Tensor:
        """Apply PCA whitening: the principal directions of text embeddings separate no names."""
        return F.normalize((F.normalize(embeddings, dim=1) - self.centre) @ self.whitening, dim=1)

    def _get_output_tables(self) -> tuple[Tensor, Tensor]:
        """Return FlanT5's output vectors [V, D] and the hints [V, C] of the token subset."""
        return self.output.weight[self.tokens], HINT_SCALE * F.normalize(self.hints.float(), dim=1)
