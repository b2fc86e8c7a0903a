"""The clean sample that every estimator and test reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.exceptions import DataError


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Levels in time order, and the transitions between them that count."""

    values: FloatArray
    index: pd.Index
    name: str
    dt: float
    has_clock: bool
    time_unit: str
    lengths: FloatArray | None = None
    gaps: tuple[tuple[str, IntArray], ...] = ()

    @cached_property
    def _used(self) -> slice | BoolArray:
        if not self.gaps:
            return slice(None)
        used = np.ones(len(self.values) - 1, dtype=bool)
        for _, positions in self.gaps:
            used[positions] = False
        return used

    @cached_property
    def start(self) -> FloatArray:
        return self.values[:-1][self._used]

    @cached_property
    def end(self) -> FloatArray:
        return self.values[1:][self._used]

    @property
    def nobs(self) -> int:
        return len(self.start)

    @cached_property
    def end_index(self) -> pd.Index:
        return self.index[1:][self._used]

    @cached_property
    def positions(self) -> IntArray:
        return np.arange(len(self.values) - 1)[self._used]

    @cached_property
    def steps(self) -> float | FloatArray:
        if self.lengths is None:
            return self.dt
        return self.dt * self.lengths[self._used]

    @cached_property
    def span(self) -> float:
        return float(np.broadcast_to(self.steps, self.nobs).sum())

    @cached_property
    def dropped(self) -> pd.DataFrame:
        reasons = np.full(len(self.values), "", dtype=object)
        for reason, positions in self.gaps:
            reasons[positions + 1] = reason
        return pd.DataFrame({"reason": reasons}, index=self.index)[reasons != ""]

    @cached_property
    def tick(self) -> float:
        gaps = np.diff(np.unique(self.values))
        if not len(gaps):
            return 0.0
        ratio = gaps / gaps.min()
        on_grid = np.abs(ratio - np.rint(ratio)).max() < 1e-4
        return float(gaps.min()) if on_grid else 0.0

    @cached_property
    def time_of_day(self) -> IntArray | None:
        return None

    def facts(self) -> list[tuple[str, str]]:
        return [
            ("Series", self.name),
            ("Sample", f"{self.label(0)} to {self.label(-1)}"),
            ("Transitions", f"{self.nobs:,}"),
            ("Step", f"{self.dt:.4g}"),
            ("Time unit", self.time_unit),
        ]

    def notes(self) -> list[str]:
        return [f"Left out: {len(k)} ({reason})." for reason, k in self.gaps]

    def without(self, mask: BoolArray, reason: str) -> "Sample":
        return replace(self, gaps=(*self.gaps, (reason, self.positions[mask])))

    def window(self, first: int, stop: int) -> "Sample":
        return replace(
            self,
            values=self.values[first:stop],
            index=self.index[first:stop],
            lengths=None if self.lengths is None else self.lengths[first : stop - 1],
            gaps=tuple(
                (reason, k[(k >= first) & (k < stop - 1)] - first)
                for reason, k in self.gaps
            ),
        )

    def future_index(self, steps: int) -> pd.Index:
        if isinstance(self.index, pd.DatetimeIndex):
            return pd.bdate_range(self.index[-1], periods=steps + 1)[1:]
        return pd.RangeIndex(len(self.index), len(self.index) + steps)

    def label(self, k: int) -> str:
        return str(self.index[k]).removesuffix(" 00:00:00")

    def require(self, count: int, purpose: str) -> None:
        if self.nobs < count:
            raise DataError(
                f"data is too short: it has {self.nobs} usable transitions and "
                f"{purpose} needs at least {count}. Pass a longer series."
            )
