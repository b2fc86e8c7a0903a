"""The rows that remain as cleaning goes on, and those taken out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray

MISSING = "missing value"
REPEATED = "repeated row"
STALE = "stale or filled quote"
HOLE = "hole before this row"


class Rows(NamedTuple):
    """Levels and their labels, with the labels removed for each reason."""

    values: FloatArray
    labels: pd.Index
    removed: tuple[tuple[str, pd.Index], ...] = ()

    def without(self, mask: BoolArray, reason: str) -> "Rows":
        """Take out the rows where ``mask`` is true."""
        if not np.any(mask):
            return self
        kept, gone = ~mask, self.labels[mask]
        listed = (reason, gone.dropna() if gone.hasnans else gone)
        return Rows(self.values[kept], self.labels[kept], (*self.removed, listed))
