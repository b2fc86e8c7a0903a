"""Fisher's scoring on the residuals ``r = y - m`` and their products ``r r' - V``.

With Godambe's weights, a parameter of the drift solves ``sum(dm' V^-1 r) = 0``, and one
of the noise ``sum(tr(V^-1 dV V^-1 (r r' - V))) = 0``. The normal likelihood's score is
the sum of both, for every parameter.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._threads import one_thread
from eigenmef._types import FloatArray
from eigenmef.estimation.eigen.failures import unidentified
from eigenmef.estimation.eigen.solver import collinear
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution, solve_states
from eigenmef.estimation.systems.start import plainest, starting_point
from eigenmef.exceptions import EstimationError, ModelError
from eigenmef.inference.sandwich import balanced_inverse, hat_diagonal
from eigenmef.laws.closure import StepMoments, rows_at_once
from eigenmef.laws.process import steps_at
from eigenmef.models.system import Integrated

_MOST_PASSES = 60
# In standard errors: the last step, and the offsets of differences.
_TOLERANCE, _OFFSET = 0.02, 1e-4
# Where the drift jumps, the equations do too, and the steps stop shrinking.
_JUMP_TOLERANCE = 0.2
# Steps at which the noise's covariance must head for a singular one to be taken for it.
_PATIENCE = 3
# The log-likelihood that may be lost by holding a level at zero.
_MOST_LOSS = 10
_MANY_STATES, _SOME_ROWS = 4, 128


class Pass(NamedTuple):
    """The equations at a point; see `Solution`. ``leverage`` has a row a state."""

    point: FloatArray
    llf: float
    jacobian: FloatArray
    variance: FloatArray
    scores: FloatArray
    leverage: FloatArray
    std_resid: FloatArray


@solve_states.register
def _solve(model: Integrated, problem: Problem, start: Mapping[str, float]) -> Solution:
    with np.errstate(all="ignore"), one_thread():
        try:
            found, held = _root(problem, starting_point(problem, start))
        except EstimationError:
            if not start:
                raise
            # A start of zero, as for an amplitude, leaves its phase with no effect.
            rest = {name: value for name, value in start.items() if value}
            return _solve(model, problem, rest if rest != start else {})
        if (plain := plainest(problem, found.point, start)) is not found.point:
            found, held = _root(problem, plain)
    return Solution(
        found.point,
        found.jacobian,
        found.scores,
        model_variance=found.variance,
        std_resid=found.std_resid,
        leverage=found.leverage.mean(axis=0),
        at_bound=tuple(n for n in problem.free_names if n in held.known),
    )


def _root(problem: Problem, point: FloatArray) -> tuple[Pass, Problem]:
    """The root, with the level held at zero of any state that has no noise."""
    model: Any = problem.model
    (i, j), highest = model.pairs, -np.inf
    while True:
        is_off = point[model.levels] == 0
        off = model.levels.start + np.flatnonzero([*is_off, *is_off[i] | is_off[j]])
        point[off] = 0
        known = {model.point_names[k]: 0.0 for k in off}
        if held := [name for name in known if problem.known.get(name)]:
            raise ModelError(
                f"fixed holds {held[0]}, but one of its states has no noise, and so no "
                "correlation. Leave it out."
            )
        problem = replace(problem, known={**known, **problem.known})
        found, is_root = _search(problem, point)
        if is_root and found.llf > highest - _MOST_LOSS:
            return found, problem
        levels = [k for k in problem.free if model.point_names[k] in model.level_names]
        # The level that is least sure, against its size, is the one that is absent.
        point, highest = found.point.copy(), found.llf
        sizes = point[list(problem.free)] ** 2 * found.variance.diagonal()
        sure = {k: sizes[problem.free.index(k)] for k in levels}
        if is_root or len(sure) < 2 or min(sure.values()) > problem.sample.nobs / 4:
            raise EstimationError(
                f"The noises of {list(model.states)} come out perfectly correlated, so "
                "their covariance has no estimate. Leave out a state that the others "
                "determine, or give a volatility matrix in which one noise drives "
                "several states."
            )
        point[min(sure, key=sure.__getitem__)] = 0


def _search(problem: Problem, point: FloatArray) -> tuple[Pass, bool]:
    """Where the search ends; and whether at a root, or at a singular noise."""
    free, length, share, blocked = list(problem.free), np.inf, 1.0, 0
    offsets = 1e-6 * np.where(point == 0, 1, np.abs(point))[free]
    best = highest = None
    for _ in range(_MOST_PASSES):
        found = None
        with suppress(np.linalg.LinAlgError):
            found = _linearize(problem, point, offsets, best)
        if found is None and best is None:
            raise EstimationError(
                f"{problem.model.name} gives some step no mean and covariance at the "
                "starting values: it is undefined or explodes there, or leaves a state "
                "with no noise. Check its functions, or pass start_params."
            )
        if found is not None and (names := collinear(problem, found.variance, 1e-11)):
            if best is None:
                own = [n for n in names if n not in problem.model.level_names]
                names = [*own, "eps"] if own and own != names else names
                raise unidentified(names, "other values fit it equally well")
            found = None
        share /= 2
        if found is not None:
            highest = highest if highest and highest.llf > found.llf else found
            step = -balanced_inverse(found.jacobian) @ found.scores.sum(axis=1)
            size = np.sqrt(step @ found.variance @ step)
            tolerance = _JUMP_TOLERANCE if size >= length else _TOLERANCE
            if size < tolerance * max(found.std_resid.std(), 1):
                _check_rate(problem, found)
                return found._replace(point=_advance(problem, point, step)[0]), True
            if best is None or size < length or found.llf > best.llf:
                best, change, length, share = found, step, size, 1.0
                offsets = _OFFSET / np.sqrt(found.variance.diagonal())
        assert best is not None
        point, is_blocked = _advance(problem, best.point, share * change)
        in_drift = change * problem.in_drift
        is_settled = in_drift @ best.variance @ in_drift < len(free)
        blocked = (blocked + is_settled) * is_blocked
        if blocked == _PATIENCE and len(best.std_resid) > 1:
            return best, False
        if share < 1e-3:
            break
    assert best and highest
    _check_rate(problem, highest)
    moves = np.abs(change) * np.sqrt(best.variance.diagonal())
    # The noise only follows the drift, so it is blamed only if nothing else is free.
    moves *= problem.in_drift if any(problem.in_drift) else 1
    raise unidentified(
        np.array(problem.free_names)[moves >= moves.max() / 3].tolist(),
        f"the search for a root of {problem.model.name}'s estimating equations did "
        "not settle (the rows may be too far apart to show how fast the series "
        "reverts; else look for outliers, or try start_params)",
    )


def _check_rate(problem: Problem, found: Pass) -> None:
    """Refuse a fit of one state if the data put no upper bound on its reversion."""
    model, (x, _, times, _), dt = problem.model, problem.states, problem.sample.dt
    if x.shape[1] > 1:
        return
    x, t = (each[:: 1 + len(x) // 500] for each in (x, times[0]))
    h, moves = 1e-3 * np.ptp(x), _OFFSET / np.sqrt(found.variance.diagonal())
    others = found.point + np.eye(len(found.point))[list(problem.free)] * moves[:, None]
    rate, *moved = (
        np.mean(model.b(x, each, t) - model.b(x + h, each, t)) / h
        for each in (found.point, *others)
    )
    slopes = (np.array(moved) - rate) / moves
    # Then exp(-rate * dt) is small, and within two errors of zero.
    error = np.sqrt(slopes @ balanced_inverse(found.variance) @ slopes)
    if rate * dt > 1.5 and not error * dt < 0.5:
        raise EstimationError(
            f"The step, {problem.sample.duration(dt)}, is too long for the rate of "
            "reversion: a row shows no trace of the one before, so any faster rate "
            "fits as well. Take rows that are closer together, or hold the rate with "
            "fixed."
        )


def _advance(
    problem: Problem, point: FloatArray, change: FloatArray
) -> tuple[FloatArray, bool]:
    """The next point, and whether the noise's step was cut to keep it a covariance.

    That matrix moves along a line, since ``V`` is all but linear in it.
    """
    model: Any = problem.model
    moved, width = point.copy(), len(model.states)
    moved[list(problem.free)] += change
    on = point[model.levels] > 0
    levels = np.where(on, point[model.levels], 1)
    growth = (moved - point)[model.levels] / levels
    upper, (before, slope) = model.pairs, np.zeros((2, width, width))
    before[upper] = point[model.correlations]
    slope[upper] = moved[model.correlations] - before[upper]
    before, slope = before + before.T + np.eye(width), slope + slope.T
    if set(problem.free_names) & set(model.volatility_names):
        # In logs, a level trades linearly against an exponent.
        levels = levels * np.exp(growth)
    else:
        slope += before * (growth + growth[:, None])
    after = before + slope
    is_blocked = np.linalg.eigvalsh(after * (1 - 1e-8 * np.eye(width)))[0] <= 0
    if is_blocked:
        changes = np.linalg.eigvals(np.linalg.pinv(before) @ slope).real
        after = before - 0.9 / changes.min(initial=-1) * slope
    sizes = np.sqrt(after.diagonal())
    moved[model.levels] = on * levels * sizes
    moved[model.correlations] = (after / sizes / sizes[:, None])[upper]
    moved = np.where(np.isin(model.point_names, problem.free_names), moved, point)
    return moved, bool(is_blocked)


def _whitened(
    problem: Problem, point: FloatArray, rows: Any, others: FloatArray
) -> tuple[FloatArray, FloatArray, float, FloatArray]:
    """The residuals over their deviations, and ``L^-1 r`` where ``V = L L'``.

    Then the sum of ``log det L``, and towards each of ``others`` the slopes ``L^-1 dm``
    and ``L^-1 dV L^-T``, laid out as `StepMoments.change` has them.
    """
    start, end, times, steps = problem.states
    when = None if times is None else times[:, rows]
    law = StepMoments(problem.model, point, start[rows], steps_at(steps, rows), when)
    if not np.isfinite(law.covariance).all():
        raise np.linalg.LinAlgError
    white = np.linalg.inv(np.linalg.cholesky(law.covariance)).transpose(1, 2, 0).copy()
    resid = (end[rows] - law.mean).T
    slopes = np.empty((len(others), 1 + len(resid), *resid.shape))
    for slope, other in zip(slopes, others, strict=True):
        change = law.change(other) / (other - point).sum()
        slope[:] = np.einsum("ijn,kjn->kin", white, change)
        slope[1:] = np.einsum("ikn,kjn->ijn", white, slope[1:])
    deviations = np.sqrt(law.covariance.diagonal(0, 1, 2).T)
    z = np.einsum("ijn,jn->in", white, resid)
    return resid / deviations, z, -np.log(white.diagonal()).sum(), slopes


def _linearize(
    problem: Problem, point: FloatArray, offsets: FloatArray, last: Pass | None
) -> Pass:
    """One pass over the data. `LinAlgError` says that the model gives no moments."""
    start, count = problem.states.start, len(offsets)
    (size, width), free = start.shape, list(problem.free)
    points = point + np.zeros((count, 1))
    points[range(count), free] += np.maximum(offsets, 1e-8 * np.abs(point[free]))
    in_drift = np.array(problem.in_drift)
    is_likelihood = problem.weights == "likelihood"
    by_mean = in_drift | is_likelihood
    by_noise = np.array(problem.in_noise) | is_likelihood
    # Fitting the drift uses up some of each residual's variance.
    used = in_drift.sum() / start.size if last is None else last.leverage.mean(axis=1)
    left = 1 if is_likelihood else 1 - used
    scores, std_resid = np.empty((count, size)), np.empty((width, size))
    design = np.empty((in_drift.sum(), width, size))
    llf, (of_mean, of_noise) = 0.0, np.zeros((2, count, count))
    own, shared = count, np.empty((0, 1 + width, width, 1))
    if width >= _MANY_STATES and not is_likelihood:
        # The noise has too many entries for each row to have its own weights.
        own = sum(k < len(problem.model.param_names) for k in free)
        some = np.linspace(0, size - 1, min(size, _SOME_ROWS)).astype(int)
        if own < count:
            shared = _whitened(problem, point, some, points[own:])[-1]
            shared = shared.mean(axis=-1, keepdims=True)
    for rows in blocks(size, 8 * rows_at_once(width)):
        resid, z, volume, slopes = _whitened(problem, point, rows, points[:own])
        std_resid[:, rows] = resid
        llf -= volume + np.sum(z**2) / 2
        slopes = np.concatenate([slopes, np.repeat(shared, z.shape[1], axis=-1)])
        d_mean, d_noise = slopes[:, 0], slopes[:, 1:]
        products = z * z[:, None] - (left * np.eye(width))[..., None]
        scores[:, rows] = by_mean[:, None] * np.einsum("pin,in->pn", d_mean, z)
        of_products = np.einsum("pijn,ijn->pn", d_noise, products)
        scores[:, rows] += by_noise[:, None] * of_products / 2
        design[..., rows] = d_mean[in_drift]
        d_mean, d_noise = d_mean.reshape(count, -1), d_noise.reshape(count, -1)
        of_mean += d_mean @ d_mean.T
        of_noise += d_noise @ d_noise.T / 2
    of_mean, of_noise = by_mean[:, None] * of_mean, by_noise[:, None] * of_noise
    variance = of_mean * by_mean + of_noise * by_noise
    if not np.isfinite(llf + variance.sum() + scores.sum()):
        raise np.linalg.LinAlgError
    design = design[design.any(axis=(1, 2))]
    leverage = hat_diagonal(design.reshape(-1, start.size)).reshape(width, size)
    return Pass(point, llf, -of_mean - of_noise, variance, scores, leverage, std_resid)
