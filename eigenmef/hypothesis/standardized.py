"""The default test: skewness, kurtosis and the largest of the standardized moves."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eigenmef.hypothesis.standardized_moments import Moments
from eigenmef.hypothesis.verdicts import CRITICAL_LEVELS, SMALLEST_PVALUE
from eigenmef.nonparametric.jumps import jump_pvalues
from eigenmef.nonparametric.standardized_moves import StandardizedMoves

COMPONENTS = ("skewness", "kurtosis", "largest move")
WEIGHTS = (0.2, 0.3, 0.5)
# In short samples the components are cautious and overlap. This Bartlett-type factor,
# set by simulation, brings the size at 50 to 250 moves back to the level.
SHORT_SAMPLE = 40


@dataclass(frozen=True, eq=False)
class StandardizedStatistics:
    """The three components, and their combination, at one bandwidth.

    ``width`` is the bandwidth over the deviation of the levels.
    """

    moves: StandardizedMoves
    moments: Moments
    width: float

    @cached_property
    def rows(self) -> list[tuple[float, float]]:
        """The statistic and the p-value of each component."""
        largest = self.moments.largest
        rows = [
            self.moments.skewness(self.width),
            self.moments.kurtosis,
            (largest, float(jump_pvalues(self.moves, largest))),
        ]
        return [(value, max(pvalue, SMALLEST_PVALUE)) for value, pvalue in rows]

    @cached_property
    def pvalue(self) -> float:
        """Tippett's smallest p-value, with weights; exact for independent parts."""
        hazard = min(
            -math.log1p(-min(pvalue, 1 - 1e-16)) / weight
            for (_, pvalue), weight in zip(self.rows, WEIGHTS, strict=True)
        )
        return -math.expm1(-hazard / (1 + SHORT_SAMPLE / len(self.moves.scores)))

    @property
    def statistic(self) -> float:
        """Minus the log of the p-value: a unit exponential under the null."""
        return abs(math.log(self.pvalue))

    @property
    def critical_values(self) -> dict[str, float]:
        return {name: -math.log(level) for name, level in CRITICAL_LEVELS.items()}

    @property
    def components(self) -> pd.DataFrame:
        return pd.DataFrame(np.array(self.rows), COMPONENTS, ["statistic", "pvalue"])

    @property
    def min_effective_obs(self) -> float:
        return self.moments.min_effective_obs(self.width)
