"""Fast reversion, under which squared moves understate the volatility."""

import math
from typing import NamedTuple

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.sample import Sample

# Below this share of the distance to the mean, the volatility is off by under 2.5%.
NOTABLE_SHARE = 0.05
# Above this the levels are all but independent, and do not tell the rate.
MOST_SHARE = 0.9
# One random walk in a thousand seems to undo a share of 30 / n (Dickey and Fuller).
CHANCE_SHARE_TIMES_ROWS = 30
MOST_ROWS = 2**18


class Reversion(NamedTuple):
    """A mean ``step`` undoes ``share`` of the distance to ``level``."""

    share: float
    level: float
    step: float

    @classmethod
    def notable_in(cls, sample: Sample) -> "Reversion | None":
        """The line of the moves on their starts, unless it is slight or chance."""
        rows = slice(None, None, 1 + sample.nobs // MOST_ROWS)
        start, end = sample.start[rows], sample.end[rows]
        # One bad quote and the move back from it would pass for fast reversion.
        low, high = np.quantile(start, [0.1, 0.9])
        reach, middle = 1.5 * (high - low), (low + high) / 2
        usual = (np.abs(start - middle) < reach) & (np.abs(end - middle) < reach)
        if not usual.any():
            return None
        start, moves = start[usual], (end - start)[usual]
        centred = start - start.mean()
        pull, spread = -(centred @ (moves - moves.mean())), centred @ centred
        least = max(NOTABLE_SHARE, CHANCE_SHARE_TIMES_ROWS / len(start))
        if not pull > least * spread > 0:
            return None
        share = float(pull / spread)
        level = float(start.mean() + moves.mean() / share)
        return cls(share, level, sample.span / sample.nobs)

    @property
    def has_rate(self) -> bool:
        return self.share < MOST_SHARE

    def squares(self, start: FloatArray, end: FloatArray, steps: Floats) -> FloatArray:
        """Squared shocks, scaled to a mean of ``volatility**2 * steps``.

        Under linear reversion at the rate k, a step's variance is that product times
        ``(1 - exp(-2 k step)) / (2 k step)``.
        """
        decays = -math.log1p(-self.share) * steps / self.step
        shocks = end - start + np.expm1(-decays) * (self.level - start)
        return shocks**2 * (2 * decays / -np.expm1(-2 * decays))
