"""Models typed in as bare functions."""

import math
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from _catalogue import DESIGNS
from numpy.testing import assert_allclose

from eigenmef import EigenMEF
from eigenmef.exceptions import EstimationError, ModelError
from eigenmef.models import CIR, Diffusion, Tan, Vasicek


def gap(first, second):
    """The largest difference of two fits, in standard errors."""
    return np.abs((first.point - second.point) / first.errors)[list(first.free)].max()


@pytest.fixture(scope="module")
def path():
    return DESIGNS["CIR"].simulate(0, nobs=400)


@pytest.mark.parametrize("name", DESIGNS)
def test_typed_equals_catalogue_and_recovers_the_truth(name):
    design = DESIGNS[name]
    path = design.simulate(0)
    fit = EigenMEF(design.model).fit(path)
    assert gap(fit, EigenMEF(design.typed).fit(path)) < 0.01
    assert_allclose((fit.params - pd.Series(design.params)) / fit.bse, 0, atol=3.5)


@pytest.mark.parametrize("eps", [1e-2, 1e-6])
@pytest.mark.parametrize(
    ("name", "x0"),
    [
        ("Tan", 1.0),
        ("RadialOU", 3.0),
        ("CIR", 0.2),
        ("Logistic", 1),
        ("DoubleWell", 0.2),
    ],
)
def test_typed_equals_catalogue_under_small_noise(name, x0, eps):
    design = DESIGNS[name]
    path = design.simulate(0, eps=eps, x0=x0, nobs=20, dt=0.1)
    fit = EigenMEF(design.model).fit(path, eps)
    assert gap(fit, EigenMEF(design.typed).fit(path, eps)) < 0.1
    truth = pd.Series(design.params).drop("eps")
    assert_allclose((fit.params - truth) / fit.bse, 0, atol=3.5)


@pytest.mark.parametrize("series", ["tbill", "nok_per_gbp", "vix"])
@pytest.mark.parametrize("name", [n for n in DESIGNS if n not in ("Tan", "Jacobi")])
def test_real_series_fit_or_say_what_is_not_identified(request, series, name):
    data, design = request.getfixturevalue(series), DESIGNS[name]
    try:
        fit = EigenMEF(design.model).fit(data)
    except EstimationError as error:
        assert name in ("PearsonIV", "FisherSnedecor")
        assert "tail" in str(error) and "not identified" in str(error)
        return
    assert gap(fit, EigenMEF(design.typed).fit(data)) < 0.01
    assert np.isfinite([fit.llf, *fit.bse]).all()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_walk_has_the_same_root_on_either_side_of_zero(seed):
    walk = 50 + np.random.default_rng(seed).normal(0.05, 1, 500).cumsum()
    closed = EigenMEF(Vasicek()).fit(walk, dt=0.01)
    assert gap(closed, EigenMEF(DESIGNS["Vasicek"].typed).fit(walk, dt=0.01)) < 1e-3


@pytest.mark.parametrize(
    "volatility",
    [
        lambda x: math.sqrt(x),
        lambda x: x**0.5 if x > 0 else 0.0,
        lambda x: np.sqrt(max(x, 0)),
        lambda x: np.sqrt(np.max(x)),
        lambda x, power=0.5: x**power,
    ],
)
def test_functions_that_are_not_vectorised(path, volatility):
    model = Diffusion(lambda x, kappa, mu: float(kappa * (mu - x)), volatility)
    assert gap(EigenMEF(CIR()).fit(path), EigenMEF(model).fit(path)) < 1e-3


def test_a_function_that_writes_to_its_argument_changes_nothing(path):
    def drift(x, kappa, mu):
        x -= mu
        return -kappa * x

    assert (
        gap(EigenMEF(Vasicek()).fit(path), EigenMEF(Diffusion(drift)).fit(path)) < 1e-3
    )


def test_a_scale_of_its_own_takes_the_place_of_eps(path):
    model = Diffusion(lambda x, kappa, mu: kappa * (mu - x), lambda x, s: s * x**0.5)
    with pytest.raises(EstimationError, match="s, eps are not identified.*eps=1"):
        EigenMEF(model).fit(path)
    fit, cir = EigenMEF(model).fit(path, 1), EigenMEF(CIR()).fit(path)
    assert_allclose(fit.params, cir.params, rtol=1e-5)


@pytest.mark.parametrize(
    ("drift", "volatility", "message"),
    [
        (lambda x, a: a * np.log(x - 0.05), None, "drift must be finite.* at x = "),
        (lambda x, a: a * math.log(x - 0.05), None, "drift must be finite"),
        (lambda x, a: np.nan, None, "drift must be finite"),
        (lambda x, a: -a * x, lambda x: x - 0.05, "volatility must be positive"),
        (lambda x, a: -a * x, lambda x: 0, "volatility must be positive"),
        (lambda x, a: -a * x, lambda x, g: -(x**g), "volatility must be positive"),
        (lambda x, a: None, None, "real numbers"),
        (lambda x, a: [a, a], None, "one number"),
        (lambda x, a: a[0] * x, None, "raised IndexError"),
    ],
)
def test_unusable_functions_are_named(path, drift, volatility, message):
    with pytest.raises(ModelError, match=message):
        EigenMEF(Diffusion(drift, volatility)).fit(path)


@pytest.mark.parametrize(
    ("drift", "names"),
    [(lambda x, a, b: -(a + b) * x, "a, b are"), (lambda x, a, b: -a * x, "b is")],
)
def test_redundant_parameters_are_named(path, drift, names):
    with pytest.raises(EstimationError, match=f"{names} not identified"):
        EigenMEF(Diffusion(drift)).fit(path)


def tan_with(eigenfunction, eigenvalue):
    return Diffusion(
        lambda x, theta: -theta * np.tan(x),
        eigenfunction=eigenfunction,
        eigenvalue=eigenvalue,
    )


def test_a_users_eigenpair_is_used_if_right_and_refused_if_wrong():
    path = DESIGNS["Tan"].simulate(0, nobs=300)
    right = tan_with(lambda x: -3 * np.sin(x), lambda theta, eps: theta + eps**2 / 2)
    fit, expected = EigenMEF(right).fit(path), EigenMEF(Tan()).fit(path)
    assert gap(expected, fit) < 1e-3
    assert_allclose(fit.bse, expected.bse, rtol=1e-3)
    for wrong in (
        tan_with(lambda x: np.sin(x), lambda theta: theta),
        tan_with(lambda x: x, lambda theta, eps: theta + eps**2 / 2),
        tan_with(np.sin, 2.0),
    ):
        with pytest.raises(ModelError, match="L phi = -lambda phi"):
            EigenMEF(wrong).fit(path)


def test_an_eigenfunction_may_hold_parameters(path):
    model = Diffusion(
        lambda x, kappa, mu: kappa * (mu - x),
        np.sqrt,
        eigenfunction=lambda x, mu: x - mu,
        eigenvalue=lambda kappa: kappa,
    )
    fit = pickle.loads(pickle.dumps(EigenMEF(model))).fit(path)
    assert gap(EigenMEF(CIR()).fit(path), fit) < 1e-3


def test_results_pickle_with_their_lambdas(path):
    fit = EigenMEF(DESIGNS["CIR"].typed).fit(path)
    text = str(fit.summary())
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == text


def test_a_model_that_cannot_pickle_says_why():
    lock = threading.Lock()
    with pytest.raises(ModelError, match="cannot be pickled.*drift"):
        pickle.dumps(Diffusion(lambda x, a: -a * x * bool(lock)))
