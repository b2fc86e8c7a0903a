"""The root of the filter's scores, which are martingale differences.

They weight each innovation and its square as a normal likelihood does. That is the
likelihood of a Gaussian model, and for any other needs only two moments to be right.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from eigenmef._threads import one_thread
from eigenmef._types import FloatArray
from eigenmef.estimation.chart import Curves, curves_near
from eigenmef.estimation.eigen.solver import root_within_bounds
from eigenmef.estimation.eigen.start import starting_point
from eigenmef.estimation.newton import Search, Summit
from eigenmef.estimation.observed.filter import Filter
from eigenmef.estimation.observed.kinds import EPS_OF_MEANS, NOISY, without_noise
from eigenmef.estimation.observed.timed import TimedFilter
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution, solve_states
from eigenmef.estimation.systems import start as timed_start
from eigenmef.exceptions import EstimationError
from eigenmef.models import Model
from eigenmef.models.system import Timed
from eigenmef.results.transitions import normal_residuals
from eigenmef.sample import Sample

_MOST_LINEARISATIONS = 8
# The root of the summed squared changes in the log densities, once they have settled.
_SETTLED = 0.3


def filter_of(model: Model, observed: str, sample: Sample, point: FloatArray) -> Filter:
    if model.uses_time:
        return TimedFilter(model, observed, sample)
    return Filter(model, observed, sample, point)


def filtered_root(
    problem: Problem, observed: str, start: Mapping[str, float]
) -> Solution:
    """The estimates for rows that are noisy or averages."""
    with np.errstate(all="ignore"), one_thread():
        point = _first_guess(problem, observed, start)
        rows = filter_of(problem.model, observed, problem.sample, point)
        for _ in range(_MOST_LINEARISATIONS):
            summit, scales = _climb(problem, rows, point)
            if summit.hessian is None or summit.scores is None:
                break
            point, before = summit.point, rows.log_density(summit.point)
            rows = filter_of(problem.model, observed, problem.sample, point)
            change = rows.log_density(point) - before
            if change @ change < _SETTLED**2:
                names = problem.model.point_names
                return Solution(
                    point,
                    summit.hessian,
                    summit.scores,
                    model_variance=-summit.hessian,
                    std_resid=rows.residuals(point).standardized,
                    scales=scales[summit.free],
                    at_bound=tuple(
                        names[k] for k in problem.free if k not in summit.free
                    ),
                )
    raise EstimationError(
        f"{problem.model.name} is not identified by this data with "
        f'observed="{observed}": the search did not settle. Choose a simpler model, '
        'hold a parameter with fixed, or pass observed="points".'
    )


def _moves(model: Model, sample: Sample, point: FloatArray) -> FloatArray:
    """Under ``t`` less their means, since a season may dwarf the noise."""
    if isinstance(model, Timed):
        return normal_residuals(model, sample, point).raw
    return sample.end - sample.start


def _climb(
    problem: Problem, rows: Filter, point: FloatArray
) -> tuple[Summit, FloatArray]:
    """The summit, and the change in each entry that its derivatives count as one.

    The search holds the errors' variance, whose score does not vanish at zero.
    """
    model, sample, point = problem.model, problem.sample, point.copy()
    signs = {k: s for k, s in problem.signs.items() if k >= len(model.drift_names)}
    per_variance = 0.0
    if rows.is_noisy:
        per_variance = sample.nobs**0.5 / np.mean(_moves(model, sample, point) ** 2)
        point[-2] **= 2
        if len(point) - 2 in problem.free:
            signs[len(point) - 2] = 1.0

    def variance(at: FloatArray) -> float:
        return at[-2] if rows.is_noisy else 0.0

    def density(at: FloatArray) -> FloatArray:
        return rows.log_density(at, variance(at))

    def curves_at(near: FloatArray) -> Curves:
        own = curves_near(model, sample, near)
        return lambda at: np.append(own(at), per_variance * variance(at))

    summit = Search(lambda _: density, curves_at, problem.free, signs).climb(point)
    scales = np.append(np.ones(len(point) - 1), summit.point[-1])
    if rows.is_noisy:
        summit.point[-2] **= 0.5
        scales[-2] = 0.5 / summit.point[-2]
    return summit, scales


def _first_guess(
    problem: Problem, observed: str, start: Mapping[str, float]
) -> FloatArray:
    """The fit to points, its variance shared out as the moves' correlation says."""
    model, sample = without_noise(problem.model), problem.sample
    known, given = (
        {name: v for name, v in values.items() if name in model.param_names}
        for values in (problem.known, start)
    )
    points = replace(problem, model=model, known=known, weights="uchida", order=1)
    try:
        if model.uses_time:
            point = solve_states(model, points, given).point.copy()
        else:
            point = root_within_bounds(points, given).point.copy()
    except EstimationError:
        guess = timed_start.starting_point if model.uses_time else starting_point
        point = guess(points, given)
    if observed == NOISY:
        moves = _moves(model, sample, point)
        moves -= moves.mean()
        share = np.clip(-2 * moves[1:] @ moves[:-1] / (moves @ moves), 0.02, 0.95)
        point[-1] *= np.sqrt(1 - share)
        point = np.insert(point, -1, np.sqrt(share * moves.var() / 2))
    else:
        point[-1] *= EPS_OF_MEANS
    values = {**start, **problem.known}
    names = problem.model.point_names
    return np.array([values.get(n, v) for n, v in zip(names, point, strict=True)])
