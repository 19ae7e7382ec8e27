import pytest

from ovtr.errors import InputError
from ovtr.structures.vocabulary import Vocabulary


@pytest.mark.parametrize(
    "typed",
    [
        "person, red car, café",
        " PERSON,,Red_Car ,  cafe\u0301, person,",
        "\ufeffperson\r\n\r\nred  car\r\nCAFÉ\r\n",
        '"person";"red car";"café";',
        "person\tred\u00a0car\uff0ccafé",
        "person. red car. café.",
        "person . red car . café .",
        "person/red car/café",
        "person | red car | café",
        "['person', 'red car', 'café']",
        "person, red car and café",
        "person, red car, and café.",
    ],
)
def test_irregular_texts_parse_to_the_normalized_list(tmp_path, typed):
    (tmp_path / "words.txt").write_bytes(typed.encode())
    for texts in (typed, f"@{tmp_path}/words.txt"):
        assert Vocabulary.parse(texts).names == ("person", "red car", "café")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" ,\n", "empty"),
        ("café".encode("utf-16"), "UTF-8"),
        ("dog".encode("utf-16-le"), "UTF-8"),
        ("café".encode("cp1252"), "UTF-8"),
        (None, "cannot read words"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Vocabulary.parse(f"@{tmp_path}/words.txt")


@pytest.mark.parametrize(
    "name",
    [
        "ball",
        "st. bernard",
        "3.5 mm jack",
        "1/2 inch nut",
        "black and white cat",
        "man with a hat and a dog",
    ],
)
def test_one_name_stays_one(name):
    assert Vocabulary.parse(name).names == (name,)


def test_a_list_with_commas_keeps_its_slashes():
    assert Vocabulary.parse("cabinet/shelf, dog").names == ("cabinet/shelf", "dog")


@pytest.mark.parametrize("huge", ["x" * 10**6, "a and " * 10**5], ids=["word", "words"])
def test_a_huge_name_is_rejected_with_a_short_message(huge):
    with pytest.raises(InputError, match="characters") as refusal:
        Vocabulary.parse(huge)
    assert len(str(refusal.value)) < 200


def test_comments_in_a_file_are_no_words(tmp_path):
    (tmp_path / "words.csv").write_text("sep=;\n# pets, all kinds\ndog;cat\n")
    assert Vocabulary.parse(f"@{tmp_path}/words.csv").names == ("dog", "cat")


def test_a_files_name_is_not_taken_for_a_word():
    with pytest.raises(InputError, match=r"@words\.txt"):
        Vocabulary.parse("words.txt")


def test_too_many_names_are_rejected():
    with pytest.raises(InputError, match="100,000 names; the limit is 10,000"):
        Vocabulary.parse([f"name {index}" for index in range(100_000)])


def test_examples_add_their_names():
    vocabulary = Vocabulary.parse("dog", {"My_Mug": [1], "my mug": [2]})
    assert (vocabulary.names, vocabulary.examples) == (("dog", "my mug"), {"my mug": [1, 2]})
