"""Match scores between new tracks and earlier identities."""

from collections.abc import Sequence

import numpy as np

from ovtr.tracking.reid.identity import Identity

NO_EVIDENCE_SCORE = -1.0  # either side has no embedding
OTHER_CLASS_SCORE = -3.0  # below every score within a class
PRIOR_VARIANCE = 0.1  # of unit embeddings between individuals of one class
SMALL_GALLERY_PENALTY = 0.4  # divided by the number of other identities of the class
SMALL_SAMPLE_PENALTY = 0.1  # divided by the crop weight of the less sampled side
DISTRACTOR_RATIO = 1.05  # a match must exceed a distractor's similarity by this factor
MAX_DISTRACTORS = 8  # the nearest neighbors of a query that are tested
# Each is a maximum, and the time constant in seconds with which it decays over a track's absence.
PROXIMITY_BONUS, PROXIMITY_SECONDS = 0.2, 2.0
JUMP_PENALTY, JUMP_SECONDS = 0.3, 4.0


def compute_match_scores(
    queries: Sequence[Identity], gallery: Sequence[Identity], similarity_thr: float
) -> np.ndarray:
    """Return [Q, G] scores, which are positive where a query should continue a gallery identity.

    `gallery` includes the queries. The score is -inf unless the identity's last step precedes the
    query's first.
    """
    last_steps = np.array([item.last_step for item in gallery])
    scores = np.full((len(queries), len(gallery)), OTHER_CLASS_SCORE)
    query_names = np.array([query.name for query in queries])
    for name in np.unique(query_names).tolist():
        rows = np.flatnonzero(query_names == name)
        columns = [column for column, item in enumerate(gallery) if name in item.name_counts]
        scores[np.ix_(rows, columns)] = NO_EVIDENCE_SCORE
        rows = rows[[queries[row].embedding is not None for row in rows]]
        columns = [column for column in columns if gallery[column].embedding is not None]
        if len(rows) and len(columns) > 1:
            scores[np.ix_(rows, columns)] = _compute_appearance_scores(
                [queries[row] for row in rows], [gallery[c] for c in columns], similarity_thr
            )
    scores += _compute_motion_scores(queries, gallery)
    is_earlier = last_steps < np.array([query.first_step for query in queries])[:, None]
    return np.where(is_earlier, scores, -np.inf)


def _compute_appearance_scores(
    queries: Sequence[Identity], cohort: Sequence[Identity], similarity_thr: float
) -> np.ndarray:
    """Return [Q, C] similarities less their thresholds, within one class that has C identities."""
    weights = np.array([item.weight for item in cohort])
    steps = np.array([(item.first_step, item.last_step) for item in cohort])
    features = _normalize_embeddings(cohort)
    scores = []
    for query in queries:
        index = cohort.index(query)
        similarities = features @ features[index]
        sample_penalties = SMALL_SAMPLE_PENALTY / np.minimum(query.weight, weights).clip(0.25)
        thresholds = similarity_thr + SMALL_GALLERY_PENALTY / (len(cohort) - 1) + sample_penalties
        is_earlier = steps[:, 1] < query.first_step
        if (similarities - thresholds)[is_earlier].max(initial=-np.inf) > -PROXIMITY_BONUS:
            distractors = _compute_distractor_similarities(index, similarities, features, steps)
            thresholds = np.maximum(thresholds, DISTRACTOR_RATIO * distractors)
        scores.append(similarities - thresholds)
    return np.array(scores)


def _compute_distractor_similarities(
    index: int, similarities: np.ndarray, features: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return [C]: how much one distractor resembles both identity `index` and each candidate.

    A distractor was visible together with either of the two, so it is another individual.

    Args:
        similarities: [C] of identity `index` to every identity.
        features: [C, D] unit vectors.
        steps: [C, 2] the first and the last step of each identity's latest track.
    """
    order = np.argsort(-similarities)
    neighbors = order[order != index][:MAX_DISTRACTORS]  # [K]
    is_concurrent = (steps[neighbors, :1] <= steps[:, 1]) & (steps[neighbors, 1:] >= steps[:, 0])
    is_distractor = is_concurrent | is_concurrent[:, [index]]  # [K, C]
    is_distractor[np.arange(len(neighbors)), neighbors] = False
    pair_similarities = np.minimum(similarities[neighbors, None], features[neighbors] @ features.T)
    return pair_similarities.max(0, where=is_distractor, initial=-1.0)


def _normalize_embeddings(cohort: Sequence[Identity]) -> np.ndarray:
    """Return [C, D + 1] unit vectors: the embeddings less their mean, and one constant.

    The mean holds what the class and the scene have in common. With few identities it also holds
    the individuals themselves, and centering alone would make two views of one object opposite.
    The constant restores the variance that is expected to be lost in this way.
    """
    embeddings = np.array([item.embedding for item in cohort])
    weights = np.array([min(item.weight, 3.0) for item in cohort], np.float32)
    centered = embeddings - weights @ embeddings / weights.sum()
    constant = np.full((len(cohort), 1), (PRIOR_VARIANCE / (len(cohort) - 1)) ** 0.5, np.float32)
    features = np.hstack([centered, constant])
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def _compute_motion_scores(queries: Sequence[Identity], gallery: Sequence[Identity]) -> np.ndarray:
    """Return [Q, G]: positive where a query starts near an identity's end, negative for a jump."""
    first_boxes = np.array([query.first_box for query in queries])[:, None]
    last_boxes = np.array([item.last_box for item in gallery])
    sizes = (last_boxes[:, 2:] - last_boxes[:, :2]).mean(1).clip(1)
    distances = np.abs(first_boxes - last_boxes).mean(-1) / sizes
    first_times = np.array([query.first_time for query in queries])[:, None]
    gaps = np.clip(first_times - np.array([item.last_time for item in gallery]), 0, None)
    proximities = np.exp(-np.square(distances) - gaps / PROXIMITY_SECONDS)
    speeds = distances / (1 + gaps)
    jumps = -np.expm1(-np.square(speeds)) * np.exp(-gaps / JUMP_SECONDS)
    # Objects do jump at a cut. A third track that spans the gap shows that there was none.
    first_steps, last_steps = np.array([(item.first_step, item.last_step) for item in gallery]).T
    shot_starts = np.array([first_steps[last_steps >= query.first_step].min() for query in queries])
    is_same_shot = shot_starts[:, None] <= last_steps
    return PROXIMITY_BONUS * proximities - JUMP_PENALTY * jumps * is_same_shot
