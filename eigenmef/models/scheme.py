"""One step of weak order 2 for any diffusion, which stays in the state space.

The step is ``move + sd * Z + bend * (Z**2 - 1)`` for a normal ``Z``. Its first
three cumulants come from the drift and the variance at three states, with the
drift's linear part integrated exactly. So it asks for no derivative, is stable
however stiff the drift, and has the exact mean wherever the drift is linear.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtr

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.models.base import Model

MAX_SUBSTEPS = 4096
#: A sub-step's allowed error in its move, sd and bend, in standard deviations.
_TOLERANCES = np.array([[2e-4], [1e-3], [2e-3]])
_TINY = 1e-150
_PROBES = 64
_SUBSTEPS_AT_END = 8
_SIDES = np.array([-1.0, 0.0, 1.0])
_NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(4)
WEIGHTS /= WEIGHTS.sum()


class Step(NamedTuple):
    """The law of a step. ``growth`` is the slope of its mean in its start."""

    move: FloatArray
    variance: FloatArray
    bend: FloatArray
    growth: FloatArray


def inner_bounds(support: tuple[float, float]) -> tuple[float, float]:
    """The states nearest to the ends of the open ``support`` that a path may take."""
    low, high = (
        end + inward * max(4 * math.ulp(end), _TINY) if math.isfinite(end) else end
        for end, inward in zip(support, (1, -1), strict=True)
    )
    return low, high


class Scheme:
    """Steps ``model`` at ``point``. A step that fails is NaN, so silence numpy."""

    def __init__(self, model: Model, point: FloatArray) -> None:
        self.model, self.point = model, point
        self.bounds = inner_bounds(model.support)
        self._ends = [end for end in model.support if math.isfinite(end)]

    def advance(self, x: FloatArray, time: Floats, noise: Floats) -> FloatArray:
        return self.draw(x, self.step(x, time), noise)

    def step(self, x: FloatArray, time: Floats) -> Step:
        drift, sigma = self._coefficients(x)
        half_variance = self.point[-1] ** 2 / 2 * time
        # At this reach the mean of the two sides is the mean over the step.
        reach = np.sqrt(half_variance * sigma**2 + (drift * time) ** 2 / 3)
        reach += 1e-15 * np.abs(x)
        for end in self._ends:
            reach = np.minimum(reach, 0.75 * np.abs(x - end))
        sides = np.empty((2, *reach.shape))
        np.subtract(x, reach, out=sides[0])
        np.add(x, reach, out=sides[1])
        width = sides[1] - sides[0]
        drifts, sigmas = self._coefficients(sides)
        rates = sigmas * sigmas
        rate_slope = (rates[1] - rates[0]) / width

        exponent = (drifts[1] - drifts[0]) / width * time + _TINY
        growth = np.expm1(exponent)
        shrink = growth / exponent
        move = (drifts[0] + drifts[1]) * shrink * (time / 2)
        shrink *= half_variance
        rate = np.abs(rates[0] + rates[1] + rate_slope * move)
        variance = rate * shrink * (1 + growth / 2)
        move[(exponent > 1) | ~(sigma > 0)] = np.nan
        return Step(move, variance, rate_slope * shrink / 2, growth + 1)

    def draw(self, x: FloatArray, step: Step, noise: Floats) -> FloatArray:
        """The states that standard normal ``noise`` leads to."""
        mean = x + step.move
        sd = np.sqrt(np.maximum(step.variance - 2 * step.bend**2, 0))
        result = mean - step.bend + noise * (sd + step.bend * noise)
        for end in self._ends:
            gap = mean - end
            if (near := 4 * step.variance > gap * gap).any():
                # Where the noise dies out at the end, a reflection would add drift.
                near &= (step.bend * gap > 0) & (np.abs(step.bend) > 1e-3 * np.abs(gap))
                scale = step.variance[near] / gap[near]
                chance = ndtr(np.broadcast_to(noise, near.shape)[near])
                shape = np.maximum(gap[near] / scale, 1e-12)
                result[near] = end + scale * gammaincinv(shape, chance)
        return self._reflect(result) if self._ends else result

    def outcomes(self, x: FloatArray, step: Step) -> FloatArray:
        """A row of states for each of the ``WEIGHTS``, with the step's moments."""
        shape = (len(_NODES), len(x))
        spread = Step(*(np.broadcast_to(field, shape) for field in step))
        return self.draw(x, spread, _NODES[:, None])

    def compose(self, x: FloatArray, time: Floats, count: int) -> Step:
        """The step with the first three cumulants of ``count`` sub-steps."""
        step = self.step(x, time / count)
        for _ in range(count - 1):
            states = self.outcomes(x, step)
            then = self.step(states, time / count)
            moves = states - x + then.move
            move = WEIGHTS @ moves
            offset = moves - move
            variance = WEIGHTS @ (offset**2 + then.variance)
            own = then.bend * (6 * then.variance - 4 * then.bend**2)
            third = WEIGHTS @ (offset * (offset**2 + 3 * then.variance) + own)
            # Solves third = 6 variance bend - 4 bend**3.
            size = np.sqrt(2 * variance)
            angle = np.arcsin(np.clip(third / (size**3 + _TINY**2), -1, 1))
            growth = step.growth * (WEIGHTS @ then.growth)
            step = Step(move, variance, size * np.sin(angle / 3), growth)
        return step

    def count_substeps(
        self, states: FloatArray, time: float, slack: float = 1
    ) -> int | None:
        """How many sub-steps make ``time`` accurate from most of the ``states``.

        None says that the most allowed fall far short. ``slack`` scales the tolerance.
        """
        states = states[:: len(states) // _PROBES | 1]
        tails = self.outcomes(states, self.step(states, time))[1:-1]
        states = np.append(states, tails[np.isfinite(tails)])
        count = 1
        while (excess := self._excess_error(states, time, count) / slack) > 1:
            if count == MAX_SUBSTEPS:
                return count if excess < 100 else None
            count = min(math.ceil(1.1 * count * min(excess**0.4, 8)), MAX_SUBSTEPS)
        return count

    def failure(self, states: FloatArray, time: float) -> ModelError:
        """Why no step of length ``time`` can be taken from one of the ``states``."""
        name, short = self.model.name, time / MAX_SUBSTEPS
        errors = np.nan_to_num(self._errors(states, short), nan=np.inf)
        x = states[[errors.argmax()]]
        sigma = self._coefficients(x)[1]
        reach = 2 * self.point[-1] * np.nan_to_num(sigma) * math.sqrt(time)
        for state in np.clip(x + reach * _SIDES[[1, 0, 2]], *self.bounds):
            (drift,), (sigma,) = self._coefficients(np.array([state]))
            if abs(x[0]) < 1e30 and (np.isnan(drift) or not sigma > 0):
                return ModelError(
                    f"{name} needs a drift that is a number and a positive "
                    f"volatility, but at x = {state:.6g} they are {drift:.6g} and "
                    f"{sigma:.6g}. Correct them, or give a support that leaves x out."
                )
        return ModelError(
            f"{name} explodes near x = {x[0]:.6g}, or moves too fast there for "
            f"{MAX_SUBSTEPS} sub-steps in a step of {time:.6g}. Check the signs of "
            "the parameters, or take a shorter step or horizon."
        )

    def _coefficients(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        drift, sigma = self.model.b(x, self.point), self.model.sigma(x, self.point)
        return _filled(drift, x), _filled(sigma, x)

    def _reflect(self, x: FloatArray) -> FloatArray:
        low, high = self.bounds
        if not low <= x.min() <= x.max() <= high:
            x = np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))
            return x.clip(low, high)
        return x

    def _excess_error(self, states: FloatArray, time: float, count: int) -> float:
        errors = self._errors(states, time / count)
        if count >= _SUBSTEPS_AT_END:
            # Beside an end the step looks the same at every scale, so more cannot help.
            step = self.step(states, time / count)
            for end in self._ends:
                beside = 25 * step.variance > (states + step.move - end) ** 2
                errors[beside & (step.growth > 0.95)] = 0
        worst = np.sort(errors)[int(0.9 * len(errors))]
        return math.inf if math.isnan(worst) else worst

    def _errors(self, x: FloatArray, time: float) -> FloatArray:
        """The gap between one step and two half steps, over the tolerance."""
        whole, halves = (
            np.array([step.move, np.sqrt(step.variance), step.bend])
            for step in (self.step(x, time), self.compose(x, time, 2))
        )
        # Rounding, and a hair of the move, bound what a tiny noise may ask for.
        scale = whole[1] + 1e-5 * np.abs(whole[0]) + 1e-11 * np.abs(x) + _TINY
        return (np.abs(halves - whole) / _TOLERANCES).max(axis=0) / scale


def _filled(values: Floats, x: FloatArray) -> FloatArray:
    return values if np.ndim(values) else np.full(x.shape, values)
