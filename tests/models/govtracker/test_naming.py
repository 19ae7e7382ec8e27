from types import SimpleNamespace

import pytest
import torch
from mmengine.structures import InstanceData
from torch.nn import functional as F

from ovtr.models.govtracker.naming import FrameNaming, TrackNaming

DOG, CAT = [1.0, 0.0], [0.0, 1.0]


def run_naming(naming, frames):
    """Each frame lists (object, features). Returns the names, and how many were generated."""
    generated = []

    def generate_names(features):
        generated.extend(features)
        return [{"dog" if dog > cat else "cat": 1.0} for dog, cat in features]

    model, memory, names = (
        SimpleNamespace(generate_names=generate_names, retrieve_embeddings=F.normalize),
        {},
        [],
    )
    for objects in frames:
        tracks = InstanceData(
            instances_id=torch.tensor([track_id for track_id, _ in objects], dtype=torch.long),
            scores=torch.full((len(objects),), 0.9),
            features=torch.tensor([features for _, features in objects]).view(-1, 2),
        )
        names.append([next(iter(ranked)) for ranked in naming(tracks, memory, model)])
    return names, len(generated)


@pytest.mark.parametrize(
    ("naming", "middle", "count"), [(TrackNaming(), "dog", 1), (FrameNaming(), "cat", 21)]
)
def test_outlier_frame_renames_only_with_frame_naming(naming, middle, count):
    names, generated = run_naming(naming, [[(0, DOG)]] * 10 + [[(0, CAT)]] + [[(0, DOG)]] * 10)
    assert names == [["dog"]] * 10 + [[middle]] + [["dog"]] * 10
    assert generated == count


def test_track_is_renamed_after_features_change():
    names, generated = run_naming(TrackNaming(), [[(0, DOG)]] * 3 + [[(0, CAT)]] * 50)
    assert names[4] == ["dog"] and names[-1] == ["cat"] and generated <= 3


def test_names_persist_through_gaps():
    frames = [[], [(0, DOG)], [(1, CAT)], [], [(1, CAT), (0, DOG), (2, CAT)]]
    names, generated = run_naming(TrackNaming(), frames)
    assert names == [[], ["dog"], ["cat"], [], ["cat", "dog", "cat"]] and generated == 3
