"""Where the search for a maximum starts, and what is said when it finds none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from eigenmef._threads import one_thread
from eigenmef._types import FloatArray
from eigenmef.estimation.chart import curves_near
from eigenmef.estimation.eigen.failures import unidentified
from eigenmef.estimation.eigen.solver import find_root
from eigenmef.estimation.eigen.start import starting_point
from eigenmef.estimation.newton import Density, Search, Summit
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import EstimationError, ModelError
from eigenmef.laws import TransitionDensity
from eigenmef.models.generic import generic_point

# For each transition: a few seconds' worth on a few thousand.
_MOST_STRAIN, _FEWEST_ROWS = 1200, 2500


class _Densities:
    """One fit's densities, which give up once they have strained for too long."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._left = _MOST_STRAIN * max(problem.sample.nobs, _FEWEST_ROWS)

    def near(self, point: FloatArray) -> Density:
        model, transitions = self._problem.model, self._problem.transitions(slice(None))
        try:
            density = TransitionDensity(model, point, *transitions)
        except ModelError:
            return lambda _: np.full(1, -np.inf)
        self.spend(density.strain)
        return partial(self._evaluate, density)

    def spend(self, strain: int) -> None:
        self._left -= strain
        if self._left < 0:
            raise _too_rough(self._problem)

    def _evaluate(self, density: TransitionDensity, point: FloatArray) -> FloatArray:
        before, values = density.strain, density(point)
        self.spend(density.strain - before)
        return values


def highest_summit(problem: Problem, start: Mapping[str, float]) -> Summit:
    """The highest maximum over the starts, or an error that says why there is none."""
    densities = _Densities(problem)
    with np.errstate(all="ignore"), one_thread():
        summits = list(_summits(problem, start, densities))
    # A start that was given up may have led higher.
    densities.spend(0)
    # A search that failed outranks a maximum only if it is clearly higher.
    best = max(summits, key=lambda s: s.llf - 0.01 * (s.hessian is None))
    if best.hessian is None or best.scores is None:
        raise _failure(problem, best)
    return best


def _summits(
    problem: Problem, given: Mapping[str, float], densities: _Densities
) -> Iterator[Summit]:
    """The end of a search from each start that could lead to the highest maximum."""
    names, search = problem.model.point_names, _search(problem, densities)
    at_bounds = {names[k]: 0.0 for k in search.signs}
    # From the nested model's maximum, which the result then cannot fall below.
    for point in _starts(_holding(problem, at_bounds), given):
        yield (summit := search.run(point))
        if summit.hessian is not None:
            break
    if given:
        yield search.run(starting_point(problem, given))
    if at_bounds:
        with suppress(EstimationError, ModelError):
            if search.is_inside(root := find_root(problem, given).point):
                yield search.run(root)
    for k in problem.free:
        for value in _profile_values(problem, point, k):
            held = _holding(problem, {names[k]: value})
            with suppress(EstimationError, ModelError):
                first = next(_starts(_holding(held, at_bounds), given))
                yield search.run(_search(held, densities).climb(first).point)


def _profile_values(problem: Problem, point: FloatArray, k: int) -> Iterable[float]:
    """Where to hold an entry at first, if the likelihood may have several maxima."""
    # A curve that is centred somewhere may have one for each side of the data.
    if _is_centre(problem, point, k):
        low, high = problem.sample.start.min(), problem.sample.start.max()
        return low + (high - low) * np.array([-1, 0, 0.5, 1, 2])
    # A power in the drift may bend it to suit the lowest states, or the highest.
    is_power = k not in problem.signs and _is_exponent(problem, k)
    return (-3.0, 1.0, 3.0) if is_power else ()


