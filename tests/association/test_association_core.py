import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from ovtr.association import motion
from ovtr.association.geometry import solve_assignment
from ovtr.association.matcher import Matcher, MatcherState
from ovtr.association.network import AffinityScorer, Pairs, create_scorers, load_shipped_arrays
from ovtr.association.records import BoxDetections
from ovtr.association.revision import MatchedFrame, Reviser, compute_futures
from ovtr.association.smoothing import Smoother, TrackSamples
from ovtr.models.trackers.affinity.network import AffinityNetwork


@pytest.mark.parametrize("max_dense_size", [0, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_the_assignment_is_optimal(monkeypatch, seed, max_dense_size):
    monkeypatch.setattr("ovtr.association.geometry.MAX_DENSE_SIZE", max_dense_size)
    rng = np.random.default_rng(seed)
    gains = rng.normal(size=(12, 9)) * (rng.random((12, 9)) < 0.5)
    rows, columns = np.nonzero(gains)
    matches = solve_assignment(rows, columns, gains[rows, columns])
    assert len(set(rows[matches])) == len(set(columns[matches])) == len(matches)
    optimum = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert gains[rows, columns][matches].sum() == pytest.approx(optimum, abs=0.01)


def test_the_regression_recovers_a_velocity_from_irregular_times():
    times = [0, 0.1, 0.5, 0.6, 1.4, 1.5, 2.3, 2.6]
    values = [np.full((1, motion.CHANNEL_COUNT), 5 + 30 * time) for time in times]
    moments = motion.create_moments(values[0])
    for gap, value in zip(np.diff(times), values[1:], strict=True):
        moments = motion.advance_moments(moments, np.array([gap])) + motion.create_moments(value)
    np.testing.assert_allclose(motion.fit_endpoints(moments, values[-1]).velocity, 30, rtol=0.05)


def test_numpy_inference_equals_the_module():
    network, rng = AffinityNetwork(7), np.random.default_rng(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    features, priors = rng.normal(size=(30, 7)).astype("f4"), rng.normal(size=30).astype("f4")
    rows, columns = rng.integers(6, size=(2, 30))
    scorer = AffinityScorer({key: value.numpy() for key, value in network.state_dict().items()})
    expected = network(*map(torch.from_numpy, (features, rows, columns, priors)))[1].detach()
    logits = scorer(Pairs(features, rows, columns, rows, columns, priors))
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_futures_are_the_regression_of_the_later_observations():
    matcher, state = Matcher(*create_scorers(load_shipped_arrays())), MatcherState()
    tables = []
    for time in np.arange(20) / 10:
        boxes = np.array([[0, 0, 40, 100.0]]) + 30 * time * np.array([1, 0, 1, 0])
        tables.append(matcher.match_frame(state, BoxDetections(boxes, np.array([0.9])), time))
    first, *_, last = compute_futures(tables)
    backward_velocity = motion.fit_endpoints(first.moments, tables[0].values).velocity[0, :, 0]
    np.testing.assert_allclose(backward_velocity, -30, rtol=0.1)
    assert last.moments[0, :, 0].tolist() == [1, 1, 1]


def test_the_second_pass_follows_the_revision_scorer_and_returns_every_frame():
    def reject_link_to_observation_10(pairs):
        return np.where(pairs.targets == 10, -50.0, pairs.priors)

    matcher = Matcher(create_scorers(load_shipped_arrays())[0], reject_link_to_observation_10)
    state, reviser, revised = MatcherState(), Reviser(matcher), []
    for time in np.arange(30) / 10:
        detections = BoxDetections(np.array([[0, 0, 40, 100.0]]), np.array([0.9]))
        observations = matcher.match_frame(state, detections, time)
        assert observations.track_ids.tolist() == [0]
        tables = reviser.push_frame(MatchedFrame(time, None, None, observations))
        assert all(table.times[0] <= time - 1 for table in tables)
        revised += tables
    track_ids = [table.track_ids.item() for table in revised + reviser.flush_frames()]
    assert len(track_ids) == 30 and track_ids[:11] == [0] * 10 + [1]


def test_smoothing_has_no_lag_removes_noise_and_keeps_tracks_apart():
    times = np.arange(60) / 25
    path = np.array([0.1, 0.4, 0.2, 0.5]) + (0.1 * times**2)[:, None] * [1, 0, 1.1, 0.1]
    expected, ones = np.concatenate([path, path + 0.3]), np.ones(120)
    noisy = expected + np.random.default_rng(0).normal(0, 0.004, expected.shape)
    steps = np.diff(expected, axis=0, prepend=expected[:1])
    samples = TrackSamples(np.repeat([3, 8], 60), np.tile(times, 2), noisy, ones, ones, steps, ones)
    errors = Smoother()(samples) - expected
    assert errors.std() < 0.6 * 0.004 and abs(errors.mean()) < 0.001
