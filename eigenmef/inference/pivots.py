"""Pivots: increasing maps from a parameter's value to a standard normal score.

A p-value is the tail beyond the score of the tested value, and an interval is the
values at two scores. Both come from one map, so they agree at every level.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Protocol

import numpy as np
from scipy.special import (
    gammaincc,
    gammainccinv,
    gammaincinv,
    ndtr,
    ndtri,
    stdtr,
    stdtrit,
)

from eigenmef._types import FloatArray, Floats
from eigenmef.inference.dependence import SquaresLaw

#: Beyond this score a tail probability underflows.
LARGEST_SCORE = 37.0
#: The textbook scores at which a statistic's real law is looked up.
NOMINAL = np.linspace(-7.0, 7.0, 71)
_MOST_STEPS = 200
# A bound this many standard errors away is no bound.
_FARTHEST = 1e12
_LARGEST_EXPONENT = 700.0
# One wild spell looks like a unit root in the volatility, which would put eps far
# beyond any level that was seen. So clustering leaves this many degrees of freedom.
_FEWEST_DEGREES = 10


class Pivot(Protocol):
    def score(self, value: float) -> float:
        """The score of this value; negative below the median-unbiased estimate."""

    def value(self, score: float) -> float:
        """The value with this score; infinite where no value reaches it."""


def pvalue(pivot: Pivot, value: float) -> float:
    return float(2 * ndtr(-abs(pivot.score(value))))


def interval(pivot: Pivot, alpha: float) -> tuple[float, float]:
    """The values whose p-value is at least ``alpha``."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(
            f"alpha must be between 0 and 1, as 0.05 for a 95% interval; got {alpha!r}."
        )
    score = max(float(ndtri(alpha / 2)), -LARGEST_SCORE)
    return pivot.value(score), pivot.value(-score)


def t_statistic(pivot: Pivot, value: float) -> float:
    """``(value - estimate) / error``: the statistic whose law ``pivot`` holds."""
    while isinstance(pivot, Calibrated):
        pivot = pivot.pivot
    if isinstance(pivot, Student) and pivot.error:
        return float((value - pivot.estimate) / pivot.error)
    return pivot.score(value)


def student_to_normal(t: Floats, dof: float) -> Floats:
    """The normal score with the tail probability of Student's ``t``."""
    if math.isinf(dof):
        return t
    size = -ndtri(stdtr(dof, -np.abs(t)))
    return np.copysign(np.minimum(size, LARGEST_SCORE), t)


def normal_to_student(score: Floats, dof: float) -> Floats:
    if math.isinf(dof):
        return score
    return np.copysign(stdtrit(dof, ndtr(-np.abs(score))), score)


@lru_cache(maxsize=64)
def nominal_statistics(dof: float) -> FloatArray:
    """The t statistics whose scores are `NOMINAL`."""
    return normal_to_student(NOMINAL, dof)


def invert(value_at: Callable[[float], float], value: float) -> float:
    """The score at which an increasing ``value_at`` meets ``value``."""
    from scipy.optimize import bisect

    def side(score: float) -> float:
        return 1.0 if value_at(score) > value else -1.0

    if side(-LARGEST_SCORE) == side(LARGEST_SCORE):
        return -side(0.0) * LARGEST_SCORE
    return bisect(side, -LARGEST_SCORE, LARGEST_SCORE, xtol=1e-10)


class Unidentified:
    """No value is refused."""

    def score(self, value: float) -> float:
        return 0.0

    def value(self, score: float) -> float:
        return math.copysign(math.inf, score)


@dataclass(frozen=True)
class Student:
    """``(value - estimate) / error`` follows Student's law, or the normal one."""

    estimate: float
    error: float
    dof: float = math.inf

    def score(self, value: float) -> float:
        gap = float(value - self.estimate)
        if not self.error:
            return math.copysign(LARGEST_SCORE * bool(gap), gap)
        return float(student_to_normal(gap / float(self.error), self.dof))

    def value(self, score: float) -> float:
        return self.estimate + self.error * float(normal_to_student(score, self.dof))


@dataclass(frozen=True)
class Widest:
    """A value is refused only as firmly as all of ``pivots`` refuse it."""

    pivots: tuple[Pivot, ...]

    def score(self, value: float) -> float:
        scores = [pivot.score(value) for pivot in self.pivots]
        return max(min(scores), 0) + min(max(scores), 0)

    def value(self, score: float) -> float:
        return (max if score > 0 else min)(each.value(score) for each in self.pivots)


@dataclass(frozen=True)
class Deviation:
    """A standard deviation that may be zero, from the pivot of its square."""

    variance: Pivot

    def score(self, value: float) -> float:
        return self.variance.score(value**2) if value >= 0 else -LARGEST_SCORE

    def value(self, score: float) -> float:
        return math.sqrt(max(self.variance.value(score), 0))


