"""The law of the future state, given the present one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws.chain import Cells, extent, forward
from eigenmef.laws.coordinates import IDENTITY, Stretch
from eigenmef.laws.exact import exact_law
from eigenmef.laws.generator import REACH, Generator, Sites, lay_generator
from eigenmef.laws.moments import linearizing_coordinate
from eigenmef.laws.pearson import Pearson
from eigenmef.laws.process import (
    Process,
    as_state,
    check_defined,
    coefficients,
    is_usable,
)
from eigenmef.laws.small_noise import Shape, cumulant_rates

MAX_TIMES, MIN_TAIL = 100_000, 1e-8
#: The error that is let pass in a normal score.
_TOLERANCE = 1e-3
#: The fewest and the most cells of a chain.
_CELLS = 1024, 8192
_PARTS, _MOST_STAGES = 16, 500
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
_HERMITE_WEIGHTS /= _HERMITE_WEIGHTS.sum()


def predictive(
    model: Process, point: FloatArray, x0: float, times: Floats, probabilities: Floats
) -> tuple[FloatArray, FloatArray]:
    """The mean, and a row of quantiles for each probability, at increasing ``times``.

    The result is the same on every call.
    """
    x0, times = as_state(model, x0), np.asarray(times, dtype=float)
    probabilities = np.asarray(probabilities, dtype=float)
    if len(times) > MAX_TIMES:
        raise ModelError(
            f"A forecast of {len(times):,} steps is past the limit of {MAX_TIMES:,}. "
            "Take fewer steps."
        )
    linear = model.linear_drift(point)
    with np.errstate(all="ignore"):
        if law := exact_law(model, point):
            quantiles = law.quantile(x0, times, ndtri(probabilities)[:, None])
            if not linear:
                at_nodes = law.quantile(x0, times, _HERMITE_NODES[:, None])
                mean = _HERMITE_WEIGHTS @ at_nodes
        else:
            future = _Future(model, point, x0, times, probabilities)
            mean, quantiles = future.rows[0], future.rows[1:]
            linear = linear or drift_as_line(model, point, future.visited)
        if linear:
            mean = x0 + linear.mean_change(x0, times)
    if not (finite := np.isfinite(mean) & np.isfinite(quantiles).all(axis=0)).all():
        raise ModelError(
            f"{model.name} explodes: its forecast overflows at step "
            f"{finite.argmin() + 1}. Take fewer steps."
        )
    return mean, quantiles


def drift_as_line(
    model: Process, point: FloatArray, states: FloatArray
) -> Pearson | None:
    """The drift as a line, if it is one over ``states`` and no end reflects a path."""
    x = np.linspace(states.min(), states.max(), 9)
    if linearizing_coordinate(model, x, point) is not IDENTITY:
        return None
    drift = coefficients(model, point, x)[0]
    line = Pearson((drift[0] - drift[-1]) / (x[-1] - x[0]), x[0], drift[0])
    for end, inward in zip(model.support, (1, -1), strict=True):
        if math.isfinite(end):
            drift, noise = coefficients(model, point, np.array([end]))
            if not (inward * drift[0] >= 0 and noise[0] == 0):
                return None
    return line


class _Future:
    """A law that is carried forward in stages, each on a table of the generator.

    It follows the small-noise expansion for as long as that holds, and then a chain
    that is laid anew round it at each stage. ``rows`` are the mean and the quantiles.
    """

    def __init__(
        self,
        model: Process,
        point: FloatArray,
        x0: float,
        times: FloatArray,
        probabilities: FloatArray,
    ) -> None:
        self._model, self._point, self._x0, self._times = model, point, x0, times
        self._scores = ndtri(probabilities)
        tail = np.minimum(probabilities, 1 - probabilities).min(initial=0.025)
        if not tail >= MIN_TAIL:
            raise ModelError(
                "A model with no exact law forecasts tail probabilities down to "
                f"{MIN_TAIL:g}, got {tail:g}. Raise alpha."
            )
        self._negligible = _TOLERANCE * tail / 10
        # The distribution function at some states, and the range that holds the law.
        self._states, self._cdf = np.full(2, x0), np.arange(2.0)
        self._range = self._states
        self._cumulants: FloatArray | None = np.zeros(6)
        self.rows = np.full((1 + len(probabilities), len(times)), np.nan)
        self.visited = self._states
        check_defined(model, point, self._range)

        self._now, span = 0.0, times[0] / 2
        for _ in range(_MOST_STAGES):
            until = min(self._now + span, times[-1])
            advance = self._by_chain if self._cumulants is None else self._by_expansion
            if advance(self._generator(until - self._now), until):
                span = min(2 * span, 2 * (self._now or span))
                self.visited = np.append(self.visited, self._range)
            elif (span := span / 4) < 1e-9 * (self._now or times[0]):
                if self._cumulants is None:
                    break
                self._cumulants, span = None, (self._now or times[0]) / 2
            if self._now >= times[-1]:
                return
        raise ModelError(
            f"{model.name} explodes, or moves too fast to follow, at step "
            f"{times.searchsorted(self._now, 'right') + 1} of its forecast. Check the "
            "signs of the parameters and the support, or take fewer steps."
        )

    def _generator(self, span: float) -> Generator:
        """Over the law, and as far as its noise and its drift take it in ``span``."""
        model, point, x = self._model, self._point, self._range
        stretch = Stretch(*model.support, x[0])
        drift, sigma = coefficients(model, point, x)
        positions, slopes = stretch.value(x), stretch.slope(x)
        margin = np.ptp(positions) / 32 or point[-1] * sigma * slopes * math.sqrt(span)
        outward = np.array([-1, 1])
        moves = np.maximum(2 * span * outward * drift * slopes, 0) + margin
        moves = np.minimum(moves, 1) if stretch.has_end else moves
        ahead = positions + outward * moves
        further = stretch.inverse(ahead)
        usable = is_usable(*coefficients(model, point, further))
        usable &= stretch.has_digits(ahead)
        return lay_generator(model, point, np.append(x, further[usable]), 4 * span)

    def _rows_until(self, until: float) -> slice:
        return slice(*self._times.searchsorted([self._now, until], "right"))

    def _by_expansion(self, generator: Generator, until: float) -> bool:
        """Go on to ``until``, or hand over to the chain; False if it is too far."""
        from scipy.integrate import DOP853, OdeSolution

        before, rows = self._cumulants, self._rows_until(until)
        assert before is not None
        mesh, deviation = generator.mesh, math.sqrt(before[2] or until)
        noise = self._point[-1] * self._model.sigma(self._x0 + before[0], self._point)
        sizes = deviation ** np.array([1, 1, 2, 3, 4, 2]) * [noise, 1, 1, 1, 1, 1]
        solver = DOP853(
            lambda _, state: cumulant_rates(generator, self._x0, state),
            self._now,
            before,
            until,
            rtol=1e-13,
            atol=sizes * _TOLERANCE / 100,
            vectorized=True,
            first_step=until - self._now,
        )
        knots = [self._now]
        pieces: list[Any] = []
        while solver.status == "running":
            if solver.step() or len(pieces) > 2 * _PARTS:
                return False
            knots.append(solver.t)
            pieces.append(solver.dense_output())
        path = OdeSolution(knots, pieces)

        def levels(times: Floats, scores: FloatArray) -> FloatArray:
            cumulants = path(times)
            sites = Sites(mesh, mesh.stretch.value(self._x0 + cumulants[0]))
            distances = Shape.of(cumulants).quantile(scores[:, None])
            return sites.read(generator.level)[0] + distances

        def states(times: Floats, scores: FloatArray) -> FloatArray:
            return mesh.stretch.inverse(generator.position(levels(times, scores)))

        checks = np.linspace(self._now, until, _PARTS + 1)[1:]
        edges = ndtri(self._negligible) * np.array([1, -1])
        low, high = levels(checks, edges)
        errors = Shape.of(path(checks)).error(np.abs(self._scores).max(initial=2))
        # A path that is swept over a kink at once is none the worse for it.
        sweep = np.abs(np.gradient(low + high, checks)) * (high - low) / 4 / edges[1]
        for level in generator.obstacles(until - self._now):
            errors += ((low < level) & (level < high)) / (1 + sweep**2)
        if not errors.max() < _TOLERANCE:
            if until > 1.125 * self._now if self._now else errors[0] < _TOLERANCE:
                return False
            self._cumulants = None
            return True
        if low.min() < generator.outline[1][0] or high.max() > generator.outline[1][-1]:
            return False

        # Once the law has stopped changing, it serves for every later time.
        after = solver.y
        change = np.abs(after - before) - 1e-13 * np.abs(after)
        if until > 2 * self._now and (change < sizes * _TOLERANCE / 10).all():
            rows = slice(rows.start, None)
        if len(times := np.minimum(self._times[rows], until)):
            found = states(times, np.append(_HERMITE_NODES, self._scores))
            self.rows[0, rows] = _HERMITE_WEIGHTS @ found[: len(_HERMITE_NODES)]
            self.rows[1:, rows] = found[len(_HERMITE_NODES) :]
        scores = np.linspace(edges[0], edges[1], _CELLS[0])
        self._states, self._cdf = states([until], scores)[:, 0], ndtr(scores)
        self._range, self._cumulants = self._states[[0, -1]], after
        self._now = until if rows.stop is not None else self._times[-1]
        return True

    def _by_chain(self, generator: Generator, until: float) -> bool:
        """Go on to ``until``; False if that is too far for one chain."""
        from scipy.interpolate import PchipInterpolator

        mesh, span = generator.mesh, until - self._now
        core = generator.rough_level(np.array(mesh.core))
        window = extent(generator, core, 2 * REACH * math.sqrt(span))
        # A drift that is steep for a cell blurs the law, so it takes more of them.
        count = np.clip(8 * np.ptp(generator.potential[mesh.in_core, 0]), *_CELLS)
        cells = Cells(generator, *window, int(count) // 2)
        rates = cells.fitted_rates(generator)
        faces, centres = map(mesh.stretch.inverse, (cells.faces, cells.centres))
        inner = np.interp(faces[1:-1], self._states, self._cdf, 0, 1)
        start = np.diff(inner, prepend=0, append=1)
        chances = forward(rates, start, span, _PARTS)
        error = (chances[-1] - forward(rates, start, span, _PARTS // 2)[-1]).cumsum()
        if not np.abs(error).max() < _TOLERANCE / 10:
            return False
        chances = np.maximum(chances, 0)
        chances /= chances.sum(axis=1, keepdims=True)
        for end, way in (0, 1), (-1, -1):
            # The chain reflects at its ends, which is right only at a wall.
            room = abs(window[end] - core[end]) / (window[1] - window[0])
            limit, rim = 2 * self._negligible, 1 + int(count * room / 8)
            left = mesh.stretch.has_end * generator.level_slopes[end, end]
            if cells.walls[end] and left < (window[1] - window[0]) / 100:
                is_infinite = abs(faces[end]) > 1e9 * np.abs(centres).max()
                limit, rim = _TOLERANCE if is_infinite else np.inf, 1
            if chances[:, ::way][:, :rim].sum(axis=1).max() > limit:
                return False

        cdfs = np.pad(chances.cumsum(axis=1), [(0, 0), (1, 0)])
        quantiles = [np.interp(ndtr(self._scores), cdf, faces) for cdf in cdfs]
        table = np.column_stack([chances @ centres, quantiles])
        curve = PchipInterpolator(np.linspace(self._now, until, _PARTS + 1), table)
        rows = self._rows_until(until)
        self.rows[:, rows] = curve(self._times[rows]).T
        self._states, self._cdf, self._now = faces, cdfs[-1], until
        tails = self._negligible, 1 - self._negligible
        self._range = centres[self._cdf[1:-1].searchsorted(tails)]
        return True
