"""A step's mean and covariance, from their differential equations.

For ``dX = b(X, t) dt + noise`` whose covariance rate is ``a(X, t)``, they solve
``m' = E b`` and ``P' = Cov(b, X) + Cov(X, b) + E a``. The expectations are taken as if
the state were normal, by differences on a few states round ``m``. That is exact for a
linear drift with a quadratic ``a``, and else errs at the noise's fourth power.

References
----------
Ito, K. and Xiong, K. (2000). Gaussian filters for nonlinear filtering problems. IEEE
Transactions on Automatic Control 45.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats, IntArray

#: Of states shaped ``(d, ...)``, and a time that broadcasts against one of them.
Field = Callable[[FloatArray, Floats], FloatArray]

MOST_SUBSTEPS = 256
#: The change, in deviations, at which halving the sub-steps stops.
_TOLERANCE = 1e-3
#: In deviations. The first gives a normal law's fourth moment, and the second serves
#: where that would leave the state space; the volatility is then taken at the mean.
_WIDE, _NARROW = 3**0.5 / 2, 1e-3
_TINY, _FEW_ROWS = 1e-150, 100
#: Bends the sub-steps under ``t``: even ones can all meet a cycle at one phase.
_BEND = 0.02**0.5


class Dynamics(NamedTuple):
    """``dX = drift dt + volatility dW``, where ``W`` has the rate ``covariance``.

    The volatility gives a matrix or its diagonal, and None stands for the identity.
    """

    drift: Field
    volatility: Field | None
    covariance: FloatArray
    support: tuple[float, float]


def dynamics_of(model: Any, point: FloatArray) -> Dynamics:
    """A system's, or a one-dimensional model's as a system of one state."""
    if hasattr(model, "dynamics"):
        return model.dynamics(point)
    return Dynamics(
        lambda x, t: np.full(x.shape, model.b(x[0], point, t)),
        lambda x, t: np.full(x.shape, model.sigma(x[0], point, t)),
        point[-1:, None] ** 2,
        model.support,
    )


def is_frequency(model: Any, point: FloatArray, x: FloatArray, k: int) -> bool:
    """Whether entry ``k``'s effect grows with time, while the drift does not."""
    moved, t = point + 1e-7 * np.eye(len(point))[k], np.linspace(1, 9, x.shape[1])
    drift, other = (dynamics_of(model, each).drift for each in (point, moved))
    early, late = (
        np.abs([drift(x, s), other(x, s) - drift(x, s)]).max(axis=(1, 2))
        for s in (t, 1e6 * t)
    )
    return bool(late[0] < 2 * early[0] and late[1] > 100 * early[1])


