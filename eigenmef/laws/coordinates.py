"""Changes of variable: those in which a drift may be linear, and one onto the line.

If ``Z = f(X)`` has drift ``-rate * (Z - centre)``, then ``f - centre`` is an
eigenfunction, so a few functions give every closed-form eigenpair.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from eigenmef._types import Floats

Function = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A monotone function of the state, with its inverse and two derivatives.

    ``holds_weights`` says that Uchida's weights are formed for ``Z`` rather than
    for ``X``, which makes a transformed model's fit that of its parent.
    """

    name: str
    value: Function
    inverse: Function
    slope: Function
    curvature: Function
    holds_weights: bool = False

    def ito(self, x: Floats, drift: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The drift and variance rate of ``Z``, from those of ``X``."""
        slope = self.slope(x)
        return drift * slope + variance * self.curvature(x) / 2, variance * slope**2

    def __reduce__(self) -> str:
        # Each coordinate is a module constant, and is compared by identity.
        return self.name


IDENTITY = Coordinate("IDENTITY", lambda x: x, lambda z: z, lambda x: 1, lambda x: 0)
LOG = Coordinate("LOG", np.log, np.exp, lambda x: 1 / x, lambda x: -1 / x**2, True)
RECIPROCAL = Coordinate(
    "RECIPROCAL",
    lambda x: 1 / x,
    lambda z: 1 / z,
    lambda x: -1 / x**2,
    lambda x: 2 / (x * x * x),
    True,
)
SQUARE = Coordinate("SQUARE", np.square, np.sqrt, lambda x: 2 * x, lambda x: 2)
SINE = Coordinate("SINE", np.sin, np.arcsin, np.cos, lambda x: -np.sin(x))

COORDINATES = (IDENTITY, LOG, RECIPROCAL, SQUARE, SINE)


def power(exponent: float) -> Coordinate:
    """``x**exponent``, for a law whose coordinate depends on its parameters."""
    return Coordinate(
        "power",
        lambda x: x**exponent,
        lambda z: z ** (1 / exponent),
        lambda x: exponent * x ** (exponent - 1),
        lambda x: exponent * (exponent - 1) * x ** (exponent - 2),
    )


class Stretch(NamedTuple):
    """An increasing map: a logit between two ends, a log beside one, else a shift.

    It is zero at ``origin``, so that states near there keep their digits.
    """

    low: float
    high: float
    origin: float

    @classmethod
    def central(cls, low: float, high: float) -> Stretch:
        """With an origin well inside the state space, for want of a better one."""
        if math.isfinite(low):
            inside = (low + high) / 2 if math.isfinite(high) else low + max(abs(low), 1)
        else:
            inside = high - max(abs(high), 1) if math.isfinite(high) else 0.0
        return cls(low, high, inside)

    def value(self, x: Floats) -> Floats:
        ends = self._signed_ends
        logs = (sign * np.log((x - end) / (self.origin - end)) for sign, end in ends)
        return sum(logs) if ends else x - self.origin

    def slope(self, x: Floats) -> Floats:
        ends = self._signed_ends
        return sum(sign / (x - end) for sign, end in ends) if ends else 1.0

    def curvature(self, x: Floats) -> Floats:
        return sum(-sign / (x - end) ** 2 for sign, end in self._signed_ends)

    def inverse(self, s: Floats) -> Floats:
        match self._signed_ends:
            case []:
                return self.origin + s
            case [(sign, end)]:
                return end + (self.origin - end) * np.exp(sign * s)
        logit = s + math.log((self.origin - self.low) / (self.high - self.origin))
        gap = (self.high - self.low) * expit(-np.abs(logit))
        return np.where(logit < 0, self.low + gap, self.high - gap)

    @property
    def has_end(self) -> bool:
        return bool(self._signed_ends)

    def has_digits(self, s: Floats) -> Floats:
        """Whether the state at ``s`` can be squared, and told well from an end."""
        x = self.inverse(s)
        fine = np.abs(x) < 1e150
        for _, end in self._signed_ends:
            fine &= np.abs(x - end) > max(1e-11 * abs(end), 1e-150)
        return fine

    @property
    def _signed_ends(self) -> list[tuple[int, float]]:
        ends = (1, self.low), (-1, self.high)
        return [(sign, end) for sign, end in ends if math.isfinite(end)]
