"""Skewness and kurtosis as standard normal deviates, in short samples too.

scipy.stats has both tests, but importing it costs more than a hundred of ours.
"""

import math
from typing import NamedTuple

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray


class Shape(NamedTuple):
    """The sample skewness and kurtosis of ``nobs`` shocks."""

    skewness: float
    kurtosis: float
    nobs: int

    @classmethod
    def of(cls, shocks: FloatArray) -> "Shape":
        n, mean, sd = len(shocks), shocks.mean(), shocks.std() + 1e-100
        third = fourth = 0.0
        for rows in blocks(n):
            centred = (shocks[rows] - mean) / sd
            squares = centred * centred
            third += float(squares @ centred)
            fourth += float(squares @ squares)
        return cls(third / n, fourth / n, n)

    @property
    def skewness_score(self) -> float:
        """D'Agostino's transformation."""
        n = self.nobs
        score = self.skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
        tails = 3.0 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3)
        tails /= (n - 2) * (n + 5) * (n + 7) * (n + 9)
        stretch = math.sqrt(2 * (tails - 1)) - 1
        bent = math.asinh(score * math.sqrt((stretch - 1) / 2))
        return bent / math.sqrt(math.log(stretch) / 2)

    @property
    def kurtosis_score(self) -> float:
        """Anscombe and Glynn's transformation."""
        n = self.nobs
        variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
        score = (self.kurtosis - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
        skew = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
        skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
        dof = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
        # Tails lighter than the fitted law allows are as extreme as can be.
        share = max(1 + score * math.sqrt(2 / (dof - 4)), 1e-3)
        root = math.cbrt((1 - 2 / dof) / share)
        return (1 - 2 / (9 * dof) - root) / math.sqrt(2 / (9 * dof))
