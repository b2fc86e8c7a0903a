"""Inference on a part of a model, such as its jumps, that may be absent.

Its parameters then have no effect, so the likelihood ratio has no textbook law (Davies
1987), and the data set them no bounds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from eigenmef.inference.pivots import LARGEST_SCORE, Pivot

# The chi-square nearest the simulated law, for a part with all its parameters free.
# Jumps first show in the skewness and the kurtosis, a variance in clustering and
# leverage: two things each.
_DEGREES = 2
# Fuller's (1976) quantiles and their probabilities; the last continues their tail.
_FULLER = (0.85, 11.3, 14.1, 16.9, 20.7, 150), (0.9, 0.1, 0.05, 0.025, 0.01, 1e-16)


def absence_pvalue(
    statistic: float, counts: Mapping[str, int], others: int = 0
) -> float:
    """Of twice the gain in log-likelihood from some parts and ``others`` parameters.

    ``counts`` holds each part's number of estimated parameters.
    """
    df = _DEGREES * sum(min(count / 3, 1) for count in counts.values())
    return float(chdtrc(df + others, max(statistic, 0)))


def unit_root_pvalue(kappa_T: float) -> float:
    """Of a hidden variance that does not revert, from its rate times the span.

    That has the law of Dickey and Fuller's coefficient test (So and Li 1999).
    """
    return float(np.exp(np.interp(kappa_T, _FULLER[0], np.log(_FULLER[1]))))


@dataclass(frozen=True)
class IfPresent:
    """A pivot that refuses no value more firmly than the part's absence is refused.

    ``reach`` is the score of that test, and ``ends`` the parameter's range. The one
    whose zero is the absence is bounded above all the same.
    """

    pivot: Pivot
    reach: float
    ends: tuple[float, float]
    is_switch: bool

    def score(self, value: float) -> float:
        most = LARGEST_SCORE if self.is_switch else self.reach
        return min(max(self.pivot.score(value), -self.reach), most)

    def value(self, score: float) -> float:
        if score < -self.reach or (score > self.reach and not self.is_switch):
            return self.ends[math.copysign(1, score) > 0]
        return self.pivot.value(score)
