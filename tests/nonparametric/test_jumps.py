"""Dating jumps, and the steps that standardize the moves."""

import numpy as np
import pandas as pd
import pytest
from _test_designs import brownian, cir, double_well, intraday, ornstein_uhlenbeck
from numpy.polynomial import chebyshev
from scipy import stats

from eigenmef.hypothesis import DiffusionHypothesisTest
from eigenmef.nonparametric.jumps import detect_jumps
from eigenmef.nonparametric.local_volatility import Window, run_variances
from eigenmef.nonparametric.polynomials import best_polynomial, chebyshev_rows
from eigenmef.nonparametric.rank_bins import RankBins
from eigenmef.nonparametric.standardized_moves import standardize
from eigenmef.nonparametric.volatility_patterns import step_offset
from eigenmef.sample import as_sample


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def jump_rows(data):
    sample = as_sample(data)
    return list(sample.positions[detect_jumps(sample)] + 1)


@pytest.mark.parametrize(
    "jumps",
    [
        {1: 10},
        {1000: -10},
        {100: 1e9},
        {100: 1e6, 101: -1e6},
        {100: 1e4, 102: 9},
        {100: 50, 101: 12, 103: -9},
        dict.fromkeys(range(100, 110, 2), 30),
    ],
)
def test_every_jump_is_dated_and_hides_no_other(rng, jumps):
    path = brownian(rng, 1000)
    for row, size in jumps.items():
        path[row:] += size
    assert jump_rows(path) == list(jumps)


def test_the_mask_is_what_the_test_lists(rng):
    path = rng.standard_t(3, 2000).cumsum()
    path[500:510] = np.nan
    listed = list(DiffusionHypothesisTest(path).run().jumps.index)
    sample = as_sample(path)
    assert listed and listed == list(sample.end_index[detect_jumps(sample)])
    assert detect_jumps(sample, 1e-4).sum() < len(listed)
    with pytest.raises(ValueError, match="alpha=5"):
        detect_jumps(sample, 5)


def test_a_move_across_a_hole_is_no_jump(rng):
    path = brownian(rng, 1000)
    path[500], path[501:] = np.nan, path[501:] + 50
    assert jump_rows(path) == []


@pytest.mark.parametrize("sigma", [1e-2, 1e-4])
def test_a_jump_far_smaller_than_the_drift_is_found(rng, sigma):
    first = double_well(rng, sigma, x0=3.0, n=100, dt=0.01)
    assert jump_rows(first) == []
    rest = double_well(rng, sigma, x0=first[-1] - 1.5 * sigma, n=400, dt=0.01)
    assert jump_rows(np.append(first[:-1], rest)) == [100]


def test_a_fast_transient_under_tiny_noise_is_no_jump(rng):
    assert jump_rows(cir(rng, 2, 1, 1e-8, n=500, dt=0.05, x0=5.0)) == []


def test_a_seasonal_drift_is_taken_out(rng):
    path = brownian(rng) + 100 * np.sin(np.arange(5001) / 40)
    moves = standardize(as_sample(path))
    assert moves.detrended
    assert stats.kurtosis(moves.scores) == pytest.approx(0, abs=0.3)


def test_daily_news_is_a_pattern_but_one_days_is_a_jump(rng):
    prices = intraday(rng, smile=2, news=6)
    assert jump_rows(prices) == []
    prices.iloc[2020:] += 10
    assert jump_rows(prices) == [2020]


def test_scores_follow_students_law(rng):
    moves = standardize(as_sample(cir(rng, n=40_000)))
    assert stats.kstest(moves.scores, "t", (moves.window.dof,)).pvalue > 0.01


@pytest.mark.parametrize("reach", [8, 64])
def test_the_window_equals_a_rolling_sum_without_its_centre(rng, reach):
    moves, width = rng.standard_normal(40_000), 2 * reach + 1
    sums = pd.Series(moves**2).rolling(width, center=True).sum().bfill().ffill()
    expected = moves / np.sqrt((sums - moves**2) / (2 * reach))
    Window(reach, 0.0).divide(moves, moves**2)
    assert moves == pytest.approx(expected.to_numpy())


def test_the_window_narrows_and_measures_wandering_volatility(rng):
    squares = rng.standard_normal(200_000) ** 2
    assert Window.chosen_for(squares).dof == pytest.approx(128, rel=0.05)
    logs = ornstein_uhlenbeck(rng, 0.01, len(squares) - 1, dt=1.0)
    window = Window.chosen_for(squares * np.exp(logs))
    # Means of k steps of a walk with variance s differ by a variance of 2 s k / 3.
    assert window.reach == 8
    assert 4 * window.wander == pytest.approx(2 * 0.02 * 8 / 3, rel=0.15)


def test_run_variances_are_unbiased(rng):
    assert run_variances(rng.normal(0, 3, 400_005)).mean() == pytest.approx(9, rel=0.02)


@pytest.mark.parametrize("noise", [0.0, 0.45])
def test_the_step_offset_is_the_variance_that_noise_adds(rng, noise):
    steps = rng.exponential(size=10_000)
    moves = np.sqrt(steps + 2 * noise**2) * rng.standard_normal(len(steps))
    assert step_offset(moves, steps) == pytest.approx(2 * noise**2, abs=0.01)


def test_the_polynomial_is_numpys_at_the_true_degree(rng):
    places = rng.uniform(-1, 1, 500)
    response = places**3 + rng.normal(0, 0.05, 500)
    rows = np.vstack([chebyshev_rows(places, 1.0, 9), response])
    coefficients, _ = best_polynomial(rows @ rows.T, 500, 12.0)
    assert coefficients == pytest.approx(chebyshev.chebfit(places, response, 3))


def test_rank_bins_are_even_and_ordered(rng):
    states = np.exp(rng.standard_normal(6400))
    bins = RankBins.of(states)
    assert np.abs(bins.counts - 100).max() <= 1
    assert (np.diff(bins.labels[states.argsort()].astype(int)) >= 0).all()
