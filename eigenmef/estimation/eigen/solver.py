"""Roots of the estimating equations, by formula or by safeguarded scoring."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from eigenmef._threads import one_thread
from eigenmef._types import FloatArray
from eigenmef.estimation.eigen.equations import Linearization, linearize, units_of
from eigenmef.estimation.eigen.failures import (
    alternates,
    noiseless,
    unbounded,
    unidentified,
)
from eigenmef.estimation.eigen.innovations import (
    EigenpairInnovations,
    Innovations,
    choose_innovations,
)
from eigenmef.estimation.eigen.regression import regression_root, regression_shape
from eigenmef.estimation.eigen.start import starting_point
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.exceptions import EstimationError, ModelError
from eigenmef.inference.sandwich import hat_diagonal
from eigenmef.laws import GridMoments

_MOST_PASSES = 80
# The grid's time slices over all passes. An outlier can make each pass take 2,000.
_MOST_SLICES = 2**15
# Lengths of steps are in standard errors.
_TOLERANCE, _ROUNDING_TOLERANCE = 1e-4, 1e-2
# Where a kink moves with a parameter, the equations jump across zero at an observation.
_JUMP_TOLERANCE = 0.1
# A bound in standard errors, of which an estimate takes up a small part.
_MOST_GRID_ERROR = 2
_MOST_LOG_NOISE_CHANGE = 0.7


class Step(NamedTuple):
    """A scoring step from ``origin``."""

    origin: FloatArray
    change: FloatArray
    length: float
    residual_squares: float

    def improves_on(self, other: Step) -> bool:
        # Steps lengthen on the way to a root where a steep drift's effect saturates.
        return (
            self.length < other.length
            or self.residual_squares < other.residual_squares / 2
        )


def find_root(problem: Problem, start: Mapping[str, float]) -> Solution:
    with np.errstate(all="ignore"):
        if (shape := regression_shape(problem)) is not None:
            return regression_root(problem, shape)
        with one_thread():
            try:
                return scoring_root(problem, starting_point(problem, start))
            except EstimationError:
                # A level that both functions share may be set by the volatility, whose
                # lowest point is then most often at an end of the data's range.
                both = np.logical_and(problem.in_drift, problem.in_noise)
                values = problem.sample.values
                for name, end in product(
                    compress(problem.free_names, both), (np.min, np.max)
                ):
                    with suppress(EstimationError, ModelError):
                        point = starting_point(problem, {name: end(values), **start})
                        return scoring_root(problem, point)
                raise


def root_within_bounds(problem: Problem, start: Mapping[str, float]) -> Solution:
    """`find_root`, with a volatility's parameter held at zero if it would cross it.

    That is a solution if the parameter's own equation pushes against the bound (the
    Kuhn-Tucker condition). The drift's parameters are left free, since intervals near
    a unit root need estimates on both sides of it.
    """
    model, root, failure = problem.model, None, None
    if not model.volatility_names:
        return find_root(problem, start)
    signs = {k: s for k, s in problem.signs.items() if k >= len(model.drift_names)}
    try:
        root = find_root(problem, start)
    except EstimationError as error:
        failure = error
    for k, sign in signs.items():
        if root is not None and sign * root.point[k] >= 0:
            continue
        name = model.point_names[k]
        held = replace(problem, known={**problem.known, name: 0.0})
        try:
            edge = find_root(held, start) if held.free else None
        except EstimationError:
            continue
        if edge is None:
            continue
        with np.errstate(all="ignore"):
            innovations = choose_innovations(problem, edge.point)
            scores = linearize(problem, innovations, edge.point).scores
        if sign * scores[problem.free.index(k)].sum() <= 0:
            return replace(edge, at_bound=(name,))
        raise unbounded(model.name, name) from failure
    if root is None:
        assert failure is not None
        raise failure
    return root


def scoring_root(problem: Problem, point: FloatArray) -> Solution:
    """Search, and search on from the root for as long as the grid gets finer there."""
    innovations = choose_innovations(problem, point)
    while True:
        equations, point = _search(problem, innovations, point)
        if not innovations.refine():
            return _root(problem, innovations, equations, point)
        del equations


def _search(
    problem: Problem, innovations: Innovations, first: FloatArray
) -> tuple[Linearization, FloatArray]:
    """Newton's method with the weights renewed at each pass.

    One step that does not improve is let through. That is how ``kappa * (mu - x)``
    crosses ``kappa = 0``, where ``mu`` passes through infinity and a line search
    would stall. A second such step goes back to the best point, and halves.
    """
    point, best, strikes, damping = first, None, 0, 1.0
    slices = 0
    for _ in range(_MOST_PASSES):
        equations = linearize(problem, innovations, point)
        if isinstance(innovations, GridMoments):
            slices += innovations.grid.substeps
        step = _scoring_step(problem, equations, point, at_start=best is None)
        if step is not None:
            stalled = best is not None and not step.improves_on(best)
            tolerance = _ROUNDING_TOLERANCE if stalled else _TOLERANCE
            if step.length < tolerance and _is_balanced(equations, _ROUNDING_TOLERANCE):
                return equations, _advance(problem, step)
            if stalled and step.length < np.inf:
                strikes += 1
            else:
                best, strikes, damping = step, 0, 1.0
        del equations
        if step is None or strikes > 1:
            damping, strikes, step = damping / 2, 1, best
        if step is None or damping < 1e-3 or slices > _MOST_SLICES:
            break
        point = _advance(problem, step, damping)
    if best is not None and best.length < _JUMP_TOLERANCE:
        equations = linearize(problem, innovations, best.origin)
        if _is_balanced(equations, _JUMP_TOLERANCE):
            return equations, best.origin
    raise _failure(problem, first, point if best is None else best.origin)


def one_step_root(problem: Problem, point: FloatArray) -> Solution:
    """One scoring step from ``point``, with the equations taken where it lands."""
    with np.errstate(all="ignore"), one_thread():
        innovations = choose_innovations(problem, point)
        for landed in (False, True):
            equations = linearize(problem, innovations, point)
            step = _scoring_step(problem, equations, point, at_start=True)
            if step is None:
                raise EstimationError(
                    "The step leaves the model's parameter space. Fit with "
                    'weights="optimal", which shortens such steps.'
                )
            if not landed:
                point = _advance(problem, step)
        return _root(problem, innovations, equations, point)


def _is_balanced(equations: Linearization, tolerance: float) -> bool:
    """Whether ``M`` is zero; a step is also short where the errors have blown up."""
    scores = equations.scores
    sizes = np.einsum("pn,pn->p", scores, scores) + equations.model_variance.diagonal()
    return bool(np.all(scores.sum(axis=1) ** 2 <= tolerance**2 * sizes))


def _scoring_step(
    problem: Problem, equations: Linearization, point: FloatArray, at_start: bool
) -> Step | None:
    """The Newton step, or None at a point where the equations are not usable."""
    information = equations.noise_information.copy()
    drift_block = np.ix_(problem.in_drift, problem.in_drift)
    resid = equations.std_resid
    misfit = max(float(resid @ resid) / len(resid), 1)
    information[drift_block] += equations.design @ equations.design.T / misfit
    total = equations.scores.sum(axis=1)
    if not np.isfinite([information, equations.jacobian, total + information]).all():
        return None
    if names := collinear(problem, information):
        if at_start:
            raise unidentified(names, "other values fit it equally well")
        return None
    errors = np.diag(information) ** -0.5
    scaled = np.column_stack([equations.jacobian * errors, total])
    scaled /= np.abs(scaled[:, :-1]).max(axis=1, keepdims=True)
    # LAPACK may never return from a matrix that is not finite.
    if not np.isfinite(scaled).all():
        return None
    change = -errors * np.linalg.lstsq(scaled[:, :-1], scaled[:, -1], 0)[0]
    length = float(np.sqrt(abs(change @ information @ change)))
    in_noise = abs(change @ equations.noise_information @ change)
    noise_change = np.sqrt(in_noise / (2 * len(resid)))
    if noise_change > _MOST_LOG_NOISE_CHANGE:
        change[problem.in_noise] *= _MOST_LOG_NOISE_CHANGE / noise_change
        length = np.inf
    return Step(point, change, length, equations.residual_squares)


def collinear(
    problem: Problem, information: FloatArray, rounding: float = 1e-13
) -> list[str]:
    """The parameters along which the model does not change."""
    sizes = np.sqrt(np.diag(information))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
    loadings = np.abs(vectors[:, values < rounding]).max(axis=1, initial=0)
    return [n for n, v in zip(problem.free_names, loadings, strict=True) if v > 0.05]


def _advance(problem: Problem, step: Step, damping: float = 1.0) -> FloatArray:
    point = step.origin.copy()
    point[list(problem.free)] += damping * step.change
    if "eps" not in problem.known:
        # In logs, eps stays positive and trades linearly against an exponent.
        point[-1] = step.origin[-1] * np.exp(damping * step.change[-1])
    return point


def _root(
    problem: Problem,
    innovations: Innovations,
    equations: Linearization,
    point: FloatArray,
) -> Solution:
    if isinstance(innovations, EigenpairInnovations):
        innovations.pair.check(innovations.states, point)
    if innovations.error > _MOST_GRID_ERROR:
        raise EstimationError(
            f"{problem.model.name}'s conditional mean and variance cannot be computed "
            "as finely as this data needs: the functions vary too much over its range, "
            "or its steps are too uneven. Leave out outliers and the longest steps, or "
            "fit a narrower stretch of the series."
        )
    # Uchida's weights lack the factor 1 / eps**2.
    mixing = np.diag(np.full(len(problem.free), point[-1] ** 2))
    return Solution(
        point,
        equations.jacobian,
        equations.scores,
        model_variance=equations.model_variance,
        std_resid=equations.std_resid,
        leverage=hat_diagonal(equations.design),
        euler_weights=problem.weights == "uchida",
        mixing=mixing,
        scales=units_of(problem, point),
    )


def _failure(problem: Problem, first: FloatArray, last: FloatArray) -> EstimationError:
    """Why no root was found, as far as the data and the search show it."""
    x, y, steps = problem.transitions(slice(None))
    slope = (x - x.mean()) @ (y - y.mean()) / np.sum((x - x.mean()) ** 2)
    if slope <= 0:
        return alternates(slope)
    noise = last[-1] * problem.model.sigma(x, last) * np.sqrt(steps)
    if np.max(noise) < 1e-7 * np.max(np.abs(y - x)):
        return noiseless()
    movement = np.abs(last - first) / np.minimum(np.abs(first), np.abs(last))
    # eps only follows the others, so it is blamed only when nothing else is free.
    blamed = [k for k in problem.free if k < len(last) - 1] or list(problem.free)
    movement = np.nan_to_num(movement)[blamed]
    names = np.array(problem.model.point_names)[blamed]
    diverging = names[movement >= min(movement.max() / 10, 1)].tolist()
    return unidentified(
        diverging,
        f"the search for a root of {problem.model.name}'s estimating equations did "
        "not settle (look for outliers, or try start_params)",
    )
