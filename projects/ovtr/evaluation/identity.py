"""The identity metrics IDF1, IDP and IDR (Ristani et al., 2016), with TrackEval's definitions."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

from ovtr.evaluation.overlaps import MATCH_IOU
from ovtr.evaluation.sequences import Sequences
from ovtr.evaluation.statistics import Columns, compute_percentage
from ovtr.evaluation.track_pairs import find_track_pairs


def accumulate_identity(sequences: Sequences) -> Columns:
    """Return IDTP, IDFN and IDFP, [sequences, 1] each.

    IDTP is the weight of a maximum-weight matching of tracks, where a pair of tracks weighs the
    number of frames in which they overlap.
    """
    gt, pred = sequences.gt, sequences.pred
    pairs = sequences.overlaps[sequences.overlaps.iou >= MATCH_IOU]
    tracks = find_track_pairs(pairs, gt.tracks, pred.tracks)
    edge_sequences = gt.sequences[tracks.gt_rows]
    tp = sequences.sum_by_sequence(
        edge_sequences,
        compute_matching_weight(
            gt.tracks[tracks.gt_rows], pred.tracks[tracks.pred_rows], np.bincount(tracks.indices)
        ),
    )
    return dict(
        IDTP=tp,
        IDFN=sequences.sum_by_sequence(gt.sequences) - tp,
        IDFP=sequences.sum_by_sequence(pred.sequences) - tp,
    )


def compute_identity_scores(sums: Columns) -> Columns:
    tp, fn, fp = sums["IDTP"], sums["IDFN"], sums["IDFP"]
    return dict(
        IDF1=compute_percentage(tp, tp + (fp + fn) / 2),
        IDP=compute_percentage(tp, tp + fp),
        IDR=compute_percentage(tp, tp + fn),
    )


def compute_matching_weight(left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [E] terms that sum to the maximum matching weight of each connected component.

    The bipartite graph has E distinct edges from `left` to `right` with integer `weights`. SciPy's
    weighted solvers are quadratic in the vertices even on sparse graphs. This uses the
    decomposition of Kao et al. (2001): match the heaviest edges without weights, lower the edges
    at a minimum vertex cover of those, and repeat.
    """
    terms, edges = np.zeros(len(weights), np.int64), np.arange(len(weights))
    while len(edges):
        is_heaviest = weights == weights.max()
        step = weights.max() - weights[~is_heaviest].max(initial=0)
        is_matched, left_cover, right_cover = _find_cover(left[is_heaviest], right[is_heaviest])
        terms[edges[is_heaviest][is_matched]] += step
        weights = weights - step * np.isin(left, left_cover) - step * np.isin(right, right_cover)
        edges, left, right, weights = (x[weights > 0] for x in (edges, left, right, weights))
    return terms


def _find_cover(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a maximum matching's [E] edge mask, and a minimum cover's left and right vertices."""
    left_ids, rows = np.unique(left, return_inverse=True)
    right_ids, columns = np.unique(right, return_inverse=True)
    graph = csr_array((np.ones(len(rows)), (rows, columns)))
    row_of_column = maximum_bipartite_matching(graph, perm_type="row")
    is_matched = row_of_column[columns] == rows
    # König's theorem: follow alternating paths from a source before all unmatched rows.
    source = len(left_ids)
    unmatched_rows = np.setdiff1d(np.arange(source), row_of_column)
    has_partner = row_of_column[columns] >= 0
    tails = np.append(rows[has_partner], np.full(len(unmatched_rows), source))
    heads = np.append(row_of_column[columns[has_partner]], unmatched_rows)
    paths = csr_array((np.ones(len(tails)), (tails, heads)), (source + 1, source + 1))
    is_reached = np.zeros(source + 1, bool)
    is_reached[breadth_first_order(paths, source, return_predecessors=False)] = True
    return is_matched, left_ids[~is_reached[:source]], right_ids[columns[is_reached[rows]]]
