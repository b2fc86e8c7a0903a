"""From the components of a test to one p-value, what fails, and what to fit next."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

LEVEL = 0.05
CRITICAL_LEVELS = {"1%": 0.01, "5%": 0.05, "10%": 0.10}
SMALLEST_PVALUE = 1e-300

# Calls that run as pasted. Their base model takes any series.
WITH_JUMPS = "MaximumLikelihood(JumpDiffusion(Vasicek())).fit(data)"
WITH_CLUSTERING = "MaximumLikelihood(StochasticVolatility(Vasicek())).fit(data)"
WITH_BOTH = (
    "MaximumLikelihood(JumpDiffusion(StochasticVolatility(Vasicek()))).fit(data)"
)
WITH_NOISE = 'EigenMEF(Vasicek()).fit(data, observed="noisy")'
WITH_AVERAGES = 'EigenMEF(Vasicek()).fit(data, observed="averages")'
WITH_SEASON = (
    "EigenMEF(Diffusion(lambda x, t, kappa, mu, a, b: kappa * (mu - x) "
    "+ a * np.sin(2 * np.pi * t) + b * np.cos(2 * np.pi * t))).fit(data)"
)
WITH_FACTORS = "MaximumLikelihood(MultivariateOU()).fit(frame)"
ANY_BASE = "Your own model can take the place of Vasicek()."


class Component(NamedTuple):
    statistic: float
    df: int
    pvalue: float


def tippett(pvalues: Iterable[float], weights: Iterable[float] | None = None) -> float:
    """Tippett's smallest p-value: exact for independent ones and weights of sum 1."""
    hazards = [-math.log1p(-min(pvalue, 1 - 1e-16)) for pvalue in pvalues]
    shares = weights or [1 / len(hazards)] * len(hazards)
    hazard = min(each / share for each, share in zip(hazards, shares, strict=True))
    return max(-math.expm1(-hazard), SMALLEST_PVALUE)


def component_level(count: int) -> float:
    """The p-value below which one of ``count`` components rejects the whole null."""
    return 1 - (1 - LEVEL) ** (1 / count)


def listed(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


class Combined:
    """The public face of a test whose p-value is its smallest component's."""

    _parts: Mapping[str, Component]

    @property
    def pvalue(self) -> float:
        return tippett(part.pvalue for part in self._parts.values())

    @property
    def statistic(self) -> float:
        return abs(math.log(self.pvalue))

    @property
    def components(self) -> pd.DataFrame:
        return pd.DataFrame(list(self._parts.values()), list(self._parts))

    @property
    def _ranked(self) -> list[str]:
        """The components, the clearest first."""
        parts = self._parts
        return sorted(parts, key=lambda k: (parts[k].pvalue, -parts[k].statistic))

    @property
    def failures(self) -> list[str]:
        level = component_level(len(self._parts))
        return [name for name in self._ranked if self._parts[name].pvalue < level]