@dataclass(frozen=True)
class Gamma:
    """``estimate / (value + offset)`` has the gamma law of mean one and this shape."""

    estimate: float
    shape: float
    offset: float = 0.0

    def score(self, value: float) -> float:
        ratio = self.estimate / max(value + self.offset, 1e-300 * self.estimate)
        score = ndtri(gammaincc(self.shape, self.shape * ratio))
        return float(np.clip(score, -LARGEST_SCORE, LARGEST_SCORE))

    def value(self, score: float) -> float:
        ratio = float(gammainccinv(self.shape, ndtr(score))) / self.shape
        return self.estimate / ratio - self.offset if ratio else math.inf


@dataclass(frozen=True)
class Stretched:
    """A parameter with a bounded range, from its pivot in a log or a logit scale.

    ``stretch`` has the range's ``low`` and ``high``, and maps it by ``value`` and back
    by ``inverse``. For a correlation, that is Fisher's z.
    """

    pivot: Pivot
    stretch: Any

    def score(self, value: float) -> float:
        if self.stretch.low < value < self.stretch.high:
            return self.pivot.score(self.stretch.value(value))
        return LARGEST_SCORE if value > self.stretch.low else -LARGEST_SCORE

    def value(self, score: float) -> float:
        with np.errstate(over="ignore"):
            return float(self.stretch.inverse(self.pivot.value(score)))


