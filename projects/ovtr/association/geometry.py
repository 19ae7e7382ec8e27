"""Box geometry and sparse matching on NumPy arrays. Boxes are corners in pixels."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

MIN_SIDE = 1e-3
MAX_DENSE_SIZE = 10_000  # matrix entries up to which dense algorithms beat the sparse ones
SIZE_WEIGHT = 1.5  # box sides of distance that equal a factor of e in size


def get_sizes(boxes: np.ndarray) -> np.ndarray:
    """[..., 2] widths and heights of [..., 4] boxes, at least `MIN_SIDE`."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], MIN_SIDE)


def get_centers(boxes: np.ndarray) -> np.ndarray:
    """[..., 2] centers of [..., 4] boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_areas(boxes: np.ndarray) -> np.ndarray:
    widths, heights = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return np.maximum(widths, MIN_SIDE) * np.maximum(heights, MIN_SIDE)


def compute_intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[...] intersection areas of two broadcastable [..., 4] arrays."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[...] IoU of two broadcastable [..., 4] arrays."""
    intersection = compute_intersection(first, second)
    return intersection / (get_areas(first) + get_areas(second) - intersection)


def is_reachable(first: np.ndarray, second: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """[P] whether an object can move between two [P, 4] boxes in `gaps` seconds."""
    distances = np.abs(get_centers(first - second)).max(1)
    return distances < np.sqrt(get_areas((first + second) / 2)) * (1 + 4 * np.sqrt(gaps))


def embed_boxes(boxes: np.ndarray, unit: float) -> np.ndarray:
    """[N, 3] points for neighbor search: the center in multiples of `unit`, and the log size."""
    return np.column_stack([get_centers(boxes) / unit, SIZE_WEIGHT / 2 * np.log(get_areas(boxes))])


def get_mean_side(boxes: np.ndarray) -> float:
    """The geometric mean of the sides of [N, 4] boxes."""
    return float(np.exp(np.log(get_sizes(boxes)).mean()))


def find_neighbors(queries: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """[Q, min(count, P)] indices of the nearest of [P, D] `points` to each of [Q, D] `queries`."""
    if count >= len(points):
        return np.broadcast_to(np.arange(len(points)), (len(queries), len(points)))
    if len(queries) * len(points) <= MAX_DENSE_SIZE:
        return cdist(queries, points, "sqeuclidean").argpartition(count - 1, axis=1)[:, :count]
    return cKDTree(points).query(queries, count)[1].reshape(len(queries), -1)


def find_candidate_pairs(
    first: np.ndarray, second: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted [P] indices of the pairs in which either point is among the other's nearest."""
    forward = np.arange(len(first))[:, None] * len(second) + find_neighbors(first, second, count)
    backward = find_neighbors(second, first, count) * len(second) + np.arange(len(second))[:, None]
    keys = np.sort(np.concatenate([forward.ravel(), backward.ravel()]))
    return np.divmod(keys[np.append(True, keys[1:] > keys[:-1])], len(second))


def solve_assignment(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The indices of the one-to-one pairs with the largest total of positive [P] `gains`."""
    pairs = np.flatnonzero(gains > 0)
    rows, columns = rows[pairs], columns[pairs]
    is_contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    if not is_contested.any():
        return pairs
    contested = pairs[is_contested]
    rows, columns = rows[is_contested], columns[is_contested]
    if (rows.max() + 1) * (columns.max() + 1) <= MAX_DENSE_SIZE:
        matrix = np.zeros((rows.max() + 1, columns.max() + 1))
        matrix[rows, columns] = gains[contested]
        matches = np.full(len(matrix), -1)
        matched_rows, matched_columns = linear_sum_assignment(matrix, maximize=True)
        matches[matched_rows] = matched_columns
    else:
        matches = _solve_sparse_assignment(rows, columns, gains[contested])
    return np.concatenate([pairs[~is_contested], contested[matches[rows] == columns]])


def _solve_sparse_assignment(
    rows: np.ndarray, columns: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Each row's column. One beyond `columns` means that the row is unmatched."""
    # Each row has an extra column that leaves it unmatched. Integer weights make the solver exact.
    extra = np.arange(rows.max() + 1)
    weights = np.concatenate([1 + np.ceil(1000 * gains), np.ones(len(extra))])
    indices = np.concatenate([rows, extra]), np.concatenate([columns, columns.max() + 1 + extra])
    return min_weight_full_bipartite_matching(csr_array((weights, indices)), maximize=True)[1]
