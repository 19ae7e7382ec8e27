import numpy as np
import pytest
import torch

from ovtr.models.text.colors import COLORS, compute_color_ratios
from ovtr.models.text.hyponyms import get_background_classes
from ovtr.models.text.phrases import Item, Phrase, parse_phrase
from ovtr.structures.colors import COLOR_WORDS

RED = ("red",)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a dark red car", Phrase("car", RED)),
        ("silver car", Phrase("car", ("grey",))),
        ("black cat", Phrase("cat", ("black",))),
        ("black and white dog", Phrase("dog", ("black", "white"))),
        ("man in red", Phrase("man", items=(Item("clothes", RED, is_worn=True),))),
        ("person in a red jacket", Phrase("person", items=(Item("jacket", RED, is_worn=True),))),
        ("person not holding an umbrella", Phrase("person", items=(Item("umbrella", (), False),))),
        (
            "woman with a dog and no hat",
            Phrase("woman", items=(Item("dog"), Item("hat", (), False, True))),
        ),
        ("person on a horse", Phrase("person", items=(Item("horse"),))),
        ("cyclists", Phrase("person", items=(Item("bicycle"),))),
        ("people walking", Phrase("people", posture="walking")),
        ("soccer players", Phrase("person", role="soccer player")),
        ("parked car on the road", Phrase("car", unchecked=("parked", "on road"))),
    ],
)
def test_phrase_is_parsed_into_noun_and_attributes(name, expected):
    assert parse_phrase(name) == expected


def test_compound_nouns_are_not_split():
    others = ["red panda", "dvd player", "toy block", "no parking sign", "red", "bat (animal)"]
    assert [n for n in [*get_background_classes(), *others] if parse_phrase(n) != Phrase(n)] == []


def test_any_token_sequence_gives_a_noun():
    tokens = ["a", "red", "and", "dark", "with", "no", "in", "not", "wearing", "man", "walking"]
    tokens += ["hat", "on", "the", "riding", "or"]
    rng = np.random.default_rng(0)
    for _ in range(400):
        phrase = parse_phrase(" ".join(rng.choice(tokens, rng.integers(1, 7))))
        assert all(term.noun.strip() for term in (phrase, *phrase.items))


@pytest.mark.parametrize(
    ("color", "rgb"),
    dict(
        red=(200, 20, 40), orange=(250, 130, 10), yellow=(240, 220, 40), green=(30, 140, 60),
        blue=(20, 40, 150), purple=(120, 30, 160), pink=(250, 160, 200), brown=(110, 70, 35),
        black=(20, 12, 12), grey=(120, 125, 130), white=(240, 240, 235),
    ).items(),
)  # fmt: skip
def test_box_color_ignores_the_background(color, rgb):
    image = np.full((40, 60, 3), (0, 255, 255), np.uint8)
    image[10:30, 30:] = rgb
    ratios = compute_color_ratios(image, torch.tensor([0.5, 0.25, 1, 0.75]))
    assert [name for name, ratio in zip(COLORS, ratios, strict=True) if ratio] == [color]
    assert COLOR_WORDS[color] == (color,)
