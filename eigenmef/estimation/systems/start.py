"""Starting values from the data alone: least squares on the steps without noise.

Euler's steps are cheap enough for many guesses. Runge-Kutta's then take away their
bias, which at long steps would pass for a large noise.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, product

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.eigen.failures import noiseless
from eigenmef.estimation.eigen.start import Curve, Points, fit_curve, plain_guesses
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import ModelError
from eigenmef.laws.closure import dynamics_of, is_frequency, runge_kutta

_MOST_VALUES, _MOST_SUBSTEPS = 2**15, 64
#: ``-E log |Z|`` for a standard normal ``Z``.
_LOG_BIAS = 0.635


def starting_point(problem: Problem, given: Mapping[str, float]) -> FloatArray:
    """A point near the root. A noise that the volatility switches off has level 0."""
    model, steps = problem.model, _Steps(problem)
    values, count = {**given, **problem.known}, len(model.param_names)
    width = len(steps.x)
    point = np.array([values.get(name, 1.0) for name in model.point_names])
    correlations = model.noise_names[width:]
    point[count + width :] = [problem.known.get(name, 0.0) for name in correlations]
    unknown = [k for k, name in enumerate(model.param_names) if name not in values]
    in_drift = [k for k in unknown if k < len(model.drift_names)]
    point = steps.fit_drift(point, in_drift)
    steps.checked("drift", steps.drift(point))
    point, rates = steps.fit_flow(point, in_drift)
    shocks = (steps.rates - rates) * steps.root
    levels = [k for k in problem.free if count <= k < count + width]
    if levels and np.abs(steps.rates - rates).max() <= 1e-12 * np.abs(rates).max():
        raise noiseless()
    if in_noise := [k for k in unknown if k not in in_drift]:
        point[in_noise] = steps.fit_noise(point, in_noise, shocks, bool(levels))
    sigma = steps.checked("volatility", steps.volatility(point))
    if sigma.ndim == 2:
        # Within a step it may grow a hundredfold, which would pass for a high level.
        sigma = np.fmax(np.abs(sigma), np.abs(steps.volatility(point, steps.end)))
        shocks = np.where(sigma == 0, 0, shocks / sigma)
    else:
        shocks = np.einsum("nji,jn->in", np.linalg.pinv(sigma.T), shocks)
    sizes = np.sqrt(np.mean(shocks**2, axis=1))
    point[levels] = sizes[np.array(levels, dtype=int) - count]
    return plainest(problem, point, given)


def plainest(
    problem: Problem, point: FloatArray, given: Mapping[str, float]
) -> FloatArray:
    """Of the points with this law: phases nearest zero, and amplitudes positive.

    What the user gave a starting value stays on its branch.
    """
    if not problem.model.uses_time:
        return point
    steps, axes, names = _Steps(problem), np.eye(len(point)), problem.model.param_names
    movable = [k for k in problem.free if k < len(names) and names[k] not in given]
    fields = [(field, field(point)) for field in (steps.drift, steps.volatility)]

    def is_same(other: FloatArray) -> bool:
        return all(abs(f(other) - v).max() <= 1e-7 * abs(v).max() for f, v in fields)

    for k, period in product(movable, (1.0, 2 * math.pi)):
        if is_same(point + period * axes[k]) and not is_same(point + 0.1 * axes[k]):
            for j in movable:
                other = point - 2 * point[j] * axes[j] + period / 2 * axes[k]
                point = other if j != k and point[j] < 0 and is_same(other) else point
            if turns := round(point[k] / period):
                point = point - period * turns * axes[k]
    return point


class _Steps:
    """Some transitions, spread over the sample, with a row for each state."""

    def __init__(self, problem: Problem) -> None:
        self._problem, (start, end, times, steps) = problem, problem.states
        rows = np.arange(len(start))
        if start.size > _MOST_VALUES:
            # A stride could fall in step with a season.
            size = _MOST_VALUES // start.shape[1]
            rows = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
        self._rows, self.x = rows, np.ascontiguousarray(start[rows].T)
        self._times = np.zeros((2, len(rows))) if times is None else times[:, rows]
        self.t = self._times.mean(axis=0)
        self.root = np.sqrt(np.broadcast_to(steps, len(start))[rows])
        self.end = end[rows].T
        self.rates = (self.end - self.x) / self.root**2
        sizes = np.linalg.norm(self.rates * self.root, axis=1, keepdims=True)
        self._weights = self.root / np.where(sizes > 0, sizes, np.inf)

    def drift(self, point: FloatArray) -> FloatArray:
        return dynamics_of(self._problem.model, point).drift(self.x, self.t)

    def flow(self, count: int, point: FloatArray) -> FloatArray:
        """The mean rate along each step's noiseless path."""
        field, x = dynamics_of(self._problem.model, point).drift, self.x
        step, lapse = self.root**2 / count, np.diff(self._times.T)[:, 0] / count
        for k in range(count):
            x = runge_kutta(field, x, step, self._times[0] + k * lapse, lapse)
        return (x - self.x) / self.root**2

    def volatility(self, point: FloatArray, x: Floats = None) -> FloatArray:
        x = self.x if x is None else x
        field = dynamics_of(self._problem.model, point).volatility
        return np.ones_like(x) if field is None else field(x, self.t)

    def checked(self, role: str, values: FloatArray) -> FloatArray:
        is_finite = np.isfinite(values).reshape(-1, len(self.t)).all(axis=0)
        if is_finite.all():
            return values
        sample, row = self._problem.sample, is_finite.argmin()
        raise ModelError(
            f"The {role} must be finite, but is not at x = "
            f"{', '.join(f'{value:g}' for value in self.x[:, row])} "
            f"({sample.label(sample.positions[self._rows[row]])}). Correct the "
            "function, or pass start_params at which it is."
        )

    def fitted(
        self, rates: Curve, first: FloatArray, free: list[int], guesses: Floats = None
    ) -> FloatArray:
        """``first``, with the entries ``free`` at which ``rates`` fit the data's."""
        data = Points(self.x.ravel(), self.rates.ravel(), self._weights.ravel())
        found, guesses = first.copy(), guesses or self._guesses(len(free))
        found[free] = fit_curve(
            lambda _, trial: rates(trial).ravel(), first, free, data, guesses
        )
        return found

    def fit_drift(self, point: FloatArray, unknown: list[int]) -> FloatArray:
        """By Euler's steps."""
        model, found = self._problem.model, [self.fitted(self.drift, point, unknown)]
        for k in unknown:
            if model.uses_time and is_frequency(model, point, self.x, k):
                for value in self._frequencies():
                    held = np.where(np.arange(len(point)) == k, value, point)
                    rest = [j for j in unknown if j != k]
                    found.append(self.fitted(self.drift, held, rest))
        return min(found, key=lambda trial: self._misfit(self.drift(trial)))

    def fit_flow(
        self, point: FloatArray, unknown: list[int]
    ) -> tuple[FloatArray, FloatArray]:
        """The point, and the rates, of the noiseless paths if they beat Euler's."""
        count, rough = 2, self.flow(1, point)
        while count < _MOST_SUBSTEPS:
            fine = self.flow(count, point)
            # The weights give each state's moves a norm of 1.
            if np.abs(self._weights * (fine - rough)).max() < len(self.t) ** -0.5:
                break
            count, rough = 2 * count, fine
        flow = partial(self.flow, count)
        found = self.fitted(flow, point, unknown, [point[unknown]])
        pairs = (point, self.drift(point)), (found, flow(found))
        return min(pairs, key=lambda pair: self._misfit(pair[1]))

    def _misfit(self, rates: FloatArray) -> float:
        squares = np.sum((self._weights * (rates - self.rates)) ** 2)
        return np.nan_to_num(squares, nan=np.inf)

    def _guesses(self, count: int) -> Iterator[FloatArray]:
        """`plain_guesses` with the level of each state, each guess once."""
        seen = set()
        each = zip(*(plain_guesses(count, x) for x in self.x), strict=True)
        for guess in chain.from_iterable(each):
            if guess.tobytes() not in seen:
                seen.add(guess.tobytes())
                yield guess

    def _frequencies(self) -> Iterator[float]:
        """Periodograms' peaks: of the states, and of the moves less a line in them."""
        design = np.vstack([self.x, np.ones_like(self.t)]).T
        rest = self.rates - (design @ np.linalg.lstsq(design, self.rates.T)[0]).T
        even, step = np.linspace(self.t[0], self.t[-1], len(self.t), retstep=True)
        for rows in rest, self.x - self.x.mean(axis=1, keepdims=True):
            rows = np.array([np.interp(even, self.t, row / row.std()) for row in rows])
            power = np.sum(np.abs(np.fft.rfft(rows, 8 * len(even))) ** 2, axis=0)
            cycles = (1 + power[1:].argmax()) / (8 * len(even) * step)
            # The parameter may count radians or cycles, or be a period.
            yield from (2 * math.pi * cycles, cycles, 1 / cycles)

    def fit_noise(
        self, point: FloatArray, unknown: list[int], shocks: FloatArray, centred: bool
    ) -> FloatArray:
        """Regress ``log |shock|`` on ``log sigma``, up to a level if that is free."""
        count = len(self._problem.model.param_names)

        def logs(trial: FloatArray) -> FloatArray:
            squares = self.volatility(trial) ** 2
            return np.log(squares.sum(axis=1) if squares.ndim == 3 else squares) / 2

        used = (shocks != 0) & (logs(point) != -np.inf)

        def shape(values: FloatArray) -> FloatArray:
            values = np.where(used, values, 0)
            means = values.sum(axis=1) / used.sum(axis=1).clip(1)
            return (values - centred * means[:, None]).ravel()

        levels = point[count : count + len(shocks), None]
        target = shape(np.log(np.abs(shocks) / levels) + _LOG_BIAS)
        data = Points(self.x.ravel(), target, used.ravel().astype(float))
        found, guesses = point.copy(), self._guesses(len(unknown))
        found[unknown] = fit_curve(
            lambda _, trial: shape(logs(trial)), point, unknown, data, guesses
        )
        # The squares do not tell a scale's sign.
        for k in unknown:
            other = np.where(np.arange(len(found)) == k, np.abs(found), found)
            found = other if np.array_equal(logs(other), logs(found)) else found
        return found[unknown]
