"""The diffusion test at one bandwidth, beside what its limit theory asks for."""

import math
from typing import NamedTuple

from eigenmef.hypothesis.kanaya import KanayaStatistics
from eigenmef.hypothesis.standardized import StandardizedStatistics

Statistics = KanayaStatistics | StandardizedStatistics


class Diagnostics(NamedTuple):
    """A row of ``DiffusionTestResults.bandwidth_diagnostics``."""

    h: float
    statistic: float
    pvalue: float
    min_obs: float
    Th2: float
    ndt2: float
    step_ratio: float

    @classmethod
    def of(
        cls, test: Statistics, h: float, width: float, step: float, count: int
    ) -> "Diagnostics":
        """``width`` is ``h``, and ``step`` the mean squared move, in units of sd(X)."""
        modulus_of_continuity = math.sqrt(step * math.log1p(1 / step))
        return cls(
            h,
            test.statistic,
            test.pvalue,
            test.min_effective_obs,
            Th2=count * step * width**2,
            ndt2=count * step**2,
            step_ratio=modulus_of_continuity / width,
        )
