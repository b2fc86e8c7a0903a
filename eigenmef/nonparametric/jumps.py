"""Moves too large for a continuous path."""

import math

import numpy as np
from scipy.special import stdtr, stdtrit

from eigenmef._types import BoolArray, Floats
from eigenmef.nonparametric.standardized_moves import StandardizedMoves, standardize
from eigenmef.sample import Sample


def detect_jumps(sample: Sample, alpha: float = 0.05) -> BoolArray:
    """Which transitions are jumps, as the diffusion test lists them.

    Parameters
    ----------
    sample : Sample
    alpha : float, default 0.05
        The chance that a continuous path has any transition marked.

    Returns
    -------
    ndarray of bool
        One entry for each transition of ``sample``.

    Examples
    --------
    >>> from eigenmef.sample import as_sample
    >>> path = np.random.default_rng(1).standard_normal(500).cumsum()
    >>> path[300:] += 12
    >>> np.flatnonzero(detect_jumps(as_sample(path)))
    array([299])
    """
    return jump_mask(standardize(sample), alpha)


def jump_mask(moves: StandardizedMoves, alpha: float = 0.05) -> BoolArray:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha={alpha!r} must lie between 0 and 1, such as 0.05.")
    each = -math.expm1(math.log1p(-alpha) / len(moves.scores))
    limit = -stdtrit(moves.window.tail_dof, max(each / 2, 1e-100))
    return (moves.scores > limit) | (moves.scores < -limit)


def jump_pvalues(moves: StandardizedMoves, scores: Floats) -> Floats:
    """The chance that a continuous path's largest score is as large (Sidak)."""
    each = np.minimum(2 * stdtr(moves.window.tail_dof, -np.abs(scores)), 1 - 1e-16)
    return -np.expm1(len(moves.scores) * np.log1p(-each))
