"""The exact law of ``dX = (a - K X) dt + S dW`` over a step, whatever ``K`` is.

The mean is ``x + G (a - K x)``, with ``G`` the integral of ``exp(-K s)`` over the step.

References
----------
Van Loan, C. F. (1978). Computing integrals involving the matrix exponential. IEEE
Transactions on Automatic Control 23.
"""

from __future__ import annotations

import math

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats

# The series is summed where the step times the norm of K is at most this.
_SHORT = 0.25
_SCANNED = 1024


def step_integrals(
    rates: FloatArray, noise: FloatArray, steps: Floats
) -> tuple[FloatArray, FloatArray]:
    """``G`` and the covariance for ``K = rates``, with a first axis for the steps.

    Both are Taylor series on a fraction of each step, then doubled. The matrices may be
    stacked, and complex for derivatives. One step stands for all.
    """
    lengths, places = np.unique(steps, return_inverse=True)
    levels = np.sqrt(np.abs(noise.real.diagonal(0, -2, -1)))
    levels = np.where(levels > 0, levels, levels.max())
    balanced = np.abs(rates.real) * levels[..., None, :] / levels[..., None]
    norm = float(balanced.sum(axis=-1).max() * lengths[-1])
    doublings = math.ceil(math.log2(min(norm, 1e300) / _SHORT)) if norm > _SHORT else 0
    step, reach = lengths[-1] / 2.0**doublings, 2 * min(norm, _SHORT)
    scaled = -step * rates
    terms, size = [(step * np.eye(rates.shape[-1]) + 0 * rates, step * noise)], 1.0
    while size > 1e-16:
        order, (gain, variance) = len(terms) + 1, terms[-1]
        half = scaled @ variance / order
        terms.append((scaled @ gain / order, half + half.mT))
        size *= reach / order
    powers = (lengths / lengths[-1])[:, None] ** np.arange(1, len(terms) + 1)
    series = np.array(terms)
    sums = powers @ series.reshape(len(terms), -1)
    gain, variance = sums.reshape(-1, *series.shape[1:]).swapaxes(0, 1)
    for _ in range(doublings):
        decay = np.eye(rates.shape[-1]) - gain @ rates
        gain, variance = gain + decay @ gain, variance + decay @ variance @ decay.mT
    rows = np.ravel(places) if len(lengths) > 1 else slice(None)
    return gain[rows], variance[rows]


def times_rows(matrices: FloatArray, rows: FloatArray) -> FloatArray:
    """Each row times its own matrix, or all of them times the only one."""
    if len(matrices) == 1:
        return rows @ matrices[0].T
    return np.einsum("nij,nj->ni", matrices, rows)


def linear_paths(
    rates: FloatArray,
    drift: FloatArray,
    noise: FloatArray,
    steps: FloatArray,
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Paths from zero, where the drift is ``drift``: time by path by series."""
    size = len(rates)
    values = np.zeros((len(steps) + 1, count, size))
    for rows in blocks(len(steps), _SCANNED):
        gain, variance = step_integrals(rates, noise, steps[rows])
        moved = values[1:][rows]
        # A series may have no noise at all.
        root = np.linalg.cholesky(variance + 1e-300 * np.eye(size))
        moved[:] = rng.standard_normal(moved.shape) @ root.mT
        moved += (gain @ drift)[:, None]
        decay = (np.eye(size) - gain @ rates).mT + np.zeros((len(moved), 1, 1))
        moved[0] += values[rows.start] @ decay[0]
        if count * size > 16:
            for k in range(1, len(moved)):
                moved[k] += moved[k - 1] @ decay[k]
            continue
        # Hillis and Steele's scan: each pass doubles the steps that a row has summed.
        for lag in 2 ** np.arange((len(moved) - 1).bit_length()):
            moved[lag:] += moved[:-lag] @ decay[lag:]
            decay[lag:] = decay[:-lag] @ decay[lag:]
    return values
