"""Stand-in paths that show what a persistent state does to a statistic.

A regression of shocks on the state they drive has no textbook law near a unit root.
The law depends on the path only through its reversion over the span and its drift
at the start, so a short Ornstein-Uhlenbeck path with the same two reproduces it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.hypothesis.unit_scale import UnitScale
from eigenmef.sample import Sample

# Past these the path is all trend, and the law no longer changes.
_MOST_EXPLOSIVE, _MOST_PUSH = -8.0, 1e3


class Persistence(NamedTuple):
    """``du = (push - rate * u) dt + dW`` on [0, 1], from ``u = 0``."""

    rate: float
    push: float
    nobs: int

    @classmethod
    def of(
        cls, sample: Sample, scale: UnitScale, shocks: FloatArray | None = None
    ) -> Persistence:
        """As the data show it or, with the model's ``shocks`` taken out, the model."""
        gram, moments = np.zeros((2, 2)), np.zeros(2)
        shares = np.broadcast_to(sample.steps / sample.span, sample.nobs)
        for rows in blocks(sample.nobs):
            levels = scale(sample.start[rows])
            moves = scale(sample.end[rows]) - levels
            if shocks is not None:
                moves -= shocks[rows] * np.sqrt(shares[rows])
            design = np.array([np.ones_like(levels), levels / scale.spread])
            gram += design * shares[rows] @ design.T
            moments += design @ moves
        mean, slope = np.linalg.lstsq(gram, moments)[0] / [1, scale.spread]
        push = np.clip(mean + slope * scale(sample.start[0]), -_MOST_PUSH, _MOST_PUSH)
        return cls(max(-float(slope), _MOST_EXPLOSIVE), float(push), sample.nobs)

    def states(self, shocks: FloatArray) -> FloatArray:
        """The standardized state before each shock; a column a path."""
        steps = len(shocks)
        decay = max(1 - self.rate / self.nobs, 0.0) ** (self.nobs / steps)
        states = np.zeros_like(shocks)
        states[1:] = shocks[:-1] + self.push / steps**0.5
        for before, after in zip(states[1:], states[2:], strict=False):
            after += decay * before
        states -= states.mean(axis=0)
        states /= states.std(axis=0)
        return states


def sweep(gram: FloatArray) -> FloatArray:
    """The last column's scores on the others, made orthonormal in their order.

    ``gram`` is shaped (columns, columns, ...), and is overwritten. A column that
    repeats earlier ones scores 0.
    """
    count = len(gram) - 1
    floors = [np.finfo(gram.dtype).eps ** 0.7 * gram[j, j] for j in range(count)]
    for j, floor in enumerate(floors):
        row = gram[j, j + 1 :]
        row /= np.sqrt(np.where(gram[j, j] > floor, gram[j, j], np.inf))
        for k in range(j + 1, count):
            gram[k, k:] -= row[k - j - 1] * row[k - j - 1 :]
    return gram[:count, count]


def scores_on(columns: FloatArray, shocks: FloatArray) -> FloatArray:
    """`sweep` for each path: (columns, steps, paths) gives (columns, paths)."""
    both = [*columns, shocks]
    gram = np.zeros((len(both), len(both), shocks.shape[1]))
    for i, column in enumerate(columns):
        for j in range(i, len(both)):
            gram[i, j] = np.einsum("kp,kp->p", column, both[j])
    return sweep(gram)
