"""Dating jumps, and the steps that standardize the moves."""

import numpy as np
import pandas as pd
import pytest
from _test_designs import brownian, cir, double_well, intraday, ornstein_uhlenbeck
from numpy.polynomial import chebyshev
from scipy import stats

from eigenmef.hypothesis import DiffusionHypothesisTest
from eigenmef.nonparametric.jumps import past_deviations, without_jumps
from eigenmef.nonparametric.local_volatility import Window, run_variances
from eigenmef.nonparametric.polynomials import best_polynomial, chebyshev_rows
from eigenmef.nonparametric.rank_bins import RankBins
from eigenmef.nonparametric.standardized_moves import SPREAD, standardize
from eigenmef.nonparametric.volatility_patterns import LevelPattern, step_offset
from eigenmef.sample import as_sample


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def jump_rows(data):
    sample = as_sample(data)
    return list(np.setdiff1d(sample.positions, without_jumps(sample).positions) + 1)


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


def test_past_deviations_equal_the_recursion(rng):
    sizes = np.abs(rng.standard_t(3, 20_000))
    found = past_deviations(sizes, sizes > 0)
    past, expected = [found[0] * stats.halfnorm.mean()] * 256, []
    for size in sizes:
        mean = max(sum(past[-16:]) / 16, sum(past[-256:]) / 256)
        expected.append(mean * (np.pi / 2) ** 0.5)
        past.append(min(size, 4 * expected[-1]))
    assert found == pytest.approx(expected, rel=1e-4)


def test_past_deviations_do_not_look_ahead(rng):
    sizes = np.abs(rng.standard_cauchy(1000))
    whole = past_deviations(sizes, sizes > 0)
    for stop in (50, 333):
        assert (past_deviations(sizes[:stop], sizes[:stop] > 0) == whole[:stop]).all()


def test_turmoil_after_a_jump_and_a_peg_long_before_do_not_hide_it(rng):
    moves = rng.standard_normal(4000)
    moves[:1500] *= np.exp(rng.normal(-4, 2, 150)).repeat(10)
    moves[3000] = 10
    moves[3001:3060] *= 4
    assert 3000 in jump_rows(moves.cumsum())


def test_a_volatility_that_is_steep_in_the_level_hides_no_jump_and_makes_few(rng):
    paths = [np.exp(ornstein_uhlenbeck(rng, 20, 2000)) for _ in range(40)]
    assert sum(bool(jump_rows(path)) for path in paths) <= 4
    # Over the deviation at its midpoint, no rise could score above 5.2.
    for path in paths[:5]:
        assert 2001 in jump_rows(np.append(path, 30 * path.max()))


def test_a_move_over_the_deviation_along_it_is_the_move_of_lampertis_transform():
    proportional = LevelPattern(np.array([1.0, 9.0]), np.array([1.0, 9.0]))
    start, end = np.array([2.0, 8.0]), np.array([5.0, 3.0])
    found = (end - start) / proportional.along(start, end)
    assert found == pytest.approx(np.log(end / start), rel=1e-3)


@pytest.mark.parametrize("before", [0, 300])
def test_the_end_of_a_peg_is_the_only_jump(rng, before):
    # Neither the float after it nor earlier visits to its level look like jumps.
    found = []
    for _ in range(40):
        earlier, later = rng.standard_normal(before), rng.standard_normal(500)
        found.append(jump_rows(np.r_[earlier, np.zeros(500), 40, later].cumsum()))
    assert all(before + 500 in rows for rows in found)
    assert np.mean([len(rows) > 1 for rows in found]) <= 0.05


def test_the_spread_of_a_coarse_move_offsets_what_rounding_adds(rng):
    # A quote that moves on one day in six has the largest fourth cumulant, 1/12.
    moves = rng.choice([-1.0, 0, 1], 200_000, p=[1 / 12, 5 / 6, 1 / 12])
    spread = rng.choice([-1.0, 0, 1], 200_000, p=[SPREAD / 2, 1 - SPREAD, SPREAD / 2])
    assert stats.kstat(moves, 4) == pytest.approx(1 / 12, abs=0.005)
    assert stats.kstat(moves + spread, 4) == pytest.approx(0, abs=0.015)


def test_what_is_left_out_is_what_the_test_lists(rng):
    path = rng.standard_t(3, 2000).cumsum()
    path[500:510] = np.nan
    listed = list(DiffusionHypothesisTest(path).run().jumps.index)
    assert listed and listed == list(
        without_jumps(as_sample(path)).dropped.query('reason == "jump"').index
    )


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
    assert moves.even.detrended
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
    assert 4 * window.excess_error == pytest.approx(2 * 0.02 * 8 / 3, rel=0.15)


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
    states = np.exp(rng.standard_normal(6300))
    bins = RankBins.of(states)
    assert np.abs(bins.counts - 100).max() <= 1
    assert (np.diff(bins.labels[states.argsort()].astype(int)) >= 0).all()


@pytest.mark.parametrize("count", [50, 999, 40_000])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_reflection_reverses_the_rank_bins(rng, count, decimals):
    states = rng.exponential(size=count).round(decimals)
    bins, reflected = RankBins.of(states), RankBins.of(7 - states)
    assert (bins.labels + reflected.labels == bins.size - 1).all()
