import json
from contextlib import suppress

import pytest

from ovtr.errors import InputError
from ovtr.models.text.class_names import find_classes, get_lvis_classes

LVIS = get_lvis_classes()


def test_every_class_matches_itself_in_any_spelling():
    typed = [name.replace("_", " ").replace("-", " ").upper() for name in LVIS]
    assert find_classes(LVIS, LVIS) == find_classes(typed, LVIS) == list(range(1203))


def test_shorter_names_and_synonyms():
    expected = {
        "car": ["car_(automobile)"],
        "fish": ["fish"],
        "bow": ["bow_(weapon)", "bow_(decorative_ribbons)"],
        "taxi": ["cab_(taxi)"],
        "bottle plug": ["cork_(bottle_plug)"],
        "couch": ["sofa"],
        "auto (automobile)": ["car_(automobile)"],
        "computer mouse": ["mouse_(computer_equipment)"],
        "computer monitor": ["monitor_(computer_equipment) computer_monitor"],
        "speaker_(stero_equipment)": ["speaker_(stereo_equipment)"],
        "woman": ["person"],
        "tshirt": ["jersey"],
    }
    matches = [LVIS[label] for label in find_classes(list(expected), LVIS)]
    assert matches == [name for names in expected.values() for name in names]


@pytest.mark.parametrize(
    ("name", "nearest"), [("persn", "person"), ("poodle", "dog"), ("animal", ""), ("?", "")]
)
def test_unknown_name_is_rejected_with_the_nearest_classes(name, nearest):
    with pytest.raises(
        InputError, match=f"is none of the 1,203 .* the nearest are {nearest}.*default model"
    ):
        find_classes(["dog", name], LVIS)


def test_lvis_synonyms_match_their_classes(shared):
    categories = json.loads((shared / "data/vocab/lvis_v1_categories.json").read_text())
    pairs = [(name, c["id"] - 1) for c in categories for name in c["synonyms"] if name != c["name"]]
    sample, match_count = pairs[::16], 0  # each call indexes all 1,203 classes
    for name, label in sample:
        with suppress(InputError):
            match_count += label in find_classes([name], LVIS)
    assert match_count > 0.8 * len(sample)
