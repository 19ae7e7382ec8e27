import json

import msgspec

from ovtr.labels.categories import CategoryIndex, build_prompts, get_synset
from ovtr.labels.tables import Category


def test_a_qualifier_stays_only_where_it_is_needed():
    categories = [
        Category(1, "car_(automobile)", synset="car.n.01"),
        Category(2, "mouse_(computer_equipment)", synset="mouse.n.04"),
        Category(3, "bow_(weapon)"),
        Category(4, "bow_(decorative_ribbons)"),
        Category(5, "Teddy_Bear"),
    ]
    assert build_prompts(categories) == [
        "car", "mouse (computer equipment)", "bow (weapon)", "bow (decorative ribbons)",
        "teddy bear",
    ]  # fmt: skip


def test_name_without_a_synset_gets_its_most_likely_sense():
    names = ["dog", "dalmatian", "tiger", "mouse (device)", "blorb"]
    assert [get_synset(Category(1, name)) for name in names] == [
        "dog.n.01", "dalmatian.n.02", "tiger.n.02", "mouse.n.04", None,
    ]  # fmt: skip


def test_every_lvis_prompt_and_name_maps_back_to_its_id(shared):
    content = json.loads((shared / "data/vocab/lvis_v1_categories.json").read_text())
    categories = msgspec.convert(content, list[Category])
    index, ids = CategoryIndex(categories[::-1]), [category.id for category in categories]
    assert [index.find_category_id(word) for word in build_prompts(categories)] == ids
    assert [index.find_category_id(category.name) for category in categories] == ids
