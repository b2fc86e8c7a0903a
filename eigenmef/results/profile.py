"""Pivots for any drift: how far the nearest drift with a given value is from the fit.

That distance, in units of the noise, is the textbook t statistic where the drift is
linear in its parameters. Elsewhere it does not depend on how they are written, and it
stays bounded where the data set no bound.

Where the series mixes slowly, the distance's law comes from a seeded grid bootstrap
(Hansen 1999). The statistic is linearised, so no path is refitted, and the chain is
coarse: Euler steps with the model read from a table of states. Each innovation is
exactly normal, so the coarseness only blurs how the regressors move.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.inference.pivots import (
    Curve,
    Pivot,
    Student,
    increasing,
    scores_within,
    student_to_normal,
)
from eigenmef.results.estimate import Estimate, drift_gradient, small_offsets

MOST_STATES = 512
#: The tested values' distances from the estimate, in standard errors.
_DISTANCES = (0.5, 1, 1.5, 2, 2.6, 3.3, 4.2, 5.5, 7.5, 10, 15, 25, 50, 150, 1e3, 1e4)
_FAR_SCORE = 5.0
_SIMULATED_SCORES = np.array([-3.0, -1.5, 0.0, 1.5, 3.0])
# MINPACK's differences are relative, so its unknowns are kept away from zero.
_SHIFT = 100.0
#: The normal scores of the probabilities of `smoothed_quantiles`.
LEVELS = np.linspace(-2.0, 2.0, 5)
_SEED = 1999
_PATHS, _STATES = 1000, 192
_USUAL_STEPS, _MOST_STEPS = 80, 200
RANKS = ndtri((np.arange(_PATHS) + 0.5) / _PATHS)
# Beyond this many relaxation times, the law is normal to within 0.2 in score.
FAST_MIXING = 100


@dataclass(frozen=True, eq=False)
class Profile:
    """The drift's free entries at ``indices``, each with its ``Student`` pivot."""

    fit: Estimate
    indices: list[int]
    students: list[Student]

    @cached_property
    def _states(self) -> FloatArray:
        return self.fit.sample.start[:: math.ceil(self.fit.nobs / MOST_STATES)]

    @cached_property
    def _fitted(self) -> tuple[FloatArray, FloatArray]:
        model, point, zeros = self.fit.diffusion, self.fit.point, 0 * self._states
        noise = point[-1] * model.sigma(self._states, point)
        return model.b(self._states, point) + zeros, noise + zeros

    def _gaps(self, point: FloatArray) -> FloatArray:
        drift, noise = self._fitted
        return (self.fit.diffusion.b(self._states, point) - drift) / noise

    @cached_property
    def _design(self) -> FloatArray:
        """The gaps' derivatives, a row a parameter, per standard error."""
        offsets = small_offsets(self.fit, self.indices)
        gradient = drift_gradient(
            self.fit.diffusion, self.fit.point, self._states, self.indices, offsets
        )
        return gradient * self._errors[:, None] / self._fitted[1]

    @cached_property
    def _errors(self) -> FloatArray:
        return np.array([student.error for student in self.students])

    @cached_property
    def is_simulated(self) -> bool:
        """Whether the series mixes slowly enough to bend the statistics' law."""
        return relaxation_times(self.fit) < FAST_MIXING

    def pivots(self) -> dict[int, Pivot]:
        """By index in the point. Empty for a constant regressor: Student is exact."""
        design = self._design
        if not (np.isfinite(design).all() and design.any(axis=1).all()):
            return {}
        if np.ptp(design) <= 1e-6 * np.abs(design).max():
            return {}
        # The gap that one standard error of each parameter opens.
        units = 1 / np.linalg.norm(np.linalg.pinv(self._design), axis=0)
        return {i: self._pivot(j, units[j]) for j, i in enumerate(self.indices)}

    def _pivot(self, j: int, unit: float) -> Pivot:
        below, above = self._walk(j, -unit), self._walk(j, unit)
        nodes = [*below[::-1], (0.0, self.fit.point), *above]
        scores, points = (np.array(column) for column in zip(*nodes, strict=True))
        is_bounded = (-scores[0] >= _FAR_SCORE, scores[-1] >= _FAR_SCORE)
        if self.is_simulated:
            chosen = np.unique(
                np.abs(scores - _SIMULATED_SCORES[:, None]).argmin(axis=1)
            )
            draws = self._draws(points[chosen], j)
            if not all(is_bounded):
                # The parameter is like a ratio, whose statistic's sign turns with
                # that of the denominator, so only its size is compared.
                draws = np.sort(np.hstack([draws, -draws]))[:, ::2]
            simulated = smoothed_quantiles(draws)
            places = np.arange(len(scores))
            laws = np.array([np.interp(places, chosen, q) for q in simulated.T]).T
            scores = scores_within(scores, laws, LEVELS)
        return Curve(points[:, self.indices[j]], increasing(scores), is_bounded)

    def _draws(self, points: FloatArray, j: int) -> FloatArray:
        return bootstrap_statistics(self.fit, points, self.indices, j)

    def _walk(self, j: int, unit: float) -> list[tuple[float, FloatArray]]:
        """Scores and nearest points, outwards on the side of ``unit``'s sign."""
        student, index = self.students[j], self.indices[j]
        nodes, point = [], self.fit.point
        inverse = np.linalg.pinv(self._design)
        ridge = inverse[:, j] @ inverse * self._errors
        ridge /= ridge[j]
        for distance in _DISTANCES:
            value = student.estimate + math.copysign(distance, unit) * student.error
            still, along = point.copy(), point.copy()
            along[self.indices] += (value - point[index]) * ridge
            still[index] = along[index] = value
            # Left behind, a phase would settle a whole turn away from the ridge.
            gaps = [np.linalg.norm(self._gaps(each)) for each in (along, still)]
            point = self._nearest(along if gaps[0] < gaps[1] else still, j)
            t = np.linalg.norm(self._gaps(point)) / unit
            if not np.isfinite(t):
                # The drift has no meaning there, so go on as the textbook does.
                t = math.copysign(distance, unit)
            nodes.append((float(student_to_normal(t, student.dof)), point))
            if abs(nodes[-1][0]) >= _FAR_SCORE:
                break
        return nodes

    def _nearest(self, start: FloatArray, j: int) -> FloatArray:
        """Move the other parameters from ``start`` to the drift nearest the fit's."""
        from scipy.optimize import leastsq

        others = self.indices[:j] + self.indices[j + 1 :]
        if not others:
            return start
        errors = np.delete(self._errors, j)

        def point_at(moves: FloatArray) -> FloatArray:
            point = start.copy()
            point[others] += (moves - _SHIFT) * errors
            return point

        def gaps(moves: FloatArray) -> FloatArray:
            values = self._gaps(point_at(moves))
            return np.where(np.isfinite(values), values, 1e100)

        first = np.full(len(others), _SHIFT)
        found = leastsq(
            gaps, first, full_output=True, epsfcn=1e-12, ftol=1e-5, maxfev=60
        )
        return point_at(found[0])


