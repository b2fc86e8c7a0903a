"""The maximum of a likelihood with jumps or stochastic volatility.

The parts are added one at a time, each from the maximum without it. That needs no start
values, and shows what each part is worth. One that the data do not show has parameters
with no effect; where they also have no maximum, it is left out.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations
from operator import attrgetter, itemgetter

import numpy as np

from eigenmef._threads import one_thread
from eigenmef._types import FloatArray
from eigenmef.estimation.likelihood.latent_starts import Starts, Values
from eigenmef.estimation.likelihood.latent_surface import (
    MOST_LEVERAGE,
    Filters,
    Peak,
    Surface,
    limits,
)
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EstimationError, ModelError
from eigenmef.inference.absence import absence_pvalue
from eigenmef.inference.dependence import squares_law
from eigenmef.inference.sandwich import CovarianceChoice
from eigenmef.laws.latent import Filter, Rows
from eigenmef.models.latent import Latent
from eigenmef.results.latent.rows import excess_ties, latent_residuals, rows_of

Parts = frozenset[str]

# Where all the jumps go one way, by p_up, the other way has no size.
_IDLE_SIZES: dict[float, str] = {0: "mean_up", 1: "mean_down"}
# Below this p-value a part is never left out.
_CLEAR = 0.005
# Newton's step from a maximum, in standard errors.
_SETTLED = 0.3
# The squared scores of fewer jumps than this say too little for a robust covariance.
_FEW_JUMPS = 30
# A start this little below the best log-likelihood may lead to a higher maximum.
_WORTH_A_SEARCH = 10


def latent_solution(problem: Problem, start: Mapping[str, float]) -> Solution:
    """What `MaximumLikelihood.solve` returns for a `Latent` model."""
    assert isinstance(model := problem.model, Latent)
    if abs(problem.known.get("rho", 0)) > MOST_LEVERAGE and model.variance_kind:
        raise ModelError(
            f"fixed holds rho at {problem.known['rho']:g}; the grid resolves it "
            f"only within {MOST_LEVERAGE} of zero."
        )
    with np.errstate(all="ignore"), one_thread():
        return _Search(problem, model, start).solution()


@dataclass(frozen=True)
class _Search:
    problem: Problem
    model: Latent
    given: Mapping[str, float]

    @cached_property
    def ties(self) -> np.ndarray:
        return excess_ties(self.problem.sample)

    @cached_property
    def rows(self) -> Rows:
        rows = rows_of(self.model, self.problem.sample)
        rows.is_seen[self.ties] = False
        return rows

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.model, self.rows)

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.problem, self.model, self.rows, self.given)

    def solution(self) -> Solution:
        known, parts = self.problem.known, self.model.parts
        allowed = [part for part in parts if known.get(part) != 0]
        peaks: dict[Parts, Peak] = {}
        for count in range(len(allowed) + 1):
            for some in map(frozenset, combinations(allowed, count)):
                peaks[some] = self.peak(some, peaks)
        if min(peak.llf for peak in peaks.values()) == -np.inf:
            raise self.failure()
        whole, optional = frozenset(allowed), set(allowed) - set(known)
        pvalues = {
            part: self.pvalue(peaks, frozenset([part])) for part in sorted(optional)
        }
        for some in sorted(peaks, key=lambda some: 1e-3 * len(some) - peaks[some].llf):
            peak, lost = peaks[some], whole - some
            if not lost <= optional or self.pvalue(peaks, lost) < _CLEAR:
                continue
            # A part that the data do not show is not worth an estimate at a bound.
            doubtful = (parts[part] for part in some & optional if pvalues[part] > 0.1)
            at_bound = {self.model.point_names[k] for k in peak.at_bound}
            if at_bound.isdisjoint(chain(*doubtful)) and (found := self.at(peak, some)):
                untied = peak.llf if len(self.ties) else None
                return replace(found, extras={"_absence": pvalues, "_untied": untied})
        raise self.failure()

    def pvalue(self, peaks: Mapping[Parts, Peak], lost: Parts) -> float:
        """Of the absence of these parts from the largest model."""
        whole, free = max(peaks, key=len), set(self.problem.free_names)
        counts = {part: len(free & set(self.model.parts[part])) for part in lost}
        gain = peaks[whole].llf - peaks[whole - lost].llf
        return absence_pvalue(2 * gain, counts) if lost else 1.0

    def peak(self, parts: Parts, smaller: Mapping[Parts, Peak]) -> Peak:
        """The highest that is reached from the maxima with one part fewer."""
        origin = self.point(self.starts.diffusion, parts)
        if not parts:
            return self.climb(origin, parts)
        best = Peak(-np.inf, origin, [], [])
        for added in sorted(parts):
            below = smaller[parts - {added}]
            # A second route is needed only where the first ended too low.
            if best.llf > below.llf:
                continue
            values = dict(zip(self.model.point_names, below.point, strict=True))
            for group in self.starts.adding(added, values):
                points = [self.point(values | each, parts) for each in group]
                llf, point = max(((self.llf(p), p) for p in points), key=itemgetter(0))
                if llf > best.llf - _WORTH_A_SEARCH or "jump_sd" in self.problem.known:
                    best = max(best, self.climb(point, parts), key=attrgetter("llf"))
        if self.given and len(parts) == len(self.model.parts):
            values = dict(zip(self.model.point_names, best.point, strict=True))
            point = self.point(values | dict(self.given), parts)
            if not self.model.violations(point):
                best = max(best, self.climb(point, parts), key=attrgetter("llf"))
        return best

    def point(self, values: Values, parts: Parts) -> FloatArray:
        """With the known values in place, but for those that would add a part."""
        absent = set(self.model.parts) - parts
        known = {k: v for k, v in self.problem.known.items() if k not in absent}
        return np.array([known.get(n, values[n]) for n in self.model.point_names])

    def llf(self, point: FloatArray) -> float:
        density = Filter(self.model, self.rows, point, 1e-2)
        llf = next(density.log_densities(point[None])).sum()
        return -np.inf if np.isnan(llf) else llf

    def surface(self, point: FloatArray, free: list[int]) -> Surface:
        return Surface(self.problem, self.filters, point, free, self.starts.usual_move)

    def climb(self, point: FloatArray, parts: Parts) -> Peak:
        model = self.model
        idle = {n for part in model.parts.keys() - parts for n in model.parts[part]}
        if model.sizes == "double-exponential":
            idle |= {_IDLE_SIZES.get(self.problem.known.get("p_up", 0.5), "")}
        free = [
            k
            for k, name in zip(self.problem.free, self.problem.free_names, strict=True)
            if name not in idle
            and (point[k] or name in model.ranges or k not in self.problem.signs)
        ]
        if not free:
            return Peak(self.llf(point), point, [], [])
        return self.surface(point, free).peak()

    def at(self, peak: Peak, parts: Parts) -> Solution | None:
        """The solution at a peak, if that is a proper maximum."""
        names, sample = self.model.point_names, self.problem.sample
        bounds = limits(sample, self.starts.usual_move)
        values = dict(zip(names, peak.point, strict=True))
        estimated = parts.intersection(self.problem.free_names)
        if any(values[p] < 1.01 * bounds[p][0] for p in estimated):
            return None
        if "p_up" in self.model.ranges and names.index("p_up") in peak.at_bound:
            idle = names.index(_IDLE_SIZES[round(values["p_up"])])
            peak = peak._replace(free=[k for k in peak.free if k != idle])
        at_bound = tuple(names[k] for k in self.problem.free if k not in peak.free)
        if not peak.free:
            return Solution(peak.point, *np.empty((2, 0, 0)), at_bound=at_bound)
        try:
            scores, hessian, scales = self.surface(peak.point, peak.free).derivatives()
            root = np.linalg.cholesky(-hessian)
        except np.linalg.LinAlgError:
            return None
        if not np.linalg.norm(np.linalg.solve(root, scores.sum(axis=1))) < _SETTLED:
            return None
        resid = latent_residuals(self.model, sample, peak.point).standardized
        choice = None
        if self.model.sizes and 0 < values["intensity"] * sample.span < _FEW_JUMPS:
            choice = CovarianceChoice("model", {})
        elif squares_law(resid, sample.nobs).dof < math.inf:
            # Clustering that the model misses lasts far longer than the usual lags.
            choice = CovarianceChoice("HAC", {"maxlags": math.isqrt(sample.nobs)})
        return Solution(
            peak.point,
            hessian,
            scores[:, sample.positions],
            model_variance=-hessian,
            std_resid=resid,
            scales=scales,
            at_bound=at_bound,
            leverage=np.full(sample.nobs, 1 - self.problem.residual_share),
            choice=choice,
            notes=self.notes(),
        )

    def failure(self) -> EstimationError:
        sample, moves = self.problem.sample, self.starts.sizes[1]
        row = np.flatnonzero(self.rows.is_seen)[moves.argmax()]
        return EstimationError(
            f"The search found no maximum of {self.model.name}'s likelihood on this "
            f"data. The largest move, on {sample.label(row + 1)}, is "
            f"{moves.max() / self.starts.usual_move:,.0f} times the usual one. "
            "Correct it if it is a bad quote. "
            f"{np.mean(sample.start == sample.end):.0%} of the moves are zero: if the "
            "quotes are coarse or move slowly, take fewer rows, as in data[::5]. Else "
            "choose a simpler model."
        )

    def notes(self) -> tuple[str, ...]:
        if not len(self.ties):
            return ()
        return (
            f"{len(self.ties):,} more quotes are unchanged than rounding explains. "
            "They would pass for a vanishing volatility, so the estimates and "
            "lr_test omit them. The log-likelihood counts them.",
        )
