from dataclasses import replace

import numpy as np
import torch
from mmengine.structures import InstanceData

from ovtr.models.naming.evidence import EvidenceNaming
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.structures.key_frame import KeyFrame

NAMES = ("red car", "brown car", "car")


def run_naming(get_margins, seconds, names=NAMES, score=0.9):
    """Return a car's name, or None, in 10 frames a second, and the times it was classified."""
    times, memory, reported = [], {}, []

    def classify_attributes(labels, frame, box, evidence):
        times.append(frame.time)
        return [torch.tensor([get_margins(frame.time)[label]]) for label in labels]

    prompts = replace(
        PhrasePrompts.from_groups(names, {0: torch.ones(1, 2)}, [0] * len(names)),
        candidate_labels={0: range(len(names))},
        attribute_labels=frozenset([0, 1]),
        attribute_classifier=classify_attributes,
    )
    for index in range(10 * seconds):
        tracks = InstanceData(
            instances_id=torch.tensor([7]),
            bboxes=torch.tensor([[0.1, 0.1, 0.5, 0.5]]),
            scores=torch.tensor([score]),
            confirmed=torch.tensor([score > 0.5]),
            evidence=torch.ones(1, 4),
        )
        frame = KeyFrame(index, index / 10, rgb=np.zeros((4, 4, 3), np.uint8))
        EvidenceNaming()(tracks, frame, prompts, memory)
        reported.append(tracks.names[0] if tracks.is_requested else None)
    return reported, times


def test_a_track_takes_the_most_specific_name_that_holds():
    assert run_naming(lambda _: (0.2, 0.6), 1)[0][0] == "brown car"
    assert run_naming(lambda _: (0.2, -0.6), 1)[0][0] == "red car"
    assert run_naming(lambda _: (-0.2, -0.6), 1)[0][0] == "car"
    assert run_naming(lambda _: (-0.2, -0.6), 1, NAMES[:2])[0][0] is None


def test_classification_interval_doubles_and_low_scores_are_skipped():
    assert run_naming(lambda _: (1.0, -1.0), 10)[1] == [0, 0.5, 1.5, 3.5, 7.5]
    assert run_naming(lambda _: (1.0, -1.0), 1, score=0.1)[1] == []


def test_one_outlier_is_ignored_and_a_lasting_change_is_adopted():
    assert set(run_naming(lambda time: (-1.0 if time == 1.5 else 1.0, -1.0), 4)[0]) == {"red car"}
    assert run_naming(lambda time: (1.0 if time < 1 else -1.0, -1.0), 4)[0][-1] == "car"