def _is_exponent(problem: Problem, k: int) -> bool:
    """Whether entry ``k`` changes the drift's shape, and not only a term's size."""
    model, values = problem.model, problem.sample.start
    x = np.linspace(values.min(), values.max(), 5)
    point = generic_point(model.point_names)
    step = np.eye(len(point))[k] / 4
    drifts = np.array([model.b(x, point + j * step) + 0 * x for j in range(3)])
    change, curvature = np.diff(drifts, axis=0)[0], np.diff(drifts, 2, axis=0)[0]
    unit = change / np.linalg.norm(change)
    rest = np.abs(curvature - (curvature @ unit) * unit).max()
    return bool(rest > 1e-9 * np.abs(drifts).max())


def _starts(problem: Problem, given: Mapping[str, float]) -> Iterator[FloatArray]:
    """Uchida's root where it exists, then least squares on Euler's steps."""
    if problem.free:
        with suppress(EstimationError):
            yield _tempered(problem, find_root(problem, given).point)
    yield _tempered(problem, starting_point(problem, given))


def _tempered(problem: Problem, point: FloatArray) -> FloatArray:
    """With a likelier ``eps``, if steps from a vanishing volatility inflated it."""
    model, (start, end, steps) = problem.model, problem.transitions(slice(4096))
    sigma = np.fmax(model.sigma(start, point), model.sigma(end, point))
    eps = np.sqrt(np.mean(((end - start) / sigma) ** 2 / steps))
    if "eps" in problem.known or not 0 < eps < point[-1] / 2:
        return point
    points = point, np.append(point[:-1], eps)
    return max(points, key=lambda at: _Densities(problem).near(at)(at).sum())


def _holding(problem: Problem, values: Mapping[str, float]) -> Problem:
    return replace(problem, known={**problem.known, **values})


def _search(problem: Problem, densities: _Densities) -> Search:
    curves = partial(curves_near, problem.model, problem.sample)
    return Search(densities.near, curves, problem.free, problem.signs)


def _is_centre(problem: Problem, point: FloatArray, k: int) -> bool:
    """Whether a bent drift or volatility depends on the state less entry ``k``."""
    model, values = problem.model, problem.sample.start[:1000]
    x, width = np.linspace(values.min(), values.max(), 5), np.ptp(values)
    # No entry is zero, which might hide another's effect.
    point = np.where(point == 0, width**-2, point)
    point[k] = x[2]
    moved = point + width / 8 * np.eye(len(point))[k]
    for function in (model.b, model.sigma):
        before, after = function(x, point) + 0 * x, function(x + width / 8, moved)
        rounding = 1e-7 * np.abs(before).max()
        if np.abs(after - before).max() < rounding < np.abs(np.diff(before, 2)).max():
            return True
    return False


def _too_rough(problem: Problem) -> EstimationError:
    return EstimationError(
        f"The search for {problem.model.name}'s maximum was given up: some steps "
        "are so unlike the model's that their density cannot be computed well. Look "
        "for outliers, or for values where its volatility all but vanishes, and choose "
        "a model that allows them."
    )


def _failure(problem: Problem, summit: Summit) -> EstimationError:
    """Why there is no maximum, from where the search was heading."""
    model, names = problem.model, problem.model.point_names
    if not summit.llf > -np.inf:
        return EstimationError(
            f"{model.name} gives this data no density at any starting point. Look "
            "for outliers, or pass start_params. Where the data vary little about "
            "their level, a power of them may overflow: divide them by that level."
        )
    if not (restless := summit.restless):
        blamed = [names[k] for k in summit.idle or summit.free]
        held = [
            f"with {names[k]} at its bound, "
            for k in problem.free
            if k not in summit.free
        ]
        return unidentified(blamed, "".join(held) + "other values fit it equally well")
    moving = ", ".join(f"{names[k]} (last at {summit.point[k]:.3g})" for k in restless)
    name = names[min(restless)]
    return EstimationError(
        f"The search found no maximum of {model.name}'s likelihood on this data: "
        f"{moving} did not settle. Choose a simpler model, or hold {name} at a value "
        f"with fixed={{{name!r}: ...}}."
    )