def relaxation_times(fit: Estimate) -> float:
    """How many times the sample spans the relaxation time; ``kappa * T`` if linear."""
    sample = fit.sample
    moves = sample.end - sample.start
    if fit.observed != "points":
        # The rows' moves are not the state's, so the model gives their sizes.
        sigma = fit.diffusion.sigma(sample.start, fit.point)
        moves = fit.eps * sigma * np.sqrt(sample.steps) + 0 * moves
    return float(moves @ moves / (2 * sample.values.var()))


def coarse_steps(nobs: int, relaxations: float) -> int:
    """How many steps the bootstrap's paths take."""
    return int(min(max(min(nobs, _USUAL_STEPS), 2 * relaxations), _MOST_STEPS))


def bootstrap_statistics(
    fit: Estimate, points: FloatArray, indices: list[int], j: int
) -> FloatArray:
    """Draws of ``(true - estimate) / error`` for ``indices[j]``, a row a point."""
    sample, count = fit.sample, coarse_steps(fit.nobs, relaxation_times(fit))
    normals, step = normal_draws()[:count], sample.span / count
    for margin in (1.5, 0.0):
        states = _states(fit, margin)
        tables = np.array([_table(fit, point, states, indices) for point in points])
        if np.isfinite(tables).all():
            break
    else:
        return np.tile(RANKS, (len(points), 1))
    width = states[1] - states[0]
    drifts, noises = tables[:, 0] * step / width, tables[:, 1] * np.sqrt(step) / width
    visits = _chain((sample.start[0] - states[0]) / width, drifts, noises, normals)
    draws = [
        _regressions(visits[:, k] - k * _STATES, normals, table[2:] / table[1], j)
        for k, table in enumerate(tables)
    ]
    return np.array(draws)


