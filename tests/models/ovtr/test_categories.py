import pytest
import torch

from ovtr.errors import InputError
from ovtr.models.ovtr.categories import CategorySampler


def build_sampler(counts, **options):
    torch.manual_seed(0)
    sampler = CategorySampler(**options)
    sampler.set_classes(dict(image_counts=counts))
    return sampler


def make_clips(*frames):
    return [[torch.tensor(labels, dtype=torch.long) for labels in frames]]


def test_positives_come_first_and_negatives_are_reused():
    first, second, third = build_sampler([5] * 40, num_categories=10)(
        make_clips([7, 3, 7], [9, 1, 3], [])
    )[0].tolist()
    assert first[:2] == [3, 7] and second[:3] == [1, 3, 9]
    reused = [label for label in first[2:] if label not in (1, 9)][:7]
    assert second[3 : 3 + len(reused)] == reused
    assert third[:7] == second[3:]
    assert all(len(set(labels)) == 10 for labels in (first, second, third))


def test_category_count_adapts_and_excludes_novel_classes():
    counts = [3, 0, 900, 0, 1, 2]
    assert sorted(build_sampler(counts)(make_clips([2]))[0, 0].tolist()) == [0, 2, 4, 5]
    assert build_sampler(counts, num_categories=2)(make_clips([0], [0, 2, 4])).shape == (1, 2, 3)
    with pytest.raises(InputError, match="no objects"):
        build_sampler([0, 0])


@pytest.mark.parametrize(
    ("counts", "power", "weights"),
    [("image_counts", 0.7, [1, 2, 6]), ("box_counts", 0.65, [5, 2, 1])],
)
def test_negative_frequencies_follow_counts(counts, power, weights):
    torch.manual_seed(0)
    sampler = CategorySampler(1, counts, power)
    sampler.set_classes(dict(image_counts=[1, 2, 10], box_counts=[10, 2, 1]))
    frequencies = sampler(make_clips([]) * 2000).flatten().bincount() / 2000
    torch.testing.assert_close(frequencies, torch.tensor(weights) / sum(weights), atol=0.03, rtol=0)
