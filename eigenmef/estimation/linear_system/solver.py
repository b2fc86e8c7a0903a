"""The fit of `MultivariateOU`, by either estimator.

Every eigenfunction ``w @ X`` has a conditional mean that is linear in the state, so the
martingales of all of them together are the residuals ``r`` of the vector. Each equation
weighs the products of ``r`` with ``(x, 1)``, and those of ``r`` with itself less their
mean. The estimators differ only in the weights. At equal steps with nothing held, all
have the root of a vector autoregression; otherwise Fisher's scoring starts from that.

For rows that are means, the weights are taken one step earlier (Hall 1989).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, IntArray
from eigenmef.estimation.linear_system.autoregression import (
    check_rates_show,
    continuous_form,
    regress,
)
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution, solve_states
from eigenmef.exceptions import EstimationError
from eigenmef.inference.sandwich import CovarianceChoice, balanced_inverse, hat_diagonal
from eigenmef.laws.linear_system import step_integrals, times_rows
from eigenmef.laws.process import steps_at
from eigenmef.models.linear_system import MEANS_SHARE, MultivariateOU

# Beyond this many different steps, the weights are interpolated between so many.
_MOST_NODES = 32
_MOST_STEPS, _MOST_HALVINGS = 200, 12
# The squared distance to the root, in standard errors.
_TOLERANCE = 1e-8
_TINY = 1e-30
_LEAST_NOISE = 1e-6
_SINGULAR_NOTE = (
    "A combination of the series has no noise of its own, as a position beside its "
    "velocity has none. The noises' covariance is the nearest that a diffusion has, "
    "so the likelihood falls short of its maximum, and the correlations mean little. "
    "A System whose volatility is zero there has neither fault."
)
_PRODUCTS_AT_ONCE = 2**17


class _Scaled:
    """The problem with centred series, in units of their moves and of the mean step.

    Where every ``mu`` is free, its place in a point is taken by the drift at the
    centre, which stays finite as ``K`` becomes singular. Where all the noise is free,
    its place is taken by the entries of ``S S'``, in which the equations are linear.
    """

    def __init__(self, model: MultivariateOU, problem: Problem) -> None:
        start, end, _, steps = problem.states
        self.model, self.problem, self.free = model, problem, list(problem.free)
        self.size = size = len(model.states)
        step = problem.sample.span / len(start)
        self.steps, self.moves = steps / step, np.subtract(end.T, start.T, order="C")
        self.design = np.ones((size + 1, len(start)))
        self.design[:-1] = start.T
        self.centre = self.design[:-1].mean(axis=1)
        self.design[:-1] -= self.centre[:, None]
        units = np.abs(self.moves).mean(axis=1)
        units[units == 0] = 1
        self.design[:-1] /= units[:, None]
        self.moves /= units[:, None]
        rates, levels = (units[:, None] / units / step).ravel(), units / step**0.5
        self.scales = np.ones(len(model.point_names))
        self.scales[: size**2 + 2 * size] = *rates, *units, *levels
        self.mu = slice(size**2, size**2 + size)
        known = problem.known.keys()
        self.has_intercepts = known.isdisjoint(model.point_names[self.mu])
        self.noise = slice(self.mu.stop, None)
        self.has_entries = known.isdisjoint(model.noise_names)
        # Where each entry of S S' stands among those: the diagonal comes first.
        self.entries = np.diag(np.arange(size))
        i, j = model.pairs
        self.entries[i, j] = self.entries[j, i] = size + np.arange(len(i))
        self.share = 1.0 if problem.weights == "likelihood" else problem.residual_share
        self.instruments = self.design
        if model.period:
            # A mean shares shocks with the next, and none with the one after.
            self.share *= MEANS_SHARE
            self.instruments = np.roll(self.design, 1, axis=1)
            self.instruments[:-1, 0] = self.design[:-1, 0]
        self._set_nodes()
        self.regression = regress(
            self.design, self.moves, self.steps, problem.sample.names
        )
        self.noise_root: Any = np.linalg.cholesky(self.regression.variance)
        gram = self.design @ self.design.T if model.period else self.grams.sum(axis=0)
        self.design_root = np.linalg.cholesky(gram / len(start))

    def _set_nodes(self) -> None:
        """The steps that get weights, and at each the instruments times the design."""
        steps, design, instruments = self.steps, self.design, self.instruments
        self.is_even, self.lengths = np.ndim(steps) == 0, np.unique(steps)
        if self.is_even:
            self.grams = np.vecdot(instruments[:, None], design)[None]
            return
        if len(self.lengths) > _MOST_NODES:
            low, high = self.lengths[[0, -1]]
            self.lengths = low + np.expm1(
                np.linspace(0, np.log1p(high - low), _MOST_NODES)
            )
        self.grams = np.array(
            [
                instruments[:, near] * share @ design[:, near].T
                for near, share in self.nodes(slice(None))
            ]
        )

    def nodes(self, rows: slice) -> Iterator[tuple[IntArray, FloatArray]]:
        """For each node, which of these rows it serves, and with what share."""
        places = np.interp(self.steps[rows], self.lengths, range(len(self.lengths)))
        for k in range(len(self.lengths)):
            near = np.flatnonzero((k - 1 < places) & (places < k + 1))
            yield near, 1 - np.abs(places[near] - k)

    def with_values(self, point: FloatArray, values: Mapping[str, float]) -> FloatArray:
        """``point`` with these values, which are in the data's units."""
        point, shifts = point.copy(), np.zeros(len(point))
        skipped = self.model.point_names[self.mu] * self.has_intercepts
        skipped += self.model.noise_names * self.has_entries
        shifts[self.mu] = self.centre
        for k in map(self.model.point_names.index, values):
            if self.model.point_names[k] not in skipped:
                value = values[self.model.point_names[k]]
                point[k] = (value - shifts[k]) / self.scales[k]
        return point

    def whitened_slopes(self, point: FloatArray) -> FloatArray:
        """A triangular root of what short steps would tell of the free parameters."""
        moved = point + 1j * _TINY * np.eye(len(point))[self.free]
        drift, noise = (part.imag / _TINY for part in self.parts(moved)[1:])
        back = np.linalg.inv(self.noise_root)
        effects = [back @ drift @ self.design_root, back @ noise @ back.T]
        columns = np.concatenate(effects, 2).reshape(len(moved), -1).T
        return np.asarray(np.linalg.qr(columns, "r"))

    def entries_of(self, noise: FloatArray) -> FloatArray:
        i, j = self.model.pairs
        return np.concatenate([noise.diagonal(0, -2, -1), noise[..., i, j]], axis=-1)

    def parts(self, point: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """``K``, the drift's coefficients on the design, and ``S S'``."""
        rates, mu, noise = self.model.matrices(point)
        if self.has_entries:
            noise = point[..., self.noise][..., self.entries]
        intercept = mu[..., None] if self.has_intercepts else rates @ mu[..., None]
        return rates, np.concatenate([-rates, intercept], axis=-1), noise


class _Terms:
    """The equations at a point. Their terms are made a block at a time, as read.

    They and their Jacobian are along ``axes``, the columns of which move the free
    parameters by about an error each, so that nearly collinear series lose no digits.
    """

    def __init__(self, data: _Scaled, point: FloatArray) -> None:
        self.data, self.point, self.parts = data, point, data.parts(point)
        count, method = len(data.free), data.problem.weights
        self.slopes = data.whitened_slopes(point)
        self.axes = np.linalg.inv(self.slopes)
        moved = point + 1j * _TINY * self.axes.T @ np.eye(len(point))[data.free]
        rates, drift, noise = data.parts(moved)
        # By node and by parameter: the derivatives of the mean, and of the variance.
        nodes = len(data.lengths)
        d_mean, d_variance = (np.empty((nodes, *each.shape)) for each in (drift, noise))
        for some in blocks(count, max(_PRODUCTS_AT_ONCE // nodes // data.size**2, 1)):
            gain, variance = step_integrals(rates[some], noise[some], data.lengths)
            d_mean[:, some] = (gain @ drift[some]).imag / _TINY
            d_variance[:, some] = variance.imag / _TINY
        variance = variance.real[:, :1]
        self._even = (gain.real[:, 0], variance[:, 0]) if data.is_even else None
        root = np.linalg.inv(np.linalg.cholesky(variance))
        precision, uchida = root.mT @ root, None
        if method == "uchida":
            # S S' may be singular, where a step's variance is not.
            middle = np.abs(data.lengths - 1).argmin()
            uchida = data.lengths[middle] * precision[middle, 0] @ drift.imag / _TINY

        def summed(left: FloatArray, right: FloatArray) -> FloatArray:
            return left.reshape(count, -1) @ right.reshape(count, -1).T

        self.pairs = rows, columns = np.nonzero(np.tri(data.size))
        self.weights = np.empty((nodes, count, drift[0].size + len(rows)))
        products, halves = np.split(self.weights, [drift[0].size], axis=-1)
        slope, spread, squares = np.zeros((3, count, count))
        for k, gram in enumerate(data.grams):
            on_products = precision[k] @ d_mean[k] if uchida is None else uchida
            on_squares = precision[k] @ d_variance[k] @ precision[k] / 2
            weighted = on_products @ gram
            slope += summed(weighted, d_mean[k])
            spread += summed(variance[k] @ weighted, on_products)
            squares += gram[-1, -1] * summed(on_squares, d_variance[k])
            products[k] = on_products.reshape(count, -1)
            # A square weighs about one over its step, and the terms carry that factor.
            factors = np.where(rows == columns, 1, 2) * data.lengths[k]
            halves[k] = on_squares[:, rows, columns] * factors
        drifts, mixing = sum(data.problem.in_drift), np.eye(count)
        if data.model.period or (method != "likelihood" and data.problem.order == 1):
            mixing[:drifts] = 0
        elif 0 < drifts < count:
            # An equivalent set, in which the drift's equations are free of the noise's.
            both = squares[:, drifts:]
            mixing[:drifts, drifts:] = -both[:drifts] @ balanced_inverse(both[drifts:])
        halves[:], squares = mixing @ halves, mixing @ squares
        self.jacobian = -slope - data.share * squares
        self.variance = spread + squares @ mixing.T

    def residuals(self, rows: slice) -> tuple[FloatArray, FloatArray]:
        """A row a series; and their covariance, with time on the last axis."""
        data, (rates, drift, noise) = self.data, self.parts
        steps, design = steps_at(data.steps, rows), data.design[:, rows]
        gain, variance = self._even or step_integrals(rates, noise, steps)
        if len(gain) == 1:
            mean = gain[0] @ drift @ design
        else:
            mean = times_rows(gain, (drift @ design).T).T
        return data.moves[:, rows] - mean, variance.T

    def __getitem__(self, key: tuple[Any, slice]) -> FloatArray:
        data, rows = self.data, slice(*key[1].indices(self.data.moves.shape[1]))
        (resid, variance), (i, j) = self.residuals(rows), self.pairs
        terms = np.empty((self.weights.shape[-1], resid.shape[1]))
        products, squares = terms[: -len(i)], terms[-len(i) :]
        products = products.reshape(data.size, data.size + 1, -1)
        np.multiply(resid[:, None], data.instruments[:, rows], out=products)
        np.multiply(resid[i], resid[j], out=squares)
        squares -= data.share * variance[i, j]
        squares /= steps_at(data.steps, rows)
        if data.is_even:
            return self.weights[0] @ terms
        scores = np.zeros((resid.shape[1], len(data.free)))
        for weights, (near, share) in zip(self.weights, data.nodes(rows), strict=True):
            scores[near] += (terms[:, near] * share).T @ weights.T
        return scores.T

    def blocks(self) -> list[slice]:
        size = max(_PRODUCTS_AT_ONCE // self.data.size**2, 2**10)
        return list(blocks(self.data.moves.shape[1], min(size, 2**14)))

    def std_resid(self) -> FloatArray:
        standardized = np.empty_like(self.data.moves)
        for rows in self.blocks():
            resid, variance = self.residuals(rows)
            np.divide(resid, np.sqrt(variance.diagonal().T), out=standardized[:, rows])
        return standardized


class _Trial(NamedTuple):
    """The terms at a point, their sum, and the step of scoring from there."""

    terms: _Terms
    total: FloatArray
    step: FloatArray


def _trial(data: _Scaled, point: FloatArray) -> _Trial | None:
    if not np.isfinite(point).all():
        return None
    is_negative = point[data.model.levels].min() < 0
    if not data.has_entries and (is_negative or data.model.violations(point)):
        return None
    try:
        terms = _Terms(data, point)
    except np.linalg.LinAlgError:
        return None
    total = np.sum([terms[..., rows].sum(axis=1) for rows in terms.blocks()], axis=0)
    step = -terms.axes @ balanced_inverse(terms.jacobian) @ total
    return _Trial(terms, total, step) if np.isfinite(step).all() else None


def _scoring(data: _Scaled, point: FloatArray) -> _Terms | None:
    """Fisher's scoring, with each step halved until it no longer overshoots."""
    here = _trial(data, point)
    for _ in range(_MOST_STEPS):
        if here is None:
            return None
        terms, total, step = here
        metric = balanced_inverse(terms.variance)
        if (distance := total @ metric @ total) < _TOLERANCE:
            return terms
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            point = terms.point.copy()
            point[data.free] += share * step
            here = _trial(data, point)
            if here is not None:
                along = terms.axes.T @ here.terms.slopes.T @ here.total
                if -along @ metric @ total < distance / 2:
                    break
    return None


@solve_states.register
def _solve(
    model: MultivariateOU, problem: Problem, start: Mapping[str, float]
) -> Solution:
    names, size = problem.sample.names, len(model.states)
    is_rate_free = problem.known.keys().isdisjoint(model.point_names[: size**2])
    with np.errstate(all="ignore"):
        data = _Scaled(model, problem)
        regression, is_even = data.regression, data.is_even
        is_regular = is_even or np.ptp(np.percentile(data.steps, [10, 80])) == 0
        if is_rate_free and is_regular:
            check_rates_show(regression, names)
        rates, intercept, noise, is_exact = continuous_form(regression, data.share)
        mu = intercept * data.has_intercepts
        is_root = is_even and is_exact and not (problem.known or model.period)
        noise = noise if is_root else _nearest_covariance(noise, data.noise_root)
        tail = data.entries_of(noise) if data.has_entries else model.noise_point(noise)
        point = np.concatenate([rates.ravel(), mu, tail])
        if is_root:
            terms: _Terms | None = _Terms(data, point)
        else:
            point = data.with_values(point, {**start, **problem.known})
            if not data.has_entries and model.violations(point):
                # The correlations that are held may not go with the others' estimates.
                point[[k for k in data.free if k >= model.correlations.start]] = 0
            _check_held(data, point)
            terms = _scoring(data, point)
        if terms is None:
            if is_rate_free:
                check_rates_show(regression, names)
            raise EstimationError(
                f"{model.name} has no fit to this data: a combination of the series "
                "forgets its past within a step, or has no noise of its own. Leave "
                "out a series that the others nearly determine, or use more frequent "
                "rows" + (", or check the values held." if problem.known else ".")
            )
        return _solution(data, terms)


def _check_held(data: _Scaled, point: FloatArray) -> None:
    """Refuse held values with which no estimates could go."""
    model, names = data.model, data.model.point_names
    if not data.has_entries and (failed := model.violations(point)):
        raise EstimationError(f"{model.name} needs {failed[0]}. Check fixed.")
    free_mu = [k - data.mu.start for k in data.free if names[k] in names[data.mu]]
    rates = data.parts(point)[0][:, free_mu]
    if free_mu and np.linalg.matrix_rank(rates, rtol=1e-14) < len(free_mu):
        idle = free_mu[np.abs(np.linalg.svd(rates)[2][-1]).argmax()]
        raise EstimationError(
            "With these entries of K held, one combination never reverts, so it has no "
            f"mean. Hold {names[data.mu][idle]} too, at any value."
        )


def _nearest_covariance(noise: FloatArray, root: FloatArray) -> FloatArray:
    """``noise`` itself if it is positive definite; ``root`` is a step variance's."""
    back = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(back @ noise @ back.T)
    if shares[0] > _LEAST_NOISE:
        return noise
    return root @ axes * np.maximum(shares, _LEAST_NOISE) @ axes.T @ root.T


def _solution(data: _Scaled, terms: _Terms) -> Solution:
    """The root in the data's units, and in the model's own parameters."""
    model, point, size, free = data.model, terms.point.copy(), data.size, data.free
    change, rates = np.eye(len(point)), terms.parts[0]
    if data.has_intercepts:
        point[data.mu] = np.linalg.solve(rates, point[data.mu])
        by_rate = np.eye(size)[..., None] * point[data.mu]
        change[data.mu, : size**2] = by_rate.reshape(size, -1)
        change[data.mu, data.mu] = rates
    notes: tuple[str, ...] = ()
    if data.has_entries:
        noise = _nearest_covariance(terms.parts[2], data.noise_root)
        notes = () if noise is terms.parts[2] else (_SINGULAR_NOTE,)
        point[data.noise] = model.noise_point(noise)
        moved = model.noise_covariance(
            point + 1j * _TINY * np.eye(len(point))[data.noise]
        )
        change[data.noise, data.noise] = data.entries_of(moved.imag / _TINY).T
    point *= data.scales
    point[data.mu] += data.centre
    for name, value in data.problem.known.items():
        point[model.point_names.index(name)] = value
    leverage = hat_diagonal(data.design * np.sqrt(data.steps))
    leverage *= sum(data.problem.in_drift) / (size * (size + 1))
    return Solution(
        point,
        terms.jacobian @ terms.slopes @ change[free][:, free],
        terms,  # type: ignore[arg-type]
        model_variance=terms.variance,
        std_resid=terms.std_resid() / (MEANS_SHARE**0.5 if model.period else 1),
        choice=CovarianceChoice("HAC", {}) if model.period else None,
        leverage=leverage,
        notes=notes,
        scales=data.scales[free],
        mixing=(terms.slopes * model.common_level(point) ** 2 / data.scales[free]).T,
    )