def smoothed_quantiles(draws: FloatArray) -> FloatArray:
    """At `LEVELS`, for each row. Averaging nearby order statistics steadies them."""
    scores = RANKS[:, None]
    weights = np.exp(scores**2 / 2 - (scores - LEVELS) ** 2 / (2 * 0.3**2))
    return np.sort(draws) @ (weights / weights.sum(axis=0))


@cache
def normal_draws() -> FloatArray:
    return np.random.default_rng(_SEED).standard_normal((_MOST_STEPS, _PATHS))


def _states(fit: Estimate, margin: float) -> FloatArray:
    """Even states over the data's range and ``margin`` ranges on each side."""
    values, (floor, ceiling) = fit.sample.values, fit.diffusion.support
    reach = margin * np.ptp(values)
    low, high = max(values.min() - reach, floor), min(values.max() + reach, ceiling)
    return low + (high - low) * (np.arange(_STATES) + 0.5) / _STATES


def _table(
    fit: Estimate, point: FloatArray, states: FloatArray, indices: list[int]
) -> FloatArray:
    """Rows of the drift, the volatility and the drift's derivatives."""
    model, offsets = fit.diffusion, small_offsets(fit, indices)
    table = np.empty((2 + len(indices), len(states)))
    table[0] = model.b(states, point)
    table[1] = point[-1] * model.sigma(states, fit.point)
    table[1, table[1] <= 0] = np.nan
    table[2:] = drift_gradient(model, point, states, indices, offsets)
    return table


def _chain(
    first: float, drifts: FloatArray, noises: FloatArray, normals: FloatArray
) -> IntArray:
    """Where each (step, table, path) stands in the tables laid end to end."""
    # A stiff drift would otherwise throw a path from one end to the other.
    drifts = np.clip(drifts, -_STATES / 8, _STATES / 8)
    low = _STATES * np.arange(len(drifts))[:, None] + np.zeros(_PATHS)
    high, position = low + (_STATES - 1e-6), low + max(first + 0.5, 0)
    visits = np.empty((len(normals), *position.shape), dtype=np.intp)
    for at, normal in zip(visits, normals, strict=True):
        np.minimum(np.maximum(position, low, out=position), high, out=position)
        at[:] = position
        position += drifts.take(at) + noises.take(at) * normal
    return visits


def _regressions(
    visits: IntArray, normals: FloatArray, design: FloatArray, j: int
) -> FloatArray:
    """Each path's t statistic, from its regression of the normals on ``design``."""
    # With parameter j last, its statistic is the last of the orthogonalised scores.
    design = np.roll(design, -1 - j, axis=0)
    basis, triangle = np.linalg.qr(design.T)
    basis *= np.where(triangle.diagonal() < 0, -1, 1)
    size, cells = len(design), (visits + _STATES * np.arange(_PATHS)).ravel()
    counts, sums = (
        np.bincount(cells, weights, _PATHS * _STATES).reshape(_PATHS, _STATES)
        for weights in (np.ones(cells.size), normals.ravel())
    )
    products = (basis[:, :, None] * basis[:, None]).reshape(_STATES, -1)
    information = (counts @ products).reshape(_PATHS, size, size)
    return last_statistics(information, sums @ basis)


def last_statistics(information: FloatArray, scores: FloatArray) -> FloatArray:
    """``(true - estimate) / error`` of the last regressor, a path a row."""
    size = scores.shape[1]
    ridge = 1e-13 * np.trace(information, axis1=1, axis2=2) + 1e-300
    root = np.linalg.cholesky(information + ridge[:, None, None] * np.eye(size))
    solved: Floats = np.linalg.solve(root, scores[..., None])
    return -solved[:, -1, 0]
