import csv

from ovtr.structures import wordnet


def test_senses_come_in_wordnets_order_with_their_counts():
    assert wordnet.get_senses("dog")[0] == ("dog", "dog.n.01", 1, 42)
    assert [sense.synset for sense in wordnet.get_senses("man")[:2]] == [
        "man.n.01",
        "serviceman.n.01",
    ]
    assert wordnet.get_words("car.n.01") == ["car", "auto", "automobile", "machine", "motorcar"]


def test_links_go_both_ways_with_their_depth():
    assert wordnet.get_hypernyms("dalmatian.n.02")["dog.n.01"] == 1
    assert wordnet.get_hyponyms("person.n.01")["man.n.01"] == 2
    assert "dog.n.01" not in wordnet.get_hyponyms("dog.n.01")


def test_names_and_abstractions_are_left_out():
    assert wordnet.get_senses("einstein")[0].synset == "genius.n.01"
    assert wordnet.get_senses("happiness") == []
    assert wordnet.get_words("happiness.n.01") == []
    assert wordnet.get_hypernyms("happiness.n.01") == {}


def test_it_covers_lvis(shared):
    with open(shared / "lvis_v1_categories.tsv") as file:
        synsets = {row["synset"] for row in csv.DictReader(file, delimiter="\t")}
    assert synsets - set(wordnet.list_synsets()) == {"stop_sign.n.01"}  # LVIS made this one up