@dataclass(frozen=True)
class Scaled:
    """The pivot of ``factor`` times a parameter, plus ``shift``."""

    pivot: Pivot
    factor: float
    shift: float = 0.0

    def score(self, value: float) -> float:
        own = (value - self.shift) / self.factor
        return math.copysign(1, self.factor) * self.pivot.score(own)

    def value(self, score: float) -> float:
        own = self.pivot.value(math.copysign(1, self.factor) * score)
        return self.factor * own + self.shift


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A pivot whose ``nominal`` scores are, under their real law, ``actual`` ones."""

    pivot: Pivot
    nominal: FloatArray
    actual: FloatArray

    def score(self, value: float) -> float:
        return _along(self.pivot.score(value), self.nominal, self.actual)

    def value(self, score: float) -> float:
        return self.pivot.value(_along(score, self.actual, self.nominal))


@dataclass(frozen=True, eq=False)
class Curve:
    """Increasing ``scores`` at increasing ``values``, joined by straight lines.

    Beyond an end that ``is_bounded`` the score goes on rising at its average slope.
    Beyond the other kind it stays where it is.
    """

    values: FloatArray
    scores: FloatArray
    is_bounded: tuple[bool, bool]

    def _slope(self, is_upper: bool) -> float:
        if not self.is_bounded[is_upper]:
            return 0.0
        return float(np.ptp(self.scores) / np.ptp(self.values))

    def score(self, value: float) -> float:
        beyond = float(value - np.clip(value, self.values[0], self.values[-1]))
        inside = float(np.interp(value, self.values, self.scores))
        return inside + beyond * self._slope(beyond > 0)

    def value(self, score: float) -> float:
        beyond = float(score - np.clip(score, self.scores[0], self.scores[-1]))
        inside = float(np.interp(score, self.scores, self.values))
        slope = self._slope(beyond > 0)
        if beyond and not slope:
            return math.copysign(math.inf, beyond)
        return inside + beyond / slope if beyond else inside


def _along(x: float, xs: FloatArray, ys: FloatArray) -> float:
    """Interpolation that goes on with a slope of one."""
    return float(np.interp(x, xs, ys)) + (x - min(max(x, xs[0]), xs[-1]))


def increasing(scores: FloatArray) -> FloatArray:
    """Move scores towards zero until they increase, which fills gaps in a set."""
    below = np.maximum.accumulate(np.minimum(scores, 0))
    above = np.minimum.accumulate(np.maximum(scores, 0)[::-1])[::-1]
    return below + above + np.linspace(-1e-6, 1e-6, len(scores))


def scores_within(
    nominal: FloatArray, quantiles: FloatArray, levels: FloatArray
) -> FloatArray:
    """Where each ``nominal`` score falls in its row of quantiles at ``levels``."""
    rows = np.arange(len(nominal))
    inside = np.clip(nominal, quantiles[:, 0], quantiles[:, -1])
    left = (quantiles[:, 1:-1] < inside[:, None]).sum(axis=1)
    low, high = quantiles[rows, left], quantiles[rows, left + 1]
    share = (inside - low) / np.maximum(high - low, 1e-9)
    return levels[left] + share * np.diff(levels)[left] + (nominal - inside)


@dataclass(frozen=True)
class Reparametrized:
    """``quantity(parameter)`` has the given pivot, and is monotone up to any pole.

    ``estimate`` and ``error`` are the parameter's, and ``slope`` is the quantity's
    derivative there. Values beyond a pole count as the end of the estimate's branch.
    """

    pivot: Pivot
    quantity: Callable[[float], float]
    estimate: float
    error: float
    slope: float

    @cached_property
    def _sign(self) -> float:
        return math.copysign(1, self.slope)

    @cached_property
    def _origin(self) -> float:
        return self.quantity(self.estimate)

    def _rise(self, value: float) -> float:
        """How far the quantity has moved, counted so that it rises with ``value``."""
        return self._sign * (self.quantity(value) - self._origin)

    @cached_property
    def _straight_slope(self) -> float | None:
        """The slope, if the quantity is a straight line in the parameter."""
        values = (self.estimate + t * self.error for t in (-1.0, 2.0))
        low, high = (self._rise(v) / (v - self.estimate or math.nan) for v in values)
        return high if abs(high - low) < 1e-7 * high else None

    @property
    def is_straight(self) -> bool:
        return self._straight_slope is not None

    def score(self, value: float) -> float:
        distance = value - self.estimate
        if self._straight_slope is not None:
            rise = self._straight_slope * distance
        elif not (rise := self._rise(value)) * distance >= 0:
            rise = math.copysign(math.inf, distance)
        return self._sign * self.pivot.score(self._origin + self._sign * rise)

    def value(self, score: float) -> float:
        rise = self._sign * (self.pivot.value(self._sign * score) - self._origin)
        if self._straight_slope is not None:
            return self.estimate + rise / self._straight_slope
        if math.isinf(rise):
            return rise
        return self._search(rise) if rise else self.estimate

    def _search(self, rise: float) -> float:
        """Walk out in growing steps, halving any that overshoots or crosses a pole."""
        side, reached = math.copysign(1, rise), 0.0
        value, step, growth = self.estimate, side * self.error / 2, 2.0
        for _ in range(_MOST_STEPS):
            if abs(value - self.estimate) > _FARTHEST * self.error:
                return side * math.inf
            if value + step == value:
                break
            further = side * self._rise(value + step)
            if reached <= further <= abs(rise):
                value, reached, step = value + step, further, step * growth
            else:
                step, growth = step / 2, 1.0
        return value


@dataclass(frozen=True)
class NoiseLevel:
    """``eps``, whose estimate is the root of a chi-square under normal residuals.

    Heavy tails and clustering lower the degrees of freedom (Satterthwaite 1946). The
    logarithm is stretched to ``error``, which has the other parameters' part too.
    """

    estimate: float
    error: float
    dof: float
    shape: SquaresLaw
    #: Upper bounds are at least this multiple of those for normal residuals.
    reach: float = 1.0

    @property
    def _count(self) -> float:
        """The squares' own, or more where the estimator is the more precise."""
        implied = (self.estimate / self.error) ** 2 / 2
        return min(self.dof, max(self.shape.count, implied))

    def _degrees(self, score: float) -> float:
        """Fewer than counted, since the count has an error of its own."""
        if math.isinf(self.shape.dof):
            # A sample that missed its large residuals understates eps and its error.
            reach = 1 + self.shape.skew * max(score, 0) / 2.5
        else:
            size = min(max(abs(score), 1e-3), 7.0)
            reach = float(normal_to_student(size, self.shape.dof)) / size
        fewest = min(_FEWEST_DEGREES, self.dof, self.shape.independent_count)
        return max(self._count / reach**2, fewest)

    def is_at_widest(self, alpha: float) -> bool:
        """Whether the limit on the degrees of freedom sets the interval."""
        return self._degrees(-float(ndtri(alpha / 2))) == _FEWEST_DEGREES

    def value(self, score: float) -> float:
        half, tail = self._degrees(score) / 2, ndtr(-min(abs(score), 30))
        quantile = (gammaincinv if score > 0 else gammainccinv)(half, tail) / half
        stretch = self.error / self.estimate * math.sqrt(2 * self._count)
        with np.errstate(divide="ignore"):
            exponent = -stretch * np.log(quantile) / 2
        if score > 0 and self.reach > 1:
            normal = gammaincinv(self.dof / 2, tail) / (self.dof / 2)
            exponent = max(exponent, math.log(self.reach) - math.log(normal) / 2)
        if exponent > _LARGEST_EXPONENT:
            return math.inf
        return self.estimate * math.exp(exponent)

    def score(self, value: float) -> float:
        return invert(self.value, value)
