"""What these laws ask of a model, and of the data."""

from __future__ import annotations

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.laws.latent.jumps import Jumps
from eigenmef.laws.latent.variance import Variance
from eigenmef.laws.process import Process


@runtime_checkable
class LatentProcess(Protocol):
    """A diffusion with jumps or a hidden variance; `eigenmef.models` has the rest."""

    @property
    def diffusion(self) -> Process: ...
    def diffusion_point(self, point: FloatArray) -> FloatArray: ...
    def jumps(self, point: FloatArray) -> Jumps | None: ...
    def variance(self, point: FloatArray) -> Variance | None: ...


class Rows(NamedTuple):
    """Consecutive steps. Over one that is not seen, only the variance moves.

    ``times`` holds ``t`` at the start and the end of each, for a model that has it.
    """

    start: FloatArray
    end: FloatArray
    steps: FloatArray
    times: FloatArray | None
    is_seen: BoolArray

    def at(self, rows: slice | IntArray) -> Rows:
        return Rows._make(None if a is None else a[..., rows] for a in self)

    def then(self, state: float, step: float, times: FloatArray) -> Rows:
        """With one more step, from ``state``; its end is a placeholder."""
        return Rows(
            np.append(self.start, state),
            np.append(self.end, state),
            np.append(self.steps, step),
            None if self.times is None else np.column_stack([self.times, times]),
            np.append(self.is_seen, True),
        )
