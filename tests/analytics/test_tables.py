from walks import analyze_paths, make_path

from ovtr.analytics import tables

ZONES = {
    name: [(x, 50), (x + 50, 50), (x + 50, 150), (x, 150)]
    for name, x in dict(a=0, b=100, c=200).items()
}
RIGHTWARD, LEFTWARD = [*range(25, 125, 10)], [*range(125, 25, -10)]


def test_an_object_that_returns_is_one_object_with_two_visits():
    paths = make_path(RIGHTWARD + LEFTWARD + RIGHTWARD), make_path([125] * 30), make_path([25] * 30)
    analysis = analyze_paths(*paths, zones=ZONES, names=["cat", "cat", "dog"])
    assert [row[:5] for row in tables.iter_total_rows([analysis])] == [
        ["region", "name", "in", "out", "objects"],
        ["a", None, 3, 2, 2], ["a", "cat", 2, 2, 1], ["a", "dog", 1, 0, 1],
        ["b", None, 3, 1, 2], ["b", "cat", 3, 1, 2],
        ["c", None, 0, 0, 0],
    ]  # fmt: skip
    assert list(tables.iter_name_rows([analysis]))[1:] == [["cat", 2], ["dog", 1]]


def test_movements_link_consecutive_zones():
    paths = make_path(RIGHTWARD + LEFTWARD + RIGHTWARD), make_path(range(25, 250, 10), 120)
    assert list(tables.iter_movement_rows([analyze_paths(*paths, zones=ZONES)])) == [
        ["from", "to", "name", "movements", "objects", "mean_transit"],
        ["a", "b", "person", 3, 2, 0.5],
        ["b", "a", "person", 1, 1, 0.5],
        ["b", "c", "person", 1, 1, 0.5],
    ]


def test_an_enclosing_zone_takes_no_part_in_the_movements_within_it():
    zones = {**ZONES, "room": [(0, 0), (300, 0), (300, 200), (0, 200)]}
    analysis = analyze_paths(make_path(range(25, 250, 10)), zones=zones)
    rows = list(tables.iter_movement_rows([analysis]))[1:]
    assert [row[:2] for row in rows] == [["a", "b"], ["b", "c"]]
