import pytest
import torch
from owl import NAME, TOWER, load_model

from ovtr.checkpoints.hub import load_pretrained
from ovtr.errors import InputError
from ovtr.models.text.class_names import get_lvis_classes
from ovtr.models.text.hub_encoder import HubTextEncoder
from ovtr.models.text.hyponyms import expand_names
from ovtr.structures.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def text_encoder():
    return load_model("ovtrack_owlvit").detector.text_encoder


@pytest.mark.parametrize(
    ("name", "matches", "excluded"),
    [
        ("person", {"man", "woman", "child"}, {"pitcher", "doormat", "dalmatian"}),
        ("people", {"person", "man"}, {"dog"}),
        ("animal", {"dog", "giraffe", "bird"}, {"queen", "female", "human being"}),
        ("cars", {"car", "minivan"}, {"truck", "vehicle"}),
        ("puppies", {"puppy"}, {"dog"}),
        ("bat", {"bat animal", "baseball bat"}, {"animal", "squash racket"}),
        ("crane", {"crane bird", "crane machine"}, {"bird"}),
        ("monitor", {"computer monitor"}, set()),
        ("bows", {"bow (weapon)", "bow (decorative ribbons)"}, set()),
        ("tablet", {"pad"}, set()),
        ("bike", {"bicycle", "motorcycle"}, set()),
        ("can", set(), {"toilet"}),
        ("car", set(), {"railcar", "car (automobile)"}),
        ("red car", set(), {"car"}),
        ("mouse (computer equipment)", set(), {"mouse"}),
    ],
)
def test_name_expands_to_hyponyms_and_no_hypernyms(name, matches, excluded):
    [phrases] = expand_names([name])
    assert phrases[0] == name
    assert matches <= set(phrases)
    assert not excluded & set(phrases)


def test_requested_name_is_no_phrase_of_its_hypernym():
    person, man = expand_names(["person", "man"])
    assert "man" not in person
    assert man[0] == "man"


def test_no_phrase_makes_two_names_tie():
    animal, bird, car, truck = map(set, expand_names(["animal", "birds", "car", "truck"]))
    assert "duck" in bird - animal
    assert "pickup" in truck
    assert not car & truck


def test_all_lvis_names_are_kept_and_embed_as_they_do_alone(text_encoder):
    prompts = load_model("ovtrack_owlvit").embed(Vocabulary.parse(get_lvis_classes()))
    assert len(prompts.embeddings) == len(set(prompts.phrase_labels.tolist())) == 1203
    for label in (0, 600, 1202):
        alone = text_encoder([prompts.names[label]])[0]
        torch.testing.assert_close(prompts.embeddings[label], alone, atol=1e-5, rtol=0)


def test_long_phrase_is_rejected_instead_of_truncated(text_encoder):
    assert text_encoder([" ".join(["red"] * 10)]).shape == (1, 512)
    with pytest.raises(InputError, match=r"has 17 tokens; the text encoder takes at most 16"):
        text_encoder([" ".join(["red"] * 11)])


def test_siglip_is_padded_as_in_its_training(tmp_path):
    from transformers import AutoTokenizer, SiglipConfig, SiglipModel

    tokenizer = load_pretrained(AutoTokenizer, NAME)
    text = dict(TOWER, vocab_size=len(tokenizer), max_position_embeddings=16)
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=TOWER)).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    ids = tokenizer(["a photo of a cat"], padding="max_length", return_tensors="pt").input_ids
    expected = torch.nn.functional.normalize(model.text_model(ids).pooler_output)
    torch.testing.assert_close(HubTextEncoder(str(tmp_path))(["cat"]), expected)
