"""Where the search starts when it adds jumps, or a hidden variance, to a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from eigenmef._types import FloatArray
from eigenmef.estimation.eigen import EigenMEF
from eigenmef.estimation.eigen.start import starting_point
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import EstimationError
from eigenmef.laws.latent import Filter, Rows
from eigenmef.models.latent import Latent

Values = dict[str, float]

# The jumps in a step, and the least share of the variance that they give.
_JUMPS, _LEAST_SHARE = (0.01, 0.05, 0.25), 0.1
# The variance's reversion in a step, and its long-run spread.
_REVERSION, _SPREAD = 0.02, 0.8


@dataclass(frozen=True)
class Starts:
    """Starting values by name. ``given`` are the user's."""

    problem: Problem
    model: Latent
    rows: Rows
    given: Mapping[str, float]

    @cached_property
    def diffusion(self) -> Values:
        """Its estimates from its moments, with neither part."""
        inner, sample = self.model.diffusion, self.problem.sample
        held, given = (
            {name: value for name, value in each.items() if name in inner.param_names}
            for each in (self.problem.known, self.given)
        )
        try:
            fit = EigenMEF(inner).fit(
                sample, fixed=held, start_params=given, observed="points"
            )
            point = fit.point.copy()
        except EstimationError:
            if inner.uses_time:
                raise
            point = starting_point(Problem(inner, sample, held), given)
        point = np.insert(point, -1, np.zeros(len(self.model.ranges)))
        for k, sign in self.problem.signs.items():
            point[k] *= sign * point[k] > 0
        return dict(zip(self.model.point_names, point, strict=True))

    @cached_property
    def sizes(self) -> tuple[FloatArray, FloatArray]:
        """Of the plain diffusion's shocks, and of its moves in the scale of jumps."""
        point, seen = np.array([*self.diffusion.values()]), self.rows.is_seen
        outcome = Filter(self.model, self.rows, point, 1).outcome(point, slice(None))
        return np.abs(outcome.shock[seen]), np.abs(outcome.move[seen])

    @cached_property
    def usual_move(self) -> float:
        return float(np.median(self.sizes[1]) / ndtri(0.75))

    def adding(self, part: str, values: Values) -> list[list[Values]]:
        """Groups of changes to ``values``; each group may have its own maximum."""
        sample = self.problem.sample
        if part == "intensity":
            return self._jumps(values, sample.nobs / sample.span)
        kappa = _REVERSION * sample.nobs / sample.span
        return [[{"vol_kappa": kappa, "vol_eps": _SPREAD * math.sqrt(2 * kappa)}]]

    def _jumps(self, values: Values, frequency: float) -> list[list[Values]]:
        """Jumps that give a share of the variance; and a few, as large as any move."""
        shocks, moves = self.sizes

        def start(expected: float, size: float, eps: float) -> Values:
            start = {"intensity": expected * frequency, "eps": eps}
            if self.model.sizes == "normal":
                return start | {"jump_sd": size}
            return start | {"p_up": 0.5, "mean_up": 0.7 * size, "mean_down": 0.7 * size}

        # Under a constant volatility, they give what the middle of the moves does not.
        calm = (np.median(shocks) / ndtri(0.75)) ** 2 / np.mean(shocks**2)
        has_variance = self.model.variance_kind and values["vol_eps"]
        share = _LEAST_SHARE if has_variance else max(1 - calm, _LEAST_SHARE)
        eps, variance = values["eps"] * math.sqrt(1 - share), share * np.mean(moves**2)
        many = [start(n, math.sqrt(variance / n), eps) for n in _JUMPS]
        if "jump_sd" in self.problem.known:
            # Jumps of a given spread have a maximum for each size that the moves have.
            return [
                [s | {"jump_mean": sign * s["jump_sd"]}]
                for s in many
                for sign in (-1, 1)
            ]
        eps = values["eps"] if has_variance else eps
        return [many, [start(2 / len(moves), 0.7 * moves.max(), eps)]]
