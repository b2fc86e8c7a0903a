"""Coordinates in which a likelihood is nearly quadratic, in any unit.

They are Ross's (1970) stable parameters: values of the fitted curves, here the drift
and the log of the volatility, in place of the parameters as the model writes them.
``kappa * (mu - x)`` is then a plain line, which crosses ``kappa = 0`` though ``mu``
passes through infinity, and ``eps`` no longer trades against an exponent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.models import Model
from eigenmef.sample import Sample

Curves = Callable[..., FloatArray]

_STATES, _MOST_PROJECTIONS = 32, 30
# In standard errors: two curves this close are the same.
_SAME = 1e-3
# A direction that moves the curves this little, against the others, is rounding.
_COLLINEAR = 1e-8


def curves_near(model: Model, sample: Sample, point: FloatArray) -> Curves:
    """Both curves at some states, scaled so that a distance is in standard errors.

    They are a function of a point, and optionally of another model to read it in.
    """
    stride = 1 + sample.nobs // 1024
    ordered = stride * np.argsort(sample.start[::stride])
    rows = ordered[np.linspace(0, len(ordered) - 1, _STATES).round().astype(int)]
    rows[0], rows[-1] = sample.start.argmin(), sample.start.argmax()
    x = sample.start[rows]
    t = sample.times[0, rows] if model.uses_time else None
    noise = point[-1] * model.sigma(x, point, t) + np.zeros(_STATES)
    # A step from where the volatility all but vanishes is as noisy as where it ends.
    step_noise = np.fmax(noise, point[-1] * model.sigma(sample.end[rows], point, t))
    per_drift = np.sqrt(sample.span / _STATES) / step_noise
    per_log = np.sqrt(2 * sample.nobs / _STATES)

    def curves(at: FloatArray, model: Model = model) -> FloatArray:
        log_noise = np.log(at[-1] * model.sigma(x, at, t) / noise)
        return np.concatenate([per_drift * model.b(x, at, t), per_log * log_noise])

    return curves


class Chart:
    """Orthonormal coordinates for the entries ``free``, with ``origin`` at zero.

    Attributes
    ----------
    slopes : ndarray
        ``d coordinates / d parameters``, with ``eps`` in logs: upper triangular.
    idle : list of int
        The entries that do nothing which those before them cannot.
    """

    def __init__(self, curves: Curves, origin: FloatArray, free: Sequence[int]) -> None:
        self.origin, self.free = origin, list(free)
        self._curves, self._values = curves, curves(origin)
        self._offsets = np.array([self._offset(k) for k in free])
        gradient = np.nan_to_num(self._gradient(origin), posinf=0, neginf=0)
        basis, slopes = np.linalg.qr(gradient)
        signs = np.where(slopes.diagonal() < 0, -1, 1)
        self._basis, self.slopes = basis * signs, slopes * signs[:, None]
        acts = self.slopes.diagonal() > _COLLINEAR * np.abs(gradient).max(axis=0)
        self.idle = [k for k, does in zip(free, acts, strict=True) if not does]

    def point(self, coordinates: FloatArray) -> FloatArray:
        """The parameters there, by Newton's method; NaN if the model has none."""
        point = self._solve(coordinates, self._moved)
        # A power's coefficient makes up for the exponent by factors, not by sums.
        return self._solve(coordinates, self._scaled) if np.isnan(point[-1]) else point

    def _solve(
        self,
        coordinates: FloatArray,
        move: Callable[[FloatArray, FloatArray], FloatArray],
    ) -> FloatArray:
        point, slopes, miss = self.origin, self.slopes, coordinates
        tolerance = 1e-5 * np.abs(miss).max() + 1e-14 * np.abs(self._values).max()
        for _ in range(20):
            try:
                point = move(point, np.linalg.solve(slopes, miss))
            except np.linalg.LinAlgError:
                break
            before = np.abs(miss).max()
            miss = coordinates - (self._curves(point) - self._values) @ self._basis
            if not (size := np.abs(miss).max()) < np.inf:
                break
            if size <= tolerance:
                return point
            if size > before / 100:
                slopes = self.slopes_at(point)
        return np.full_like(point, np.nan)

    def towards(self, target: FloatArray) -> FloatArray:
        """The coordinates whose curves are nearest ``target``, to first order."""
        return (target - self._values) @ self._basis

    def slopes_at(self, point: FloatArray) -> FloatArray:
        return self._basis.T @ self._gradient(point)

    def _moved(self, point: FloatArray, change: FloatArray) -> FloatArray:
        """``eps`` moves in logs, which keeps it positive."""
        full = np.zeros_like(point)
        full[self.free] = change
        return np.append(point[:-1] + full[:-1], point[-1] * np.exp(full[-1]))

    def _scaled(self, point: FloatArray, change: FloatArray) -> FloatArray:
        """`_moved`, with every entry in logs unless it is zero."""
        moved = self._moved(point, change)
        scaled = np.where(point == 0, moved, point * np.exp(moved / point - 1))
        return np.append(scaled[:-1], moved[-1])

    def _gradient(self, point: FloatArray) -> FloatArray:
        columns = []
        for k, least in zip(self.free, self._offsets, strict=True):
            is_eps, size = k == len(point) - 1, abs(point[k])
            offset = 1e-5 * size if is_eps else max(least, 1e-7 * size)
            change = self._change(point, k, offset)
            columns.append(change / (2e-5 if is_eps else 2 * offset))
        return np.column_stack(columns)

    def _offset(self, k: int) -> float:
        """A step for differences that outlasts rounding, even from a value of zero."""
        offset, floor = 1e-7 * abs(self.origin[k]) or 1e-40, np.abs(self._values).max()
        for _ in range(40):
            change = np.abs(self._change(self.origin, k, offset)).max()
            if not change < 1e-7 * (1 + floor):
                break
            offset *= 30
        return offset

    def _change(self, point: FloatArray, k: int, offset: float) -> FloatArray:
        above, below = point.copy(), point.copy()
        above[k] += offset
        below[k] -= offset
        rounding = 2 * offset / (above[k] - below[k])
        return (self._curves(above) - self._curves(below)) * rounding


def matching_point(
    curves: Curves, target: FloatArray, point: FloatArray, free: Sequence[int]
) -> FloatArray | None:
    """A point with the curves ``target``, by Gauss and Newton; None if none has."""
    for _ in range(_MOST_PROJECTIONS):
        if np.linalg.norm(curves(point) - target) < _SAME:
            return point
        idle = Chart(curves, point, free).idle if free else []
        if not (free := [k for k in free if k not in idle]):
            break
        chart = Chart(curves, point, free)
        # Each step stops short, since the target may be a limit, as a random walk is.
        trials = (chart.point(share * chart.towards(target)) for share in (0.9, 0.3))
        if (closer := next((p for p in trials if np.isfinite(p).all()), None)) is None:
            break
        point = closer
    return None
