"""The Markov test: its parts against outside references, then size, power and words."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import study_markov as study
from _test_designs import brownian, double_well, on_weekdays, pure_jumps, walk
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import make_lsq_spline
from statsmodels.api import OLS, add_constant
from statsmodels.datasets import macrodata
from statsmodels.tsa.vector_ar.var_model import VAR

from eigenmef import MarkovTest, by_column, rolling
from eigenmef.exceptions import DataError, ModelError
from eigenmef.hypothesis.markov import moves as moves_module
from eigenmef.hypothesis.markov import statistics
from eigenmef.hypothesis.markov.spline import Spline, quantile_knots
from eigenmef.sample import as_sample

MARKOV = study.TUNED | study.HELD_OUT
NOT_MARKOV = study.NOT_MARKOV | study.NOT_MARKOV_HELD_OUT
DESIGNS = MARKOV | NOT_MARKOV


def draw(name, n=2500, seed=0):
    return DESIGNS[name](np.random.default_rng(seed), n=n)


def words(results):
    return " ".join(str(results.summary()).split())


def test_the_spline_is_scipys_least_squares_spline():
    rng = np.random.default_rng(0)
    x = np.sort(rng.lognormal(size=500))
    y, knots = np.sin(x) + rng.standard_normal(500), quantile_knots(x, 6)
    theirs = make_lsq_spline(x, y, np.r_[knots[0], knots, knots[-1]], k=1)
    np.testing.assert_allclose(y - Spline.at(x, knots).residuals(y), theirs(x))


def test_eigenvalues_are_those_of_statsmodels_autoregression():
    x = draw("OU, kappa dt = 0.5", 500)
    knots = quantile_knots(x, 5)
    hats = np.column_stack([np.interp(x, knots, row) for row in np.eye(len(knots))[1:]])
    ours = Spline.at(x[:-1], knots).eigenvalues(Spline.at(x[1:], knots))
    theirs = np.append(1, 1 / VAR(hats).fit(1).roots)
    np.testing.assert_allclose(np.poly(ours), np.poly(theirs), atol=1e-10)


def test_overlaps_count_the_pairs_in_a_run():
    runs = np.arange(12).repeat([1, 3, 200, 7, 1, 1, 81, 82, 2, 40, 5, 9])
    groups = runs % 3
    shares = 1 / np.bincount(groups)[groups]
    direct = [shares[j:] @ (runs[j:] == runs[:-j]) for j in statistics.LAGS]
    np.testing.assert_allclose(statistics._overlaps(groups), direct)


@pytest.mark.parametrize("rounding", [0.0, -20.0, -150.0])
def test_the_interval_null_is_a_noncentral_chi_square(rounding):
    forward, backward = np.random.default_rng(1).choice([-1.0, 1.0], (2, 401))
    joined, none = np.ones(400, bool), np.zeros(len(statistics.LAGS))
    found = statistics.Dependence(forward, backward, joined, none, none, rounding, 1)
    distance = (forward[1:] @ backward[:-1] - rounding / 2) / 20
    expected = stats.ncx2.sf(distance**2, 1, (rounding / 40) ** 2)
    statistic, df, pvalue = found.last().component
    assert pvalue == pytest.approx(expected) == stats.chi2.sf(statistic, df)


@pytest.mark.parametrize(
    ("observe", "correlation", "rejected"),
    [
        # Working (1960): (m**2 - 1) / (2 (2 m**2 + 1)) for means of m points.
        (lambda x, rng: x.reshape(-1, 4).mean(axis=1), 15 / 66, True),
        (lambda x, rng: x + rng.standard_normal(len(x)) / 3, -1 / 11, True),
        # Sheppard: rounding adds noise of variance tick**2 / 12.
        (lambda x, rng: np.round(x / 0.9), -0.81 / (12 + 2 * 0.81), False),
    ],
)
def test_the_last_correlation_has_its_closed_form(observe, correlation, rejected):
    rng = np.random.default_rng(0)
    results = MarkovTest(observe(brownian(rng, 199_999), rng)).run()
    found = results.components.loc["last move", "correlation"]
    assert found == pytest.approx(correlation, rel=0.08)
    assert (results.pvalue < 0.05) == rejected


def test_size():
    for n in (study.SHORT, study.LONG):
        rates = study.rejection_rates(MARKOV, 24, n=n)["5%"]
        assert 0.025 < rates.mean() < 0.07 and rates.max() <= 0.25


def test_power():
    rates = study.rejection_rates(study.NOT_MARKOV, 40)["5%"]
    assert rates.min() >= 0.9


@pytest.mark.parametrize(
    "design",
    [
        lambda rng, n: pure_jumps(rng, 0.02, n),
        lambda rng, n: brownian(rng, n) + 1e5 * (np.arange(n + 1) == n),
        lambda rng, n: brownian(rng, n) + 1e4 * (np.arange(n + 1) == n // 2),
        lambda rng, n: study.recursion(rng, n // 2, lambda x, e: 1.03 * x + e),
        lambda rng, n: double_well(rng, 0.01, 3.0, n=n),
    ],
    ids=["rare moves", "huge jump", "far level", "explosive", "curved drift"],
)
def test_what_strains_the_spline_is_seldom_rejected(design):
    rates = study.rejection_rates({"strained": design}, 30, n=1000)
    assert rates.loc["strained", "5%"] <= 0.2


def test_the_study_prints_a_design(capsys):
    study.main(["--paths", "2", "--only", "Cauchy"])
    header, row = capsys.readouterr().out.strip().splitlines()[1:]
    assert "250 rows" in header and row.startswith("Cauchy walk")


@given(
    st.sampled_from(sorted(DESIGNS)),
    st.sampled_from([-1.0, 1e-30, -0.37, 1e30]),
    st.floats(-50, 50),
    st.integers(0, 99),
)
def test_unit_sign_origin_step_and_seed_do_not_matter(name, factor, shift, seed):
    path = draw(name, 400, seed)
    before = path.copy()
    expected = MarkovTest(path).run().components
    other = factor * (path + shift * np.std(path))
    found = MarkovTest(other, dt=0.1).run(rng=seed).components
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-6)
    assert np.array_equal(path, before)


def test_a_geometric_walk_is_tested_in_logs():
    path = draw("Geometric, 20% a step")
    results, logs = MarkovTest(path).run(), MarkovTest(np.log(path)).run()
    assert "reads logarithms" in words(results) and "logarithms" not in words(logs)
    found, expected = (each.components["correlation"] for each in (results, logs))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_pieces_find_what_the_whole_series_does(monkeypatch):
    path = draw("OU, noise of a third of a move", 40_000)
    whole = MarkovTest(path).run().components["correlation"]
    monkeypatch.setattr(moves_module, "PIECE", 10_000)
    # A piece that stands still is passed over.
    pegged = as_sample(np.append(path, np.full(10_000, path[-1])), repeats="keep")
    for data in (path, pegged):
        found = MarkovTest(data).run().components["correlation"]
        np.testing.assert_allclose(found, whole, atol=0.002)


def test_no_move_crosses_a_hole():
    # Each session opens by undoing the last move of the one before.
    moves = np.random.default_rng(0).standard_normal((600, 4))
    moves[1:, 1] = -moves[:-1, 3]
    path = walk(moves.ravel())[1:].reshape(600, 4)
    holed = np.column_stack([path, np.full(600, np.nan)]).ravel()
    results = MarkovTest(holed).run()
    assert results.nobs == 1800 and results.components.pvalue["last move"] > 0.05


def test_long_moves_stay_inside_the_segments():
    path = np.round(brownian(np.random.default_rng(0), 4000) / 3)
    path[2000], path[2001:] = np.nan, path[2001:] + 500
    results = MarkovTest(path).run()
    moves = results._moves
    assert results.stride > 5 and np.count_nonzero(~moves.joined) == 1
    assert np.abs(moves.end - moves.start).max() < 0.02
    assert f"moves of {results.stride} rows each" in words(results)


def test_transitions_that_never_meet_leave_the_last_move_untested():
    sample = as_sample(brownian(np.random.default_rng(0), 600))
    apart = sample.without(np.arange(600) % 2 == 0, "every other")
    pvalues = MarkovTest(apart).run().components["pvalue"]
    assert pvalues["last move"] == 1 and pvalues.notna().all()
    assert "Only 0% of the moves follow" in words(MarkovTest(apart).run())


def test_the_calendar_is_read_from_the_dates():
    bars = study.bars(np.random.default_rng(0), 5000, 78, smile=3)
    assert "time of day" in words(MarkovTest(bars).run())
    assert MarkovTest(bars).run().pvalue > 0.05
    assert "earlier sizes" in MarkovTest(bars.to_numpy()).run().failures
    days = draw("Walk, Monday's variance tripled", 20_000)
    assert MarkovTest(days).run().pvalue > 0.05
    assert "pass them as the index" in words(MarkovTest(days.to_numpy()).run())


@pytest.mark.parametrize(
    ("name", "clearest", "said", "unsaid"),
    [
        ("OU, noise of a third of a move", "last move", 'observed="noisy"', "cluster"),
        ("Means of 21 days", "last move", 'observed="averages"', "clustered"),
        ("Momentum of 0.1", "last move", "There is momentum", "observed="),
        (
            "Two factors, kappa = 0.5 and 50",
            "earlier moves",
            "MultivariateOU",
            "np.sin",
        ),
        ("Log-normal volatility", "earlier sizes", "StochasticVol", "observed="),
    ],
)
def test_the_verdict_names_the_fault_and_its_cure(name, clearest, said, unsaid):
    results = MarkovTest(draw(name)).run()
    verdict = results.summary().verdict
    assert results.failures[0] == clearest
    assert said in verdict and unsaid not in verdict


@pytest.mark.parametrize(
    ("weight", "amount"),
    [(0.1, "does not explain"), (0.27, "can explain"), (0.9, "explains only a part")],
)
def test_the_words_and_the_advice_on_averaging_follow_the_correlation(weight, amount):
    shocks = np.random.default_rng(0).standard_normal(5000)
    said = words(MarkovTest(walk(shocks[1:] + weight * shocks[:-1])).run())
    assert amount in said and "moves themselves" not in said
    assert ('observed="averages"' in said) == (weight > 0.1)


def test_a_season_is_pointed_to_a_drift_in_time():
    season = 20 * np.sin(2 * np.pi * np.arange(2501) / 252)
    path = on_weekdays(draw("Random walk") + season)
    assert "lambda x, t," in MarkovTest(path).run().summary().verdict


def test_the_verdict_explains_a_correlation_that_a_fit_does_not_see():
    bill = macrodata.load_pandas().data["tbilrate"].to_numpy()
    said, moves = words(MarkovTest(bill).run()), np.diff(bill)
    plain = OLS(moves[1:], add_constant(np.c_[moves[:-1], bill[1:-1]])).fit().params[1]
    assert "is 0.42, with an error of 0.09" in said and "can explain" in said
    assert "is of bounded scores" in said and f"weigh most, is {plain:.2f}," in said


def test_results_print_plot_and_pickle():
    path = on_weekdays(draw("OU, tick of 0.8 deviations")).rename("$a_<b>")
    results = MarkovTest(path).run()
    assert "not rejected" in words(results) and "Rounding to the" in words(results)
    assert "&lt;b&gt;" in results.summary().as_html()
    assert pickle.loads(pickle.dumps(results)).pvalue == results.pvalue
    figure = results.plot()
    figure.canvas.draw()
    drawn = [axes.containers[1][0].get_height() for axes in figure.axes]
    assert drawn == pytest.approx(list(results.components["correlation"][::2]))
    plt.close(figure)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.sin(np.arange(50.0)), "at least 50"),
        (np.linspace(0, 1, 200), "no noise"),
        (0.98 ** np.arange(200), "no noise"),
        (np.arange(200.0) % 2, "no noise"),
    ],
)
def test_data_that_cannot_be_tested_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        MarkovTest(data).run()


def test_by_column_and_by_window():
    names = ["Random walk", "Momentum of 0.1"]
    frame = pd.DataFrame({name: draw(name) for name in names}).assign(flat=1.0)
    table = by_column(MarkovTest, frame, dt=0.01)
    assert (table["last_move_pvalue"] < 0.01).tolist() == [False, True, False]
    assert table["pvalue"].iloc[0] == MarkovTest(frame[names[0]]).run().pvalue
    assert "constant" in table.loc["flat", "error"]
    path = on_weekdays(draw(names[0], 599))
    windows = rolling(MarkovTest, path, 200, 200)
    alone = [MarkovTest(path[k : k + 200]).run().pvalue for k in (0, 200, 400)]
    assert windows["pvalue"].tolist() == pytest.approx(alone)
    with pytest.raises(TypeError, match="not an option of the Markov test"):
        by_column(MarkovTest, frame, bandwidth=1)


def test_a_bad_seed_is_refused():
    with pytest.raises(ModelError, match="rng"):
        MarkovTest(draw("Random walk", 100)).run(rng="a")


def test_the_bill_has_clustered_volatility_and_is_not_averaged(tbill):
    results = MarkovTest(tbill).run()
    assert results.failures[0] == "earlier sizes"
    assert "Averaging does not explain" in words(results)
    assert MarkovTest(100 - tbill).run().statistic == pytest.approx(results.statistic)


def test_monthly_means_of_the_bill_look_averaged(tbill):
    assert 'observed="averages"' in words(MarkovTest(tbill.resample("MS").mean()).run())


@pytest.mark.parametrize("levels", [[0, 1] * 60, np.eye(130)[61]])
def test_rows_that_are_constant_once_thinned_are_refused(levels):
    with pytest.raises(DataError, match="no noise"):
        MarkovTest(as_sample(levels, repeats="keep")).run()
