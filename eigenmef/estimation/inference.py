"""Intervals and tests."""

from __future__ import annotations

import pandas as pd
from scipy.special import ndtr, ndtri

from eigenmef.estimation.estimate import Estimate


class Inference(Estimate):
    @property
    def pvalues(self) -> pd.Series:
        return (2 * ndtr(-self.tvalues.abs())).where(self.params.index != "eps")

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        margin = ndtri(1 - alpha / 2) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def reversion(self, alpha: float = 0.05) -> pd.DataFrame:
        return pd.DataFrame(columns=["estimate", "lower", "upper"])

    @property
    def interval_note(self) -> str:
        return "Intervals are textbook ones."