class StepMoments:
    """The moments of given transitions, with each one's sub-steps chosen at ``point``.

    ``start`` is a vector, or rows by series. ``times`` holds ``t`` at each step's start
    and end. The moments are NaN where the model is undefined, or needs more than
    `MOST_SUBSTEPS`.

    Attributes
    ----------
    mean, covariance : ndarray
        At ``point``, a transition a row; for a vector, the second is the variance.
    substeps : ndarray
        How many each transition needs, unrounded.
    """

    def __init__(
        self,
        model: Any,
        point: FloatArray,
        start: FloatArray,
        steps: Floats,
        times: FloatArray | None = None,
    ) -> None:
        self._model, self._is_vector, size = model, start.ndim == 1, len(start)
        self._start = np.ascontiguousarray(start.reshape(size, -1).T)
        self._steps = np.broadcast_to(steps, size)
        self._times = np.zeros((2, size)) if times is None else times
        self._groups: list[tuple[int, IntArray]] = []
        self.substeps = np.full(size, np.inf)

        dynamics, rows, count = dynamics_of(model, point), np.arange(size), 1
        self._rough = self._solve(dynamics, [(1, rows)])
        fine = self._rough.copy()
        while len(rows):
            fine[..., rows] = self._solve(dynamics, [(2 * count, rows)])[..., rows]
            gap = _gap(self._rough[..., rows], fine[..., rows]) / _TOLERANCE
            # Half as many were too few, as for a stiff drift, however small the gap.
            self.substeps[rows] = np.maximum(count * gap**0.25, count // 2)
            # A jump in the drift converges slowly, so the demand eases.
            is_done = gap < count**0.5
            if 2 * count >= MOST_SUBSTEPS:
                fine[..., rows[~(gap < 100)]], is_done[:] = np.nan, True
            # A few rows cost less among the others than on their own.
            is_done &= is_done.all() or is_done.sum() > _FEW_ROWS
            self._groups.append((count, rows[is_done]))
            rows, count = rows[~is_done], 2 * count
            self._rough[..., rows] = fine[..., rows]
        self.mean, self.covariance = self._by_rows(fine)

    def __call__(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and covariance at another point, in which they are smooth."""
        mean, covariance = self._by_rows(self.change(point))
        return self.mean + mean, self.covariance + covariance

    def change(self, point: FloatArray) -> FloatArray:
        """What moving to ``point`` adds to the mean, and to each row of the covariance.

        It is shaped ``(1 + d, d, transitions)``.
        """
        dynamics = dynamics_of(self._model, point)
        with np.errstate(all="ignore"):
            return self._solve(dynamics, self._groups) - self._rough

    def _by_rows(self, moments: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self._is_vector:
            return moments[0, 0], moments[1, 0]
        return moments[0].T, moments[1:].T

    def _solve(
        self, dynamics: Dynamics, groups: list[tuple[int, IntArray]]
    ) -> FloatArray:
        width, size = self._start.shape
        moments = np.zeros((1 + width, width, size))
        with np.errstate(all="ignore"):
            for count, group in groups:
                for block in blocks(len(group), rows_at_once(width)):
                    rows = group[block]
                    start, times = self._start[:, rows], self._times[:, rows]
                    moments[..., rows] = _integrate(
                        dynamics, start, self._steps[rows], times, count
                    )
        return moments


def rows_at_once(width: int) -> int:
    """How many transitions of so many series stay in the cache."""
    return max(2**12 // width**2, 2**7)


def runge_kutta(
    rates: Field, state: FloatArray, step: Floats, t: Floats, lapse: Floats
) -> FloatArray:
    """The classical step of order 4, over which ``t`` advances by ``lapse``."""
    half, middle = step / 2, t + lapse / 2
    first = rates(state, t)
    second = rates(state + half * first, middle)
    third = rates(state + half * second, middle)
    fourth = rates(state + step * third, t + lapse)
    return state + step / 6 * (first + fourth + 2 * (second + third))


def _gap(rough: FloatArray, fine: FloatArray) -> FloatArray:
    """The largest difference between two solutions, in deviations."""
    with np.errstate(all="ignore"):
        # Rounding bounds what a tiny noise may ask for.
        scale = np.sqrt(fine[1:].diagonal().T) + 1e-9 * np.abs(fine[0]) + _TINY
        gaps = np.abs(fine - rough) / scale
        gaps[1:] /= scale[:, None]
        return gaps.max(axis=(0, 1))


def _integrate(
    dynamics: Dynamics,
    start: FloatArray,
    steps: FloatArray,
    times: FloatArray,
    count: int,
) -> FloatArray:
    edges, lapse = np.arange(count + 1) / count, times[1] - times[0]
    edges += _BEND * lapse.any() * edges * (1 - edges)
    # The shortest distance for differences, which a state with no noise needs.
    move = steps / count * dynamics.drift(start, times[0])
    floor = 1e-4 * np.abs(move) + 1e-9 * np.abs(start) + _TINY

    def rates(moments: FloatArray, t: FloatArray) -> FloatArray:
        found = _rates(dynamics, moments, t, _WIDE, floor)
        if np.isnan(found.sum()):
            rows = np.isnan(found).any(axis=(0, 1))
            found[..., rows] = _rates(
                dynamics, moments[..., rows], t[rows], _NARROW, floor[:, rows]
            )
        return found

    moments = np.zeros((1 + len(start), *start.shape))
    moments[0] = start
    for edge, share in zip(edges, np.diff(edges), strict=False):
        t = times[0] + edge * lapse
        moments = runge_kutta(rates, moments, share * steps, t, share * lapse)
        if not np.isfinite(moments[0]).any():
            break
    return moments


def _rates(
    dynamics: Dynamics,
    moments: FloatArray,
    t: FloatArray,
    reach: float,
    floor: FloatArray,
) -> FloatArray:
    """The rates of the mean and the covariance.

    For each state ``j``, four corners span its axis and column ``j`` of the covariance.
    They need no square root of it, which an inner stage's may not have.
    """
    mean, covariance = moments[0], moments[1:]
    (width, size), axes = mean.shape, np.arange(len(mean))
    sides = reach * np.sqrt(np.abs(covariance[axes, axes])) + floor
    lengths = (np.abs(covariance) / sides[:, None]).max(axis=0)
    along = covariance / (lengths + _TINY)
    states = np.empty((width, 1 + 4 * width, size))
    corners = states[:, 1:].reshape(width, 4, width, size)
    states[:, 0] = mean
    corners[:, :2] = (mean[:, None] + along)[:, None]
    corners[:, 2:] = (mean[:, None] - along)[:, None]
    corners[axes, :, axes] += np.array([[1], [-1], [1], [-1]]) * sides[:, None]
    # With the signs of a mixed difference, these weigh the corners in an expectation.
    weights = lengths / sides / 8

    drift = dynamics.drift(states, t)
    a, b, c, d = drift[:, 1:].reshape(corners.shape).swapaxes(0, 1)
    found, right, left = np.empty_like(moments), a - c, b - d
    found[0] = drift[:, 0] + np.einsum("ijn,jn->in", right - left, weights)
    cross = (right + left) * (lengths / 4)
    np.add(cross, cross.swapaxes(0, 1), out=found[1:])
    if dynamics.volatility is None:
        found[1:] += dynamics.covariance[..., None]
        return found
    weights = np.vstack([np.ones(size), weights, -weights, -weights, weights])
    if reach == _NARROW:
        weights, states = weights[:1], states[:, :1]
    sigma = dynamics.volatility(states, t)
    if sigma.ndim == states.ndim:
        products = np.einsum("ikn,jkn->ijn", sigma * weights, sigma)
        found[1:] += products * dynamics.covariance[..., None]
    else:
        mixed = np.einsum("ab,ibkn->iakn", dynamics.covariance, sigma) * weights
        found[1:] += np.einsum("iakn,jakn->ijn", mixed, sigma)
    return found
