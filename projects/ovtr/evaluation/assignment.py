"""Linear assignment in many frames at once, as one sparse block-diagonal problem."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovtr.evaluation.indexing import compute_offsets
from ovtr.evaluation.overlaps import Pairs, find_overlaps
from ovtr.labels.tables import Boxes
from ovtr.structures.boxes import EPS

SAME_CATEGORY_BONUS = 1e-9  # only breaks ties


class BlockAssignment:
    """Maximum-gain assignment in each block of a sparse block-diagonal matrix with E entries.

    The solver gets each block as the dense matrix that the official evaluators build, with its
    empty rows and columns, because their order decides ties.

    Args:
        row_blocks, column_blocks: The block index of each row and of each column, ascending.
        rows, columns: [E] coordinates of the entries, with `rows` ascending.
    """

    def __init__(
        self,
        row_blocks: np.ndarray,
        column_blocks: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> None:
        block_count = max(row_blocks.max(initial=-1), column_blocks.max(initial=-1)) + 1
        self._rows, self._columns, self._blocks = rows, columns, row_blocks[rows]
        self._heights = np.bincount(row_blocks, minlength=block_count)
        self._widths = np.bincount(column_blocks, minlength=block_count)
        self._tops, self._lefts = compute_offsets(self._heights), compute_offsets(self._widths)
        self._local_rows = rows - self._tops[self._blocks]
        self._local_columns = columns - self._lefts[self._blocks]
        self._entry_starts = np.searchsorted(self._blocks, np.arange(block_count + 1)).tolist()

    def get_entries(self, block: int) -> slice:
        return slice(self._entry_starts[block], self._entry_starts[block + 1])

    def find_conflicting_blocks(self) -> list[int]:
        """Return the blocks in which two entries share a row or a column, in ascending order."""
        shares_row = np.bincount(self._rows)[self._rows] > 1
        shares_column = np.bincount(self._columns)[self._columns] > 1
        return np.unique(self._blocks[shares_row | shares_column]).tolist()

    def match_entries(self, gains: np.ndarray) -> np.ndarray:
        """Return the [E] mask of the entries that the assignment selects, for positive `gains`."""
        is_matched = np.ones(len(gains), bool)
        for block in self.find_conflicting_blocks():
            entries = self.get_entries(block)
            is_matched[entries] = self.match_block(block, gains[entries])
        return is_matched

    def match_block(self, block: int, gains: np.ndarray) -> np.ndarray:
        """`match_entries` for one block. `gains` and the result cover only its entries."""
        rows, columns = self._solve_block(block, gains)
        assigned_columns = np.full(self._heights[block], -1)
        assigned_columns[rows] = columns
        entries = self.get_entries(block)
        return assigned_columns[self._local_rows[entries]] == self._local_columns[entries]

    def assign_all(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return min(height, width) row and column indices per block, zero-gain pairs included."""
        sizes = np.minimum(self._heights, self._widths)
        solutions = [
            self._solve_block(block, gains[self.get_entries(block)])
            for block in np.flatnonzero(sizes).tolist()
        ]
        rows, columns = map(
            np.concatenate, zip(np.zeros((2, 0), np.int64), *solutions, strict=True)
        )
        return rows + np.repeat(self._tops, sizes), columns + np.repeat(self._lefts, sizes)

    def _solve_block(self, block: int, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        entries = self.get_entries(block)
        costs = np.zeros((self._heights[block], self._widths[block]))
        costs[self._local_rows[entries], self._local_columns[entries]] = -gains
        return linear_sum_assignment(costs)


def match_by_iou(gt: Boxes, pred: Boxes, min_iou: float = 0.0) -> Pairs:
    """Return the one-to-one pairs that maximize the total IoU of each image.

    Track ids are ignored, and categories only break ties. Both tables are sorted by image.
    """
    pairs = find_overlaps(gt, pred)
    pairs = pairs[pairs.iou >= min_iou - EPS]
    is_same_category = gt.categories[pairs.gt] == pred.categories[pairs.pred]
    assignment = BlockAssignment(gt.images, pred.images, pairs.gt, pairs.pred)
    return pairs[assignment.match_entries(pairs.iou + SAME_CATEGORY_BONUS * is_same_category)]
