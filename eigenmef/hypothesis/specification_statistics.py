"""The four components of the specification test, and their null laws."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.results import EigenMEFResults
from eigenmef.hypothesis.sensitivity import bounded_powers, check_finite
from eigenmef.hypothesis.specification_regression import (
    Regression,
    Regressors,
    block_scores,
    is_clear,
)
from eigenmef.hypothesis.specification_shape import Shape
from eigenmef.hypothesis.standardized import SMALLEST_PVALUE
from eigenmef.hypothesis.surrogates import Persistence, scores_on
from eigenmef.hypothesis.verdicts import Component, smallest_of
from eigenmef.models.density import normal_scores

COMPONENTS = ("drift", "volatility", "shape", "serial dependence")
_STAND_INS, _STAND_IN_STEPS = 1000, 50
# Past this reversion over the span, the drift's scores have their textbook law.
_STATIONARY = 50


class Findings(NamedTuple):
    """The figures that say how the shape and the serial dependence fail."""

    shape: Shape
    #: The p-values of the lags in the regressions of the scores and of their sizes.
    lag_pvalues: tuple[float, float]


def fitted_scores(fit: EigenMEFResults) -> FloatArray:
    sample = fit.sample
    transitions = sample.start, sample.end, sample.steps
    scores = normal_scores(fit.diffusion, fit.point, *transitions)
    np.clip(scores, -1e12, 1e12, out=scores)
    check_finite(fit, scores)
    return scores


def rounding_shares(fit: EigenMEFResults) -> FloatArray | None:
    """The negative autocorrelation that rounding to the tick gives the scores."""
    sample = fit.sample
    if not sample.tick:
        return None
    ratios = (sample.local_tick / fit.volatility(sample.start)) ** 2 / sample.steps
    ratios[1:] *= sample.start[1:] == sample.end[:-1]
    # Under a tick wider than the moves, the error is no longer independent noise.
    return np.minimum(ratios, 1.0) / 12


def examine(
    fit: EigenMEFResults, scores: FloatArray, rng: np.random.Generator
) -> tuple[dict[str, Component], Findings]:
    regressors = Regressors(fit, scores, rounding_shares(fit))
    mean, sizes = regressors.regressions()
    drift, lags, volatility, clusters = block_scores(mean, sizes)
    if is_clear(volatility) or is_clear(clusters):
        # Uneven sizes are divided out, so that they do not pass for other faults.
        scales = regressors.fitted_scales(sizes)
        mean, sizes = regressors.regressions(scales)
        drift, lags = block_scores(mean, sizes)[:2]
        scores = np.divide(scores, scales, out=scales)
    persistence = Persistence.of(fit.sample, regressors.scale, regressors.scores)
    if persistence.rate < _STATIONARY:
        drift = _allow_for_persistence(drift, mean, persistence, rng)
    shape = Shape.of(scores)
    parts = (
        _component(drift, mean.dof),
        _component(volatility, sizes.dof),
        _shape_component(shape),
        _component(np.append(lags, clusters), mean.dof + sizes.dof),
    )
    lag_pvalues = _component(lags, mean.dof)[2], _component(clusters, sizes.dof)[2]
    return dict(zip(COMPONENTS, parts, strict=True)), Findings(shape, lag_pvalues)


def _component(scores: FloatArray, dof: int) -> Component:
    statistic, df = float(scores @ scores), len(scores)
    pvalue = float(fdtrc(df, dof, statistic / df))
    return Component(statistic, df, max(pvalue, SMALLEST_PVALUE))


def _shape_component(shape: Shape) -> Component:
    squares = shape.skewness_score**2, shape.kurtosis_score**2
    return Component(max(squares), 2, smallest_of(chdtrc(1, squares)))


def _allow_for_persistence(
    scores: FloatArray,
    mean: Regression,
    persistence: Persistence,
    rng: np.random.Generator,
) -> FloatArray:
    """Standardize by the stand-ins' law, given that their estimates are the fit's."""
    shocks: Floats = rng.standard_normal((_STAND_IN_STEPS, _STAND_INS), np.float32)
    powers = bounded_powers(persistence.states(shocks), mean.degree)
    draws = mean.turn.T @ scores_on(powers, shocks)
    root = np.linalg.cholesky(np.cov(draws))
    observed = np.append(np.zeros(len(draws) - len(scores)), scores)
    return np.linalg.solve(root, observed - draws.mean(axis=1))[-len(scores) :]
