"""What one fit is asked to do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.laws.process import steps_at
from eigenmef.models import Model
from eigenmef.results.transitions import Transitions, transitions_of
from eigenmef.sample import Sample


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, a sample, and the parameters held at known values.

    ``weights`` and ``order`` are `EigenMEF`'s, whose root other estimators start from.
    `solve_states` gets "likelihood" from those.
    """

    model: Model
    sample: Sample
    known: Mapping[str, float]
    weights: str = "uchida"
    order: int = 1

    @cached_property
    def free(self) -> tuple[int, ...]:
        """Where the estimated parameters stand in a point."""
        names = enumerate(self.model.point_names)
        return tuple(index for index, name in names if name not in self.known)

    def free_less(self, names: tuple[str, ...]) -> tuple[int, ...]:
        """`free` without these parameters."""
        return tuple(k for k in self.free if self.model.point_names[k] not in names)

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        return tuple(self.model.point_names[index] for index in self.free)

    @cached_property
    def in_drift(self) -> list[bool]:
        """Whether each free parameter enters the drift."""
        return [name in self.model.drift_names for name in self.free_names]

    @cached_property
    def in_noise(self) -> list[bool]:
        """Whether each free parameter enters the variance of a row."""
        in_mean = set(self.model.drift_names) - set(self.model.volatility_names)
        return [name not in in_mean for name in self.free_names]

    @cached_property
    def signs(self) -> dict[int, float]:
        """1 or -1 for each free entry that must be zero or of that sign.

        Conditions on several parameters, such as CIR's ``kappa * mu >= 0``, give none.
        """

        def fails(k: int, value: float, others: float) -> set[str]:
            point = np.full(len(self.model.point_names), others)
            point[k] = value
            return set(self.model.violations(point))

        return {
            k: sign
            for k in self.free
            for sign in (1.0, -1.0)
            if all(fails(k, -sign * 1e-9, v) - fails(k, 0, v) for v in (1.0, -1.0))
        }

    @cached_property
    def residual_share(self) -> float:
        """The share of the residuals' variance that fitting the drift leaves."""
        return 1 - sum(self.in_drift) / self.sample.nobs / len(self.sample.names)

    @cached_property
    def states(self) -> Transitions:
        """Every transition, as a `Multivariate` model takes them."""
        return transitions_of(self.model, self.sample)

    def transitions(self, rows: slice) -> tuple[FloatArray, FloatArray, Floats]:
        """The start, end and step of some transitions."""
        sample = self.sample
        return sample.start[rows], sample.end[rows], steps_at(sample.steps, rows)

    def releasing(self, names: tuple[str, ...]) -> Problem:
        """The problem in which these parameters are free too."""
        known = {name: v for name, v in self.known.items() if name not in names}
        return replace(self, known=known) if names else self
