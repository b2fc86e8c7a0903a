"""Score statistics for a change of parameters, at each candidate date.

The drift's gradients are regressors for the shocks, and the volatility's for their
size. A break is a change in the coefficients of one of these regressions.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, IntArray
from eigenmef.hypothesis.surrogates import sweep

#: The sample is cut into this many slices, and may break between any two that leave
#: ``TRIM`` slices on each side.
SLICES, TRIM = 100, 15
# Running sums as a product with this matrix, which is quicker than cumsum.
_BEFORE = np.tri(SLICES)[TRIM - 1 : -TRIM]


def slice_edges(nobs: int) -> IntArray:
    return np.arange(SLICES + 1) * nobs // SLICES


def add_by_slice(
    grams: FloatArray, columns: FloatArray, rows: slice, edges: IntArray
) -> None:
    """Add the products of a block's columns to the slices that its rows fall in."""
    first = edges.searchsorted(rows.start, "right") - 1
    stop = edges.searchsorted(rows.stop)
    cuts = np.maximum(edges[first:stop] - rows.start, 0)
    grams[..., first:stop] += np.add.reduceat(columns * columns[:, None], cuts, axis=2)


def split_gains(grams: FloatArray) -> tuple[FloatArray, FloatArray]:
    """How much more a split explains, at each candidate, and what none leaves.

    ``grams`` is shaped (columns, columns, slices, paths), with the response last.
    """
    before, whole = _BEFORE @ grams, grams.sum(axis=2, keepdims=True)
    after = whole - before
    first, second, both = ((sweep(g) ** 2).sum(axis=0) for g in (before, after, whole))
    return first + second - both, whole[-1, -1] - both


@dataclass(frozen=True)
class SupremumLaw:
    """The law of the largest statistic: its root is a shifted and scaled chi.

    The degrees of freedom fit its shape for one to four parameters; ``mean`` and
    ``sd``, those of the root, are simulated.
    """

    df: int
    mean: float
    sd: float

    @cached_property
    def _chi(self) -> tuple[float, float, float]:
        dof = 1.5 * self.df**0.5
        mean = np.sqrt(2) * np.exp(gammaln((dof + 1) / 2) - gammaln(dof / 2))
        return dof, mean, np.sqrt(dof - mean**2) / self.sd

    def pvalue(self, statistic: float) -> float:
        dof, mean, ratio = self._chi
        return float(
            chdtrc(dof, max(mean + ratio * (statistic**0.5 - self.mean), 0) ** 2)
        )

    def critical_value(self, level: float) -> float:
        dof, mean, ratio = self._chi
        return float((self.mean + (np.sqrt(chdtri(dof, level)) - mean) / ratio) ** 2)

    @classmethod
    def simulated(
        cls, design: FloatArray, shocks: FloatArray, given: FloatArray
    ) -> SupremumLaw:
        """From stand-ins, a step a slice, given that the scores ``given`` are zero."""
        roots = np.empty(shocks.shape[1])
        for paths in blocks(len(roots), 64):
            columns = np.concatenate([design[..., paths], shocks[None, :, paths]])
            gains = split_gains(columns * columns[:, None])[0]
            roots[paths] = np.sqrt(gains.max(axis=0))
        known = np.vstack([np.ones_like(roots), given]).T
        coefficients = np.linalg.lstsq(known, roots)[0]
        spread = (roots - known @ coefficients).std()
        return cls(len(design), float(coefficients[0]), float(spread))
