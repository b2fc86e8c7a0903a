"""Moves too large for the volatility round them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from eigenmef._blocks import blocks
from eigenmef._types import BoolArray, FloatArray, Floats, IntArray
from eigenmef.nonparametric.local_volatility import (
    CAP,
    MEAN_SIZE,
    TINY,
    run_variances,
    window_sums,
)
from eigenmef.nonparametric.standardized_moves import (
    FEWEST_MOVES,
    EvenMoves,
    StandardizedMoves,
    standardize,
)
from eigenmef.sample import Sample

# In moves: of daily data, about three weeks and a year.
SHORT, LONG = 16, 256
# So many jumps in a row hide no other.
PASSES = 5
# The chance that a path of steady volatility has a move that stands out.
LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Jumps:
    """The transitions that stand out, with their scores and Sidak's p-values."""

    rows: IntArray
    scores: FloatArray
    pvalues: FloatArray

    @classmethod
    def of(cls, moves: StandardizedMoves) -> "Jumps":
        """Beside the moves before them (Lee and Mykland 2008), or else all round."""
        even, sample, count = moves.even, moves.even.sample, len(moves.scores)
        moved = sample.start != sample.end
        plain = even
        if level := even.level:
            # Scaled by the level that it leads to, a jump would shrink itself.
            midway = level.at((sample.start + sample.end) / 2)
            plain = replace(even, values=even.values * midway)
        scores = _past_scores(plain, moved)
        # No peg or crisis elsewhere may ask more than the short window's own error.
        dof = max(moves.window.tail_dof, SHORT)
        tail = -math.expm1(math.log1p(-LEVEL) / count) / 2
        limit = -stdtrit(dof, tail)
        rows = np.flatnonzero(moved & ((scores > limit) | (scores < -limit)))
        if level and len(rows):
            # A volatility that is steep in the level can outrun the past's windows.
            given_level = _past_scores(even, moved)[rows] * midway[rows]
            given_level /= level.along(sample.start[rows], sample.end[rows])
            rows = rows[np.abs(given_level) > -ndtri(tail)]
        # A storm that has passed still swells the long window, but not the neighbours.
        near_dof = moves.window.tail_dof
        limit = -stdtrit(near_dof, tail / 2)  # as the test's largest move
        near = np.flatnonzero(moved & (np.abs(moves.scores) > limit))
        found = np.union1d(rows, near)
        by_past = np.isin(found, rows)
        scores = np.where(by_past, scores[found], moves.scores[found])
        dofs = np.where(by_past, dof, near_dof)
        return cls(found, scores, sidak_pvalues(scores, dofs, count))


def _past_scores(moves: EvenMoves, moved: BoolArray) -> FloatArray:
    scores = past_deviations(moves.mean_sizes(), moved)
    np.divide(moves.values, scores, out=scores)
    scores[moves.coarse] *= moves.shares
    return scores


def without_jumps(sample: Sample) -> Sample:
    """The sample less the transitions that stand out."""
    moves = standardize(sample)
    judged = moves.even.sample
    jumps = judged.positions[Jumps.of(moves).rows]
    return sample.without(np.isin(sample.positions, jumps), "jump")


def sidak_pvalues(scores: Floats, dof: Floats, count: int) -> Floats:
    """The chance that the largest of ``count`` Student scores is as large."""
    each = np.minimum(2 * stdtr(dof, -np.abs(scores)), 1 - 1e-16)
    return -np.expm1(count * np.log1p(-each))


def past_deviations(sizes: FloatArray, moved: BoolArray) -> FloatArray:
    """Each move's deviation by the mean size of the last 16 or 256, the larger.

    A past move counts for at most four of its own deviations, unless it ended a
    standstill: it is then all that is known of the new scale. The first 50 moves
    stand in for the time before the sample.
    """
    first = MEAN_SIZE * math.sqrt(run_variances(sizes[:FEWEST_MOVES]).mean())
    deviations = np.empty(len(sizes))
    sizes = np.append(np.full(LONG, first), sizes)
    moved = np.append(np.ones(SHORT, dtype=bool), moved)
    for rows in blocks(len(deviations)):
        past = sizes[rows.start : rows.stop + LONG]
        recent = moved[rows.start : rows.stop + SHORT - 1].astype(float)
        is_known = window_sums(recent, SHORT) > 0
        for _ in range(PASSES + 1):
            short = window_sums(past[:-1], SHORT)[LONG - SHORT :] / SHORT
            long = window_sums(past[:-1], LONG) / LONG
            deviations[rows] = np.maximum(short, long) / MEAN_SIZE + TINY
            caps = CAP * deviations[rows]
            large = np.flatnonzero(is_known & (past[LONG:] > caps))
            if not len(large):
                break
            past[LONG + large] = caps[large]
    return deviations
