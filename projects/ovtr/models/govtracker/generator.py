"""Generating an object's name from its features with FlanT5."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ovtr.checkpoints.hub import load_pretrained
from ovtr.models.govtracker.beam_search import END, START, run_beam_search
from ovtr.structures.vocabulary import clean_name

if TYPE_CHECKING:
    from transformers import Cache
    from transformers.models.t5.modeling_t5 import T5Stack

Names = dict[str, float]  # an object's names, best first, with scores that sum to at most 1
Context = tuple[Tensor, ...]  # the decoder's [N, tokens, D] cross-attention input, then any extras
IGNORE_INDEX = -100
NAMES_PER_PASS = 64


class Generator(nn.Module):
    """Teacher forcing and beam search for a T5 decoder. Subclasses define `encode_context`."""

    decoder: "T5Stack"

    def __init__(self, name: str, beams: int, max_tokens: int, floor: float = 0.0) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        self.tokenizer = load_pretrained(AutoTokenizer, name)
        self.beams, self.max_tokens, self.floor = beams, max_tokens, floor

    def encode_context(self, features: Tensor) -> Context:
        raise NotImplementedError

    def compute_logits(
        self, tokens: Tensor, context: Context, cache: "Cache | None" = None
    ) -> Tensor:
        """Return the [N, T, V] next-token logits for `tokens` [N, T]."""
        raise NotImplementedError

    def can_name(self, features: Tensor) -> Tensor:
        """Return a mask [N] that is false where `features` [N, C] resemble no name."""
        return torch.ones_like(features[:, 0], dtype=torch.bool)

    def retrieve_embeddings(self, features: Tensor) -> Tensor:
        """Return [N, D] unit vectors. A track is renamed when its vector changes."""
        return F.normalize(features, dim=1)

    def tokenize_names(self, names: Sequence[str]) -> list[list[int]]:
        encoding = self.tokenizer(list(names), truncation=True, max_length=self.max_tokens + 2)
        return encoding["input_ids"]

    def detokenize_names(self, sequences: Tensor) -> list[str]:
        """Convert `sequences` [N, T] to names that are valid in `--texts`."""
        texts = self.tokenizer.batch_decode(sequences.tolist(), skip_special_tokens=True)
        return [clean_name(text.replace(",", " ")).lstrip("@") for text in texts]

    def loss(self, features: Tensor, names: Sequence[str]) -> Tensor:
        """Return the mean token cross-entropy of `names`, batched by length to reduce padding."""
        tokens, context = self.tokenize_names(names), self.encode_context(features)
        total = features.new_zeros((), dtype=torch.float32)
        for group in torch.tensor(list(map(len, tokens))).argsort().split(NAMES_PER_PASS):
            targets = pad_sequence([torch.tensor(tokens[i]) for i in group], True, IGNORE_INDEX)
            targets = targets.to(features.device)
            decoder_inputs = F.pad(targets[:, :-1].clamp_min(START), (1, 0), value=START)
            logits = self.compute_logits(decoder_inputs, tuple(tensor[group] for tensor in context))
            total += F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
        return total / sum(map(len, tokens))

    @torch.no_grad()
    def forward(self, features: Tensor) -> list[Names]:
        """Return the name and probability of each beam, for each row of `features` [N, C]."""
        from transformers import DynamicCache, EncoderDecoderCache

        context = self.encode_context(features)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

        def decode_step(parents: Tensor, tokens: Tensor) -> Tensor:
            nonlocal context
            is_first_step = cache.get_seq_length() == 0
            context = tuple(tensor[parents] for tensor in context)
            cache.reorder_cache(parents)
            logits = self.compute_logits(tokens[:, None], context, cache)[:, 0].float()
            if is_first_step:
                logits[:, END] = -torch.inf
            return logits.log_softmax(1)

        sequences, scores = run_beam_search(
            decode_step, len(features), self.beams, self.max_tokens, self.floor, features.device
        )
        results: list[Names] = []
        for beams, probabilities in zip(sequences, scores.exp().tolist(), strict=True):
            results.append({})
            for name, probability in zip(self.detokenize_names(beams), probabilities, strict=True):
                if name and probability:
                    results[-1].setdefault(name, probability)
        return results


@MODELS.register_module()
class NameGenerator(Generator):
    """The paper's generator: projects the features to one input token of a fully trained FlanT5.

    `name` is a hub model or a directory, and `overrides` modify its config. If not `pretrained`,
    only its config and tokenizer are loaded.
    """

    def __init__(
        self,
        name: str,
        in_channels: int,
        beams: int = 2,
        max_tokens: int = 30,
        pretrained: bool = True,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        from transformers import AutoConfig, T5ForConditionalGeneration

        super().__init__(name, beams, max_tokens)
        config = load_pretrained(AutoConfig, name, **(overrides or {}))
        if pretrained:
            t5 = load_pretrained(T5ForConditionalGeneration, name, config=config)
        else:
            t5 = T5ForConditionalGeneration(config)
        self.projection = nn.Linear(in_channels, config.d_model)
        self.encoder, self.decoder = t5.encoder, t5.decoder
        self.encoder.embed_tokens = None  # the encoder has no token input
        self.output = nn.Linear(config.d_model, config.vocab_size, bias=False)
        if pretrained:
            self.output.weight.data.copy_(t5.lm_head.weight)

    def encode_context(self, features: Tensor) -> Context:
        return (self.encoder(inputs_embeds=self.projection(features)[:, None]).last_hidden_state,)

    def compute_logits(
        self, tokens: Tensor, context: Context, cache: "Cache | None" = None
    ) -> Tensor:
        return self.output(run_decoder(self.decoder, tokens, context[0], cache))


def run_decoder(
    decoder: "T5Stack", tokens: Tensor, states: Tensor, cache: "Cache | None"
) -> Tensor:
    options = dict(encoder_hidden_states=states, cache=cache, use_cache=cache is not None)
    return decoder(input_ids=tokens, **options).last_hidden_state
