"""Rolling windows stacked on an axis, through a single fit's own formulas."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eigenmef._blocks import blocks
from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.estimation import EigenMEF, Estimator
from eigenmef.estimation.eigen.regression import regress, regression_shape
from eigenmef.estimation.given_eps import eps_is_plausible
from eigenmef.estimation.plan import Plan
from eigenmef.estimation.problem import Problem
from eigenmef.inference.sandwich import sandwich
from eigenmef.laws import Pearson
from eigenmef.sample import Sample

#: The transitions in a stack: few enough for the cache, which also bounds memory.
_STACK = 100_000
_BUFFER = 2**8
# The ordinary fit says what is wrong with a shorter window.
_SHORTEST = 5


class StackedFits(NamedTuple):
    """By window. One whose ``cov_type`` is empty is left to the ordinary fit."""

    nobs: IntArray
    point: FloatArray
    errors: FloatArray
    cov_type: np.ndarray


def stackable_shape(estimator: Estimator, plan: Plan, sample: Sample) -> Pearson | None:
    """The model's structure, if a regression fits its windows of equal steps."""
    if type(estimator) is not EigenMEF or estimator.weights != "uchida":
        return None
    if plan.observed != "points":
        return None
    # An empty sample has equal steps; each window's own are checked later.
    return regression_shape(Problem(estimator.model, sample.window(0, 0), plan.known))


def stacked_fits(
    estimator: Estimator, plan: Plan, sample: Sample, first: IntArray, stop: IntArray
) -> StackedFits:
    """The fit of each ``sample.window(first[i], stop[i])``."""
    model, shape = estimator.model, stackable_shape(estimator, plan, sample)
    assert shape is not None
    (low, high), values, eps = model.support, sample.values, plan.known.get("eps")
    usable = _none_within((values <= low) | (values >= high), first, stop)
    # From here on the bounds count transitions, which leave out the holes.
    first, stop = sample.positions.searchsorted((first, stop - 1))
    nobs, step = stop - first, sample.steps
    usable &= nobs >= _SHORTEST
    if not isinstance(step, float):
        usable &= _none_within(np.abs(step / sample.dt - 1) > 1e-10, first, stop)
        step = sample.dt
    point, errors = np.full((2, len(plan.names), len(nobs)), np.nan)
    fits = StackedFits(nobs, point, errors, np.full(len(nobs), "", dtype="U9"))

    for size in np.unique(nobs[usable]).tolist():
        alike = np.flatnonzero(usable & (nobs == size))
        starts, ends = (
            sliding_window_view(x, size) for x in (sample.start, sample.end)
        )
        for stack in blocks(len(alike), _STACK // size + 1):
            rows = alike[stack]
            with np.errstate(all="ignore"):
                # A longer buffer makes numpy copy the operands that it broadcasts.
                np.setbufsize(_BUFFER)
                at = _as_slice_if_even(first[rows])
                fit = regress(model, shape, starts[at], ends[at], step, eps)
                found = sandwich(fit.equations, plan.choice, eps is not None)
                errors[:, rows] = np.sqrt(found.covariance.diagonal(0, 1, 2)).T
                is_plain = found.is_usable & ~np.any(fit.faults, axis=0)
                if eps is not None:
                    resid = fit.equations.std_resid
                    squares = np.vecdot(resid, resid)
                    is_plain &= eps_is_plausible(squares / (size - 2), size - 2)
            point[:, rows] = fit.point[: len(point)]
            cov_type = np.where(found.is_hac, "HAC", found.plain_type)
            fits.cov_type[rows] = np.where(is_plain, cov_type, "")
    return fits


def _as_slice_if_even(places: IntArray) -> IntArray | slice:
    """A slice takes a view, where an array of places would copy."""
    gaps = np.unique(np.diff(places))
    is_even = len(gaps) == 1 and gaps[0] > 0
    return slice(places[0], places[-1] + 1, gaps[0]) if is_even else places


def _none_within(marked: BoolArray, first: IntArray, stop: IntArray) -> BoolArray:
    places = np.flatnonzero(marked)
    return places.searchsorted(first) == places.searchsorted(stop)
