"""The law of the t statistics of a vector autoregression, by a parametric bootstrap.

Near a unit root that law depends on rates that the data cannot pin down, so that a
bootstrap at the estimates alone fails. It is run at the slowest system that the data
allow as well, and a value is refused only if both refuse it.

References
----------
Berger, R. L. and Boos, D. D. (1994). P values maximized over a confidence set for the
nuisance parameter. Journal of the American Statistical Association 89.
"""

from __future__ import annotations

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import BoolArray, FloatArray

# Paths are simulated as this many series in all, but are no fewer than so many.
_SERIES, _FEWEST_PATHS = 4000, 400


def slowest_drift(
    drift: FloatArray, gram: FloatArray, noise: FloatArray, held: BoolArray
) -> FloatArray:
    """The coefficients ``drift`` on a design, less all that chance may have put there.

    Once the design and the noise are whitened, each coefficient has an error of one.
    The squared singular values, which are about Johansen's statistics, then lose what
    the largest stays under for 39 sets of random walks in 40.
    """
    left, right = np.linalg.cholesky(noise), np.linalg.cholesky(gram)
    u, values, v = np.linalg.svd(np.linalg.solve(left, drift @ right), False)
    # For 1, 2, 5 and 10 walks that is 3.2, 4.1, 5.9 and 8.0.
    chance = 1 + 2.2 * np.sum(~held[:, :-1]) ** 0.25
    kept = np.sqrt(np.maximum(values**2 - chance**2, 0))
    return np.where(held, drift, left @ u * kept @ v @ np.linalg.inv(right))


def t_moments(
    step: FloatArray, variance: FloatArray, x0: FloatArray, count: int, held: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """The mean and deviation of ``(estimate - truth) / error``, for each coefficient.

    Paths of ``count`` steps move by ``step @ (x, 1)`` plus a normal shock. They are
    fitted by generalised least squares, in which the entries ``held`` are known.
    """
    size, rng, draws = len(x0), np.random.default_rng(0), []
    root, (i, j) = np.linalg.cholesky(variance), np.nonzero(held)
    for some in blocks(max(_SERIES // size, _FEWEST_PATHS), 2000 // size):
        paths = some.stop - some.start
        shocks = root @ rng.standard_normal((count, size, paths))
        design = np.ones((count, size + 1, paths))
        design[0, :-1] = x0[:, None]
        for k in range(count - 1):
            design[k + 1, :-1] = design[k, :-1] + step @ design[k] + shocks[k]
        design, shocks = (np.ascontiguousarray(each.T) for each in (design, shocks))
        inverse = np.linalg.inv(design @ design.mT)
        errors = shocks @ design.mT @ inverse
        squares = variance.diagonal()[:, None] * inverse.diagonal(0, 1, 2)[:, None]
        for few in blocks(paths * bool(len(i)), 20):
            # Each estimate's covariance with the held ones, and its regression on them.
            both = variance[:, None, i] * inverse[few, None][..., j]
            slopes = both @ np.linalg.inv(both[:, i, j])[:, None]
            errors[few] -= np.vecdot(slopes, errors[few, i, j][:, None, None])
            squares[few] -= np.vecdot(slopes, both)
        draws.append(errors / np.sqrt(np.where(held, np.inf, squares)))
    return np.concatenate(draws).mean(axis=0), np.concatenate(draws).std(axis=0)
