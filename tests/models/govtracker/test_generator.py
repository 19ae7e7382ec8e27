import itertools

import pytest
import torch
from gov_tiny import build_tiny_model

from ovtr.checkpoints.hub import load_pretrained
from ovtr.models.govtracker.beam_search import END, run_beam_search
from ovtr.models.govtracker.generator import NameGenerator

FLAN = "google/flan-t5-small"


def search_table(table, beams, floor=0.0):
    """Search a Markov chain: `table[object, token]` holds the next token's log-probabilities."""
    object_indices, calls = torch.arange(len(table)), []

    def decode_step(parents, tokens):
        nonlocal object_indices
        object_indices = object_indices[parents]
        calls.append(len(tokens))
        return table[object_indices, tokens]

    return *run_beam_search(decode_step, len(table), beams, 2, floor, "cpu"), calls


def test_wide_beams_equal_exhaustive_search():
    table = torch.randn(5, 6, 6, generator=torch.manual_seed(0)).log_softmax(2)
    sequences, scores, _ = search_table(table, beams=6)
    for chain, predicted, score in zip(table, sequences, scores, strict=True):
        all_scores = {(END, 0): chain[0, END]} | {
            (a, b): chain[0, a] + chain[a, b]
            for a, b in itertools.product(range(6), repeat=2)
            if a != END
        }
        best = sorted(all_scores, key=all_scores.get, reverse=True)[:6]
        assert list(map(tuple, predicted.tolist())) == best
        assert score.tolist() == pytest.approx([all_scores[key].item() for key in best])


def test_improbable_beams_are_pruned():
    table = torch.tensor([0.0, 0, 20, 0]).log_softmax(0).expand(1, 4, 4)
    _, scores, calls = search_table(table, beams=3, floor=1e-3)
    assert calls == [1, 1] and scores[0, 1:].isinf().all()


def test_loss_equals_hub_flan_t5():
    from transformers import T5ForConditionalGeneration

    t5, generator = load_pretrained(T5ForConditionalGeneration, FLAN), NameGenerator(FLAN, 8).eval()
    features, names = torch.randn(2, 8), ["a red double decker bus", "dog"]
    labels = generator.tokenizer(names, padding=True, return_tensors="pt").input_ids
    inputs = generator.projection(features)[:, None]
    expected = t5(inputs_embeds=inputs, labels=labels.masked_fill(labels == 0, -100)).loss
    assert generator.loss(features, names).item() == pytest.approx(expected.item(), rel=1e-4)
    assert not torch.equal(generator.output.weight, generator.decoder.embed_tokens.weight)


def test_generator_learns_names_and_returns_probabilities():
    generator, features = build_tiny_model().generator.eval(), torch.randn(3, 64)
    names = ["red circle", "blue square", "dog"]
    optimizer = torch.optim.Adam(generator.parameters(), 0.02, fused=True)
    for _ in range(40):
        optimizer.zero_grad()
        generator.loss(features, names).backward()
        optimizer.step()
    predicted = generator(features)
    assert [next(iter(beams)) for beams in predicted] == names
    assert all(len(beams) == 2 for beams in predicted)
    cost = 3 * generator.loss(features[:1], names[:1])  # two words and the end
    assert predicted[0]["red circle"] == pytest.approx((-cost).exp().item(), rel=1e-3)


def test_generated_names_are_valid_texts():
    generator = build_tiny_model().generator
    assert generator.detokenize_names(torch.tensor(generator.tokenize_names(["@Red,  Car"]))) == [
        "red car"
    ]
