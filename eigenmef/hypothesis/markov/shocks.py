"""What is left of each move, and of its size, after its regression on a level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.hypothesis.markov.moves import Moves
from eigenmef.hypothesis.markov.spline import SCALE_CAP, Spline, quantile_knots

# Scores level off at this many mean absolute shocks: two normal deviations.
_SCORE_SCALE = 2.5
# Shocks this small beside the mean move are arithmetic's noise.
_NOISE_FLOOR = 1e-6
_MOST_KNOTS = 512


class NoNoiseError(Exception):
    """The level alone gives every move."""


@dataclass(frozen=True, eq=False)
class Shocks:
    """The moves, given the level at their start (forward) or their end (backward)."""

    # The fitted mean of each move and its remainder, in units of the local scale.
    drift: FloatArray
    standardized: FloatArray
    # Bounded scores of the remainder and of its size, of mean zero at every level.
    signed: FloatArray
    size: FloatArray
    # The tick, in the same units.
    ticks: FloatArray
    level: Spline
    # Minus the log likelihood, as of a scale family; None if the noise outweighs drift.
    loss: float | None

    @classmethod
    def given(cls, level: Spline, moves: Moves) -> Shocks:
        roots = moves.root_steps
        changes, ticks = (moves.end - moves.start) / roots, moves.ticks / roots
        sizes = np.abs(changes)
        typical = sizes.mean()
        if not typical:
            raise NoNoiseError
        # Rests would shrink the scale until the drift's own error passed for a shock.
        moved = sizes > _NOISE_FLOOR * typical
        shocks, scale = changes, level.scale(sizes, moved) + 1e-3 * typical
        for _ in range(2):
            # Weights, lest a jump or the wild levels' noise swamp the drift elsewhere.
            spread = np.maximum(scale, np.abs(shocks) / SCALE_CAP)
            shocks = level.times(roots / spread).residuals(changes / spread) * spread
            scale = level.scale(np.abs(shocks), moved) + _NOISE_FLOOR * typical
            # The moves' own sizes were good weights, unless the drift outweighs noise.
            is_drifting = np.any(np.abs(changes - shocks) > _SCORE_SCALE * scale)
            if not is_drifting:
                break
        if np.abs(shocks).mean() < _NOISE_FLOOR * typical:
            raise NoNoiseError
        # The variance of all moves is that of the real ones times their share.
        scale *= _SCORE_SCALE * np.sqrt(moved.mean())
        loss = float(np.log(scale).sum()) if is_drifting else None
        shocks /= scale
        drift = changes / scale - shocks
        scores = np.tanh(shocks)
        signed, size = _centred(scores, level, moves), _centred(scores**2, level, moves)
        return cls(drift, shocks, signed, size, ticks / scale, level, loss)

    @property
    def responses(self) -> FloatArray:
        """The signed score's slope and the size's curvature, per tick."""
        squares = np.tanh(self.standardized) ** 2
        slope = self.ticks * (1 - squares)
        return np.array([slope, 2 * self.ticks * slope * (1 - 3 * squares)])


def forward_and_backward(moves: Moves) -> tuple[Shocks, Shocks]:
    """The shocks given the start and given the end, on about ``n**(1/4)`` knots.

    Where the drift outweighs the noise, its curvature between knots would pass for
    momentum. There the knots are doubled while Akaike's criterion improves.
    """
    if not np.ptp(moves.start):
        raise NoNoiseError
    count = len(moves.start)
    levels = np.append(moves.start, moves.end[np.append(~moves.joined, True)])
    knots = quantile_knots(levels, size := round(count**0.25))
    ahead = Shocks.given(Spline.at(moves.start, knots), moves)
    while ahead.loss is not None and 2 * size <= min(count / 8, _MOST_KNOTS):
        finer = quantile_knots(levels, size := 2 * size - 1)
        trial = Shocks.given(Spline.at(moves.start, finer), moves)
        # Each new knot has a drift and a scale.
        penalty = 2 * (len(finer) - len(knots))
        if trial.loss is None or trial.loss + penalty >= ahead.loss:
            break
        knots, ahead = finer, trial
    return ahead, Shocks.given(Spline.at(moves.end, knots), moves)


def _centred(scores: FloatArray, level: Spline, moves: Moves) -> FloatArray:
    for groups in moves.groupings.values():
        means = np.bincount(groups, scores) / np.maximum(np.bincount(groups), 1)
        scores = scores - means[groups]
    return level.residuals(scores)
