"""A fit's normal scores, accurate enough to test, and their error from rounding."""

from __future__ import annotations

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.estimation.results import EigenMEFResults
from eigenmef.hypothesis.sensitivity import check_finite
from eigenmef.models.density import normal_scores
from eigenmef.models.grid import Grid, count_substeps, place_nodes
from eigenmef.models.lamperti import Lamperti
from eigenmef.models.laws import exact_law

_NODES = 33
# Within this many deviations of an end, the density's own truncation gives the shape.
_CLEARANCE = 2.5


def fitted_scores(fit: EigenMEFResults) -> FloatArray:
    sample = fit.sample
    transitions = sample.start, sample.end, sample.steps
    scores = normal_scores(fit.diffusion, fit.point, *transitions)
    np.clip(scores, -1e12, 1e12, out=scores)
    check_finite(fit, scores)
    if exact_law(fit.diffusion, fit.point) is None:
        _remove_skew(fit, scores)
    return scores


def _remove_skew(fit: EigenMEFResults, scores: FloatArray) -> None:
    """Correct the approximate law, which is normal in Lamperti's coordinate.

    A curved drift skews a long step even there. That barely moves a likelihood, but
    a test would find it.
    """
    model, point, sample = fit.diffusion, fit.point, fit.sample
    lamperti = Lamperti(model, point, sample.values)
    horizon = float(np.max(sample.steps))
    margin = _CLEARANCE * fit.eps * np.sqrt(sample.dt)
    probes = np.linspace(sample.start.min(), sample.start.max(), 1000)
    levels, (floor, ceiling) = lamperti.value(probes), lamperti.limits
    clear = probes[(levels > floor + margin) & (levels < ceiling - margin)]
    if len(clear) < 2:
        return
    states = place_nodes(fit.volatility, clear[0], clear[-1], _NODES)
    nodes, drift = lamperti.value(states), _lamperti_drift(fit, states)
    if not (np.isfinite(drift).all() and np.diff(nodes).min() > 0):
        return
    grid = Grid(nodes, horizon, max(count_substeps(nodes, drift, horizon), 6))
    cumulants = grid.cumulants(drift[None], np.full((1, _NODES), fit.eps**2), nodes, 4)
    for rows in blocks(sample.nobs):
        x, _, steps = fit.problem.transitions(rows)
        _, second, third, fourth = cumulants(lamperti.value(x), steps)[0]
        shape = np.nan_to_num([third / second**1.5, fourth / second**2]).clip(-1, 1)
        shape *= (x >= states[0]) & (x <= states[-1])
        scores[rows] -= _cornish_fisher(scores[rows].clip(-3.5, 3.5), *shape)


def _lamperti_drift(fit: EigenMEFResults, states: FloatArray) -> FloatArray:
    width = 0.01 * np.diff(states).min()
    rise = fit.volatility(states + width) - fit.volatility(states - width)
    slope = rise / width / 2
    return fit.eps * (fit.drift(states) / fit.volatility(states) - slope / 2)


def _cornish_fisher(
    score: FloatArray, skew: FloatArray, excess: FloatArray
) -> FloatArray:
    """How far a standardized value lies above its normal score."""
    square = score**2
    odd = excess / 24 * (square - 3) - skew**2 / 36 * (4 * square - 7)
    return skew / 6 * (square - 1) + score * odd


def rounding_shares(fit: EigenMEFResults) -> FloatArray | None:
    """The negative autocorrelation that rounding to the tick gives the scores."""
    sample = fit.sample
    if not sample.tick:
        return None
    ratios = (sample.local_tick / fit.volatility(sample.start)) ** 2 / sample.steps
    ratios[1:] *= sample.start[1:] == sample.end[:-1]
    # Under a tick wider than the moves, the error is no longer independent noise.
    return np.minimum(ratios, 1.0) / 12
