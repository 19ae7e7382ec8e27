import json

import pytest
from label_files import build_perfect_tracks, read_case, score_results, write_json

from ovtr.errors import InputError

ANIMALS = [dict(id=3, name="dalmatian"), dict(id=1, name="dog"), dict(id=2, name="cat")]
EXAMPLE = [(3, ["dalmatian", "dog", "dog", "cat"]), (1, ["dog", "dalmatian"])]
INVALID_ENCODER = dict(
    text_encoder=dict(type="NoSuchEncoder"), embed_all_names=True
)  # must not be built
OWLVIT_ENCODER = dict(type="HubTextEncoder", name="google/owlvit-base-patch32")


@pytest.mark.parametrize("parents", [None, {"Dalmatian": ["dog"]}, {"3": 1}])
def test_parent_category_counts_for_mgrea_only(tmp_path, parents):
    file = parents and write_json(tmp_path / "parents.json", parents)
    scores = score_results(
        tmp_path, *build_perfect_tracks(ANIMALS, EXAMPLE), parents=file, **INVALID_ENCODER
    )
    rows = {
        name: [values[key] for key in ("ClsA", "mgReA", "TRETA")]
        for name, values in scores["per_class"].items()
    }
    assert rows["dalmatian"] == pytest.approx([20, 60, 260 / 3])
    assert rows["dog"] == pytest.approx([25, 50, 250 / 3])


def test_parents_file_replaces_wordnet(tmp_path):
    pair = build_perfect_tracks(ANIMALS, EXAMPLE)
    scores = score_results(tmp_path, *pair, parents=write_json(tmp_path / "parents.json", {}))
    assert scores["all"]["mgReA"] == scores["all"]["ClsA"]
    with pytest.raises(InputError, match='"dalmation" is no category'):
        score_results(
            tmp_path, *pair, parents=write_json(tmp_path / "parents.json", {"dalmation": ["dog"]})
        )


def test_mgrea_is_never_below_clsa(tmp_path):
    gt, results = read_case()
    ids = [category["id"] for category in gt["categories"]]
    parents = write_json(
        tmp_path / "parents.json", {id_: ids[i % 3 :: 3] for i, id_ in enumerate(ids)}
    )
    scores = score_results(tmp_path, gt, results, parents=parents)
    assert all(values["mgReA"] >= values["ClsA"] for values in scores["per_class"].values())
    assert scores["all"]["mgReA"] > scores["all"]["ClsA"]


def test_labels_and_synonyms_need_no_encoder(tmp_path):
    categories = [
        dict(id=1, name="dog"),
        dict(id=2, name="pug-dog"),
        dict(id=3, name="railcar", synonyms=["car_(part_of_a_train)"]),
        dict(id=4, name="car_(automobile)", synonyms=["automobile"]),
    ]
    tracks = [(2, ["Pug dog", "pug_dog"]), (4, ["car", "AUTOMOBILE", 4]), (1, [" dog "])]
    scores = score_results(tmp_path, *build_perfect_tracks(categories, tracks), **INVALID_ENCODER)
    assert scores["all"]["ClsA"] == 100


def test_unknown_names_match_the_most_similar_label_on_request(tmp_path):
    categories = [
        dict(id=7, name="car_(automobile)"),
        dict(id=2, name="dog"),
        dict(id=9, name="bird"),
    ]
    pair = build_perfect_tracks(
        categories, [(7, ["red sedan"]), (2, ["puppy"]), (9, ["black swan"])]
    )
    assert score_results(tmp_path, *pair, text_encoder=OWLVIT_ENCODER)["all"]["ClsA"] == 0
    options = dict(text_encoder=OWLVIT_ENCODER, embed_all_names=True)
    assert score_results(tmp_path, *pair, **options)["all"]["ClsA"] == 100
    assert score_results(tmp_path, *pair, text_encoder=None)["all"]["ClsA"] == 0


def test_the_vote_comes_after_names_are_matched(tmp_path):
    categories = [dict(id=1, name="cat"), dict(id=2, name="car", synonyms=["auto", "motorcar"])]
    pair = build_perfect_tracks(categories, [(2, ["cat", "cat", "car", "auto", "motorcar"])])
    assert score_results(tmp_path, *pair, vote=True)["all"]["ClsA"] == 100


def test_lvis_gets_parents_from_its_synsets(tmp_path, shared):
    categories = json.loads((shared / "data/vocab/lvis_v1_categories.json").read_text())
    ids = {category["name"]: category["id"] for category in categories}
    tracks = [(ids["pug-dog"], ["dog"]), (ids["flamingo"], ["bird"]), (ids["dog"], ["person"])]
    scores = score_results(tmp_path, *build_perfect_tracks(categories, tracks), **INVALID_ENCODER)
    assert {name: values["mgReA"] for name, values in scores["per_class"].items()} == {
        "pug-dog": 100, "flamingo": 100, "dog": 0,
    }  # fmt: skip


def add_second_names(pair, *names):
    for record, name in zip(pair[1], names, strict=True):
        record["other_names"] = name and {"cat": 0.01, name: 0.2}
    return pair


def test_mgrea_takes_the_first_name_or_both(tmp_path):
    pair = build_perfect_tracks(ANIMALS, [(3, ["cat", "cat", "cat", "dalmatian"])])
    with pytest.raises(InputError, match="no `other_names`"):
        score_results(tmp_path, *pair, names="both")
    pair = add_second_names(pair, "dalmatian", "dog", None, "toaster")
    first = score_results(tmp_path, *pair, **INVALID_ENCODER)["all"]
    both = score_results(tmp_path, *pair, text_encoder=None, names="both")["all"]
    assert (first["mgReA"], both["mgReA"], both["ClsA"]) == (25, 75, 25)


def test_generated_names_use_clip_by_default_and_can_be_joined(tmp_path, caplog):
    tracks = [(3, ["running dalmatian"]), (1, ["puppy"]), (2, ["pet"]), (2, ["kitten"])]
    pair = add_second_names(build_perfect_tracks(ANIMALS, tracks), None, None, "siamese cat", None)
    assert score_results(tmp_path, *pair)["per_class"]["cat"]["ClsRe"] == 50
    assert "'kitten' as 'cat'" in caplog.text
    assert score_results(tmp_path, *pair, names="joined")["all"]["ClsA"] == 100
