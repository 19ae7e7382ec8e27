"""Real inputs on which the previous tracker failed."""

import itertools

import numpy as np
from owl import load_model
from squares import BIKES

from ovtr import Tracker


def test_a_parked_car_keeps_its_id_after_five_hidden_seconds(shared):
    options = {"model.detector.path": str(shared / "cases/detections/parked_hidden_5s.txt")}
    tracker = Tracker("car", config="by_detection/public_queries", cfg_options=options)
    results = list(tracker.track(shared / "cases/detections/long.mp4"))
    assert np.unique(np.concatenate([tracks.ids for tracks in results])).tolist() == [0]
    assert len(results[0]) == len(results[80]) == 1


def test_an_occluded_pedestrian_crosses_the_line_as_a_separate_track(shared):
    tracker, centers = Tracker("person"), {}
    for tracks in tracker.track(shared / "cases/videos/ped.mp4"):
        for track_id, box in zip(tracks.ids.tolist(), tracks.boxes, strict=True):
            centers.setdefault(track_id, []).append((box[0] + box[2]) / 2)
    assert sum(path[0] > 400 > path[-1] for path in centers.values()) == 4


def test_a_person_is_not_renamed_by_the_car_that_he_walks_past():
    tracker = Tracker("person, bicycle, car", model=load_model("ovtr_owlvit"))
    [tracks] = itertools.islice(tracker.track(BIKES), 36, 37)
    assert tracks.names[tracks.scores.argmax()] == "person"
