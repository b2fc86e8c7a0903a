"""The pivots of ``eps``, and of the parameters that jumps and a hidden variance add."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from eigenmef.inference.absence import IfPresent, unit_root_pvalue
from eigenmef.inference.pivots import (
    Deviation,
    Gamma,
    Pivot,
    Stretched,
    Student,
    Unidentified,
)
from eigenmef.laws import Stretch
from eigenmef.models.latent import Latent
from eigenmef.results.estimate import Estimate

_POSITIVE = 0.0, math.inf


@dataclass(frozen=True)
class AddedPivots:
    """``absence`` holds the p-value of each estimated part's absence."""

    fit: Estimate
    model: Latent
    absence: Mapping[str, float]

    @cached_property
    def _errors(self) -> dict[str, float]:
        """Never below the Hessian's, since a few rows may hold all the scores."""
        fit = self.fit
        variances = np.maximum(fit._sandwich.covariance, fit._sandwich.modelled)
        errors = fit._scales * np.sqrt(variances.diagonal())
        return {
            self.model.point_names[k]: e for k, e in zip(fit.free, errors, strict=True)
        }

    def pivots(self) -> Iterator[tuple[int, Pivot]]:
        """By index in the point. An estimate at a bound may have none."""
        for k in self.fit._estimated:
            if (name := self.model.point_names[k]) not in (*self.model.ranges, "eps"):
                continue
            pivot: Pivot | None = None
            is_jump_sd = name == "jump_sd" and self.fit._values["intensity"]
            if name in self._errors or is_jump_sd:
                pivot = self._pivot(name, self._errors.get(name, 0.0))
            for switch, pvalue in self._doubts(name):
                if pivot or pvalue == 1:
                    ends = self.model.ranges.get(name, _POSITIVE)
                    reach = -ndtri(pvalue / 2)
                    is_switch = name == switch and pivot is not None
                    pivot = IfPresent(pivot or Unidentified(), reach, ends, is_switch)
            if pivot:
                yield k, pivot

    @property
    def wandering_pvalue(self) -> float:
        """That of a variance that does not revert; zero where there is no question."""
        if self.absence.get("vol_eps", 1) > 0.05 or "vol_kappa" in self.fit.fixed:
            return 0.0
        rate, sample = self.fit._values["vol_kappa"], self.fit.sample
        if "vol_kappa" in self.fit.at_bound and rate * sample.dt < 0.01:
            return 1.0
        return min(2 * unit_root_pvalue(rate * sample.span), 1)

    def _doubts(self, name: str) -> Iterator[tuple[str, float]]:
        """Each parameter whose zero would leave this one unbounded, and its p-value."""
        for part, names in self.model.parts.items():
            if name in names:
                yield (
                    part,
                    self.absence.get(part, 0.0) if self.fit._values[part] else 1.0,
                )
        # One jump says nothing of the law of their sizes.
        is_size = name in ("jump_mean", "jump_sd") and "jump_sd" not in self.fit.fixed
        if is_size and self._jump_count < 1.5:
            yield "intensity", 1.0
        # A variance that does not revert has no long-run level.
        if name in ("vol_kappa", "eps") and self.wandering_pvalue:
            yield "vol_kappa", self.wandering_pvalue

    @property
    def _jump_count(self) -> float:
        return self.fit._values["intensity"] * self.fit.sample.span

    def _pivot(self, name: str, error: float) -> Pivot:
        """Normal in a log or logit scale; the sizes of jumps as in a small sample."""
        value, dof = self.fit._values[name], math.inf
        if name == "jump_mean":
            dof = max(self._jump_count - 1, 1)
            return Student(value, error * math.sqrt(1 + 1 / dof), dof)
        # A large error beside many jumps is not that of a small sample.
        is_small_sample = self.model.sizes and (
            self._jump_count < 30 or 3 * error < value
        )
        if name == "jump_sd" and is_small_sample:
            total = value**2 + (blur := self._step_variance())
            spread = max(2 * (value * error) ** 2, total**2 / self._jump_count)
            dof = max(total**2 / spread - 1, 1)
            return Deviation(Gamma(total * (1 + 1 / dof), dof / 2, blur))
        if name in ("mean_up", "mean_down") and is_small_sample:
            return Gamma(value, max((value / error) ** 2, 1))
        if name == "eps" and self.wandering_pvalue and "vol_kappa" in self._errors:
            # Its error is over vol_kappa, which is estimated, and about 4 / span high.
            rate = self.fit._values["vol_kappa"]
            error *= 1 + 4 / (rate * self.fit.sample.span)
            dof = max((rate / self._errors["vol_kappa"]) ** 2 / 2, 1)
        stretch = Stretch(*self.model.ranges.get(name, _POSITIVE), value)
        return Stretched(Student(0.0, error * stretch.slope(value), dof), stretch)

    def _step_variance(self) -> float:
        """The usual one of the diffusion's move, which a jump is seen on top of."""
        model, sample = self.model, self.fit.sample
        t = sample.times[0] if model.uses_time else None
        slope = Stretch.central(*model.support).slope(sample.start)
        sd = self.fit.eps * model.sigma(sample.start, self.fit.point, t) * slope
        return float(np.median(sd**2 * sample.steps))
