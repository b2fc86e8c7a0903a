"""The sandwich's corrections, against statsmodels and known processes."""

import numpy as np
import pytest
import statsmodels.api as sm
from _coverage_designs import stochastic, vasicek
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from statsmodels.stats.sandwich_covariance import S_hac_simple

from eigenmef import EigenMEF
from eigenmef.estimation.dependence import (
    autocovariances,
    is_serially_correlated,
    kernel_sum,
    long_run_from,
)
from eigenmef.models import Vasicek


def fit_of(design, seed=0, **options):
    path = design.simulate(np.random.default_rng(seed))
    return path, EigenMEF(Vasicek()).fit(path, **design.options, **options)


@given(st.sampled_from([3, 50, 2**14, 2**14 + 3, 40_000]), st.integers(0, 40))
def test_the_kernel_sum_is_statsmodels(size, lags):
    scores = np.random.default_rng(lags).standard_normal((2, size))
    ours = kernel_sum(lambda rows: scores[:, rows], size, lags)
    np.testing.assert_allclose(ours, S_hac_simple(scores.T, lags), atol=1e-11 * size)


@pytest.mark.parametrize(
    ("ours", "theirs", "tolerance"),
    [
        ({"cov_type": "robust"}, {"cov_type": "HC3"}, 1e-9),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 12}},) * 2 + (2e-3,),
    ],
)
def test_the_error_of_kappa_is_the_regressions(ours, theirs, tolerance):
    path, fit = fit_of(vasicek(2, 20, ar=-0.2), **ours)
    peer = sm.OLS(path[1:], sm.add_constant(path[:-1])).fit(**theirs)
    expected = peer.bse[1] / peer.params[1] / fit.dt
    assert fit.bse["kappa"] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(("ar", "ma"), [(0.4, 0), (-0.3, 0), (0, -0.5)])
def test_the_long_run_ratio_of_known_processes(ar, ma):
    noise = np.random.default_rng(0).standard_normal(200_000)
    ratio = long_run_from(autocovariances(lfilter([1, ma], [1, -ar], noise), 10))
    expected = (1 + ma) ** 2 / (1 + ma**2) * (1 + ar) / (1 - ar)
    assert ratio == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("ar", [-0.2, 0.2])
def test_correlation_of_either_sign_widens_the_default_errors(ar):
    design = vasicek(1, 20, ar=ar)
    default, robust = fit_of(design)[1], fit_of(design, cov_type="robust")[1]
    assert default.cov_type == "HAC"
    assert (default.bse / robust.bse).iloc[:2].between(1.1, 1.35).all()


def test_correlation_beyond_the_first_lag_is_found():
    noise = np.random.default_rng(0).standard_normal(5000)
    assert is_serially_correlated(lfilter([1, 0, 0.15, 0.15], [1], noise))


def test_clustered_volatility_is_not_correlation_but_widens_the_error_of_eps():
    design = vasicek(1, 10, shocks=stochastic(5, 2))
    fits = [fit_of(design, seed)[1] for seed in range(60)]
    assert np.mean([fit.cov_type == "HAC" for fit in fits]) <= 0.05
    spread = np.std([fit.eps for fit in fits])
    assert np.median([fit.bse["eps"] for fit in fits]) == pytest.approx(spread, rel=0.3)


def test_shocks_of_one_size_do_not_make_eps_certain():
    steps = np.random.default_rng(0).choice([-1.0, 1.0], 2000)
    fit = EigenMEF(Vasicek()).fit(steps.cumsum(), dt=1)
    assert fit.bse["eps"] == pytest.approx(fit.eps / np.sqrt(2 * 2000), rel=0.1)
