"""Vectorized index arithmetic that the metrics share."""

import numpy as np


def find_sorted(keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each query in the sorted `keys`, or -1 where it is absent."""
    indices = np.searchsorted(keys, queries)
    is_present = (np.append(keys, 0)[indices] == queries) & (indices < len(keys))
    return np.where(is_present, indices, -1)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + length)` over the elements of both [N] arrays."""
    return np.repeat(starts - compute_offsets(lengths), lengths) + np.arange(lengths.sum())


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the [N] start indices of consecutive segments with these `lengths`."""
    return np.cumsum(lengths) - lengths


def rank_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank the distinct (major, minor) pairs of two [N] arrays of non-negative integers.

    Returns each element's rank [N], and the index of the first element of each rank [K].
    """
    keys = major * (minor.max(initial=0) + 1) + minor
    _, first_indices, ranks = np.unique(keys, return_index=True, return_inverse=True)
    return ranks, first_indices


def count_above_thresholds(
    groups: np.ndarray, values: np.ndarray, thresholds: np.ndarray, group_count: int
) -> np.ndarray:
    """Return [group_count, T] counts of the [N] `values` at or above each ascending threshold."""
    bin_count = len(thresholds) + 1
    bins = np.searchsorted(thresholds, values, side="right")
    histogram = np.bincount(groups * bin_count + bins, minlength=group_count * bin_count)
    return histogram.reshape(group_count, bin_count)[:, :0:-1].cumsum(1)[:, ::-1]
