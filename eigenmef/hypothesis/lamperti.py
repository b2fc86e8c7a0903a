"""Functions of the state to regress scores on, free of the data's unit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.hypothesis.normal_scores import NormalScores
from eigenmef.sample import Sample

_KNOTS = 65


@dataclass(frozen=True, eq=False)
class Lamperti:
    """Lamperti's coordinate, in which the noise has variance 1 over the whole span."""

    knots: FloatArray
    values: FloatArray
    centre: float
    spread: float

    @classmethod
    def of(cls, scores: NormalScores) -> Lamperti:
        sample = scores.sample
        probes = np.sort(sample.start[:: sample.nobs // 4096 + 1])
        inner = probes[np.linspace(0, len(probes) - 1, _KNOTS).astype(int)]
        knots = np.unique([sample.values.min(), *inner, sample.values.max()])
        widths = np.diff(knots)
        noise = scores.volatility(knots[:-1] + widths / 2) * np.sqrt(sample.span)
        values = np.append(0, np.cumsum(widths / noise))
        levels = np.interp(probes, knots, values)
        spread = max(float(levels.std()), 1e-3 * values[-1])
        return cls(knots, values, float(levels.mean()), spread)

    def __call__(self, states: Floats) -> Floats:
        return np.interp(states, self.knots, self.values) - self.centre

    def powers(self, states: FloatArray, degree: int) -> FloatArray:
        return bounded_powers(self(states) / self.spread, degree)

    def drifts(self, sample: Sample, rows: slice, degree: int) -> FloatArray:
        """The same as drifts, which move a score by the root of its step's length."""
        powers = self.powers(sample.start[rows], degree)
        if np.ndim(sample.steps):
            powers *= np.sqrt(np.asarray(sample.steps)[rows] / sample.dt)
        return powers


def bounded_powers(standardized: FloatArray, degree: int) -> FloatArray:
    """Powers from 0 of the state, squeezed so that no far value has much leverage."""
    powers = np.ones((degree + 1, *standardized.shape), standardized.dtype)
    squeezed = np.tanh(standardized / 3)
    for row in range(degree):
        np.multiply(powers[row], squeezed, out=powers[row + 1])
    return powers
