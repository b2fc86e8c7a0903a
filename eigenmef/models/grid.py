"""Conditional cumulants of any diffusion, from ``exp(t L)`` on a grid.

The generator acts on cubic splines over the observed range. That asks for no
spectrum and no boundary condition, so slow, fast and non-ergodic models are alike
to it, and it is exact in space for polynomials up to the third degree.

With ``a`` the variance rate, the cumulants of ``f(X(t))`` solve
``dk[r]/dt = L k[r] + a/2 sum_j C(r, j) k[j]' k[r - j]'``. No term is a difference
of raw moments, so a small noise loses no digits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import ceil, comb

import numpy as np
from scipy.linalg import expm

from eigenmef._types import FloatArray, Floats

#: Maps states and steps to cumulants, shaped (points, order, states).
Cumulants = Callable[[FloatArray, Floats], FloatArray]

_MAX_SUBSTEPS = 32


def place_nodes(
    sigma: Callable[[FloatArray], Floats], low: float, high: float, count: int
) -> FloatArray:
    """Nodes spaced halfway between evenly in ``x`` and evenly in ``dx / sigma``."""
    nodes = np.linspace(low, high, 129)
    for size in (129, 129, count):
        widths = np.diff(nodes)
        lamperti = widths / sigma(nodes[:-1] + widths / 2)
        share = np.cumsum(lamperti / lamperti.sum() + widths / (high - low))
        nodes = np.interp(np.linspace(0, share[-1], size), np.append(0, share), nodes)
    return nodes


def count_substeps(nodes: FloatArray, drift: FloatArray, horizon: float) -> int:
    """An even number of time slices that resolves the drift's fastest rate."""
    stiffness = horizon * np.max(np.abs(np.diff(drift) / np.diff(nodes)))
    return 2 * ceil(min(max(6 * stiffness, 1), _MAX_SUBSTEPS / 2))


@cache
def _convolution_weights(substeps: int) -> FloatArray:
    """Simpson weights of (lag, source time) in the integral up to each time."""
    from scipy.integrate import simpson

    weights = np.zeros((substeps + 1,) * 3)
    for stop in range(1, substeps + 1):
        source = np.arange(stop + 1)
        weights[stop, stop - source, source] = simpson(np.eye(stop + 1))
    return weights.reshape(substeps + 1, -1)


class Grid:
    """Solves the backward equation on increasing ``nodes`` up to ``horizon``."""

    def __init__(self, nodes: FloatArray, horizon: float, substeps: int) -> None:
        from scipy.interpolate import CubicSpline

        self.nodes, self.horizon, self.substeps = nodes, horizon, substeps
        spline = CubicSpline(nodes, np.eye(len(nodes)))
        self._pieces = spline.c
        self._slope, self._curvature = spline(nodes, 1), spline(nodes, 2)

    def generator(self, drift: FloatArray, variance: FloatArray) -> FloatArray:
        """``L`` as a matrix, for each leading row of ``drift`` and ``variance``."""
        return (
            drift[..., None] * self._slope + variance[..., None] / 2 * self._curvature
        )

    def cumulants(
        self, drift: FloatArray, variance: FloatArray, terminal: FloatArray, order: int
    ) -> Cumulants:
        """The first ``order`` cumulants of ``f(X(t)) - f(x)``.

        ``drift``, ``variance`` and ``terminal`` (which is ``f``) hold a row of
        values at the nodes for each parameter point.
        """
        table = self._solve(drift, variance, terminal, order)
        return lambda states, steps: self._interpolate(table, states, steps)

    def _solve(
        self, drift: FloatArray, variance: FloatArray, terminal: FloatArray, order: int
    ) -> FloatArray:
        """Cumulants shaped (points, order, times, nodes)."""
        points, size = drift.shape
        slice_length = self.horizon / self.substeps
        powers = np.empty((points, self.substeps + 1, size, size))
        powers[:, 0] = np.eye(size)
        powers[:, 1] = expm(slice_length * self.generator(drift, variance))
        for j in range(1, self.substeps):
            np.matmul(powers[:, j], powers[:, 1], out=powers[:, j + 1])

        centred = (terminal - terminal[..., size // 2, None])[..., None, :]
        mean = (powers @ centred[..., None])[..., 0]
        cumulants, slopes = [mean - centred], [mean @ self._slope.T]
        weights = slice_length * _convolution_weights(self.substeps)
        for r in range(2, order + 1):
            products = sum(
                comb(r, j) * slopes[j - 1] * slopes[r - j - 1] for j in range(1, r)
            )
            source = variance[:, None] / 2 * products
            carried = source[:, None] @ powers.swapaxes(-1, -2)
            cumulants.append(weights @ carried.reshape(points, -1, size))
            slopes.append(cumulants[-1] @ self._slope.T)
        return np.stack(cumulants, axis=1)

    def _interpolate(
        self, table: FloatArray, states: FloatArray, steps: Floats
    ) -> FloatArray:
        if np.ndim(steps) == 0 and steps == self.horizon:
            return self._at_states(table[:, :, -1], states)
        from scipy.interpolate import RectBivariateSpline

        times = np.linspace(0, self.horizon, self.substeps + 1)
        steps = np.broadcast_to(steps, states.shape)
        # Simpson's rule is at its full order only on an even number of slices.
        surfaces = table[:, :, ::2].reshape(-1, len(times[::2]), len(self.nodes))
        values = [
            RectBivariateSpline(times[::2], self.nodes, surface).ev(steps, states)
            for surface in surfaces
        ]
        return np.reshape(values, (*table.shape[:2], -1))

    def _at_states(self, values: FloatArray, states: FloatArray) -> FloatArray:
        """Splines through ``values`` (..., nodes), evaluated at ``states``."""
        from scipy.interpolate import PPoly

        pieces = self._pieces @ values.reshape(-1, len(self.nodes)).T
        columns = PPoly.construct_fast(pieces, self.nodes)(states)
        return np.ascontiguousarray(columns.T).reshape(*values.shape[:-1], -1)
