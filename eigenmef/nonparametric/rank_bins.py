"""Bins of equally many states, which no unit or transform of the state changes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray

MOST_BINS = 64
FEWEST_PER_BIN = 8
QUANTILE_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class RankBins:
    """The bin of each state. Tied states share one, so others may be empty."""

    labels: NDArray[np.uint8]
    size: int

    @classmethod
    def of(cls, states: FloatArray) -> "RankBins":
        size = min(MOST_BINS, len(states) // FEWEST_PER_BIN)
        ordered = np.sort(states[:: 1 + len(states) // QUANTILE_ROWS])
        edges = ordered[np.arange(1, size) * len(ordered) // size]
        # Quotes on a grid tie with the edges; rounding must not decide their side.
        edges += 1e-7 * (edges[-1] - edges[0])
        labels = np.empty(len(states), np.uint8)
        for rows in blocks(len(states)):
            # Unlike searchsorted, interp starts at the last bin, which suits a path.
            labels[rows] = np.interp(states[rows], edges, np.arange(1.0, size), left=0)
        return cls(labels, size)

    @cached_property
    def counts(self) -> FloatArray:
        return self.totals(np.broadcast_to(1.0, len(self.labels)))

    def totals(self, weights: FloatArray) -> FloatArray:
        totals = np.zeros(self.size)
        for rows in blocks(len(weights)):
            totals += np.bincount(self.labels[rows], weights[rows], self.size)
        return totals

    def read(self, by_bin: FloatArray, rows: slice) -> FloatArray:
        return by_bin.take(self.labels[rows])
