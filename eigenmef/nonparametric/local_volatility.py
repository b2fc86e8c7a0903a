"""The variance of each move as its neighbours in time tell it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import zeta

from eigenmef._types import FloatArray, Floats
from eigenmef.nonparametric.binning import blocks

RUN = 16
# The 13 smallest of 16 squared normals sum to 6.5 on average.
TRIMMED_MEAN = (np.arange(RUN) < 13) / 6.5
OUTLIER = 6.0**2
CAP = 4.0**2
REACHES = (8, 16, 32, 64)
TINY = 1e-200


def run_variances(moves: FloatArray) -> FloatArray:
    """The variance in each run of 16 moves, which three jumps in it do not disturb."""
    whole = len(moves) // RUN * RUN
    runs = moves[:whole].reshape(-1, RUN)
    pieces = [runs[rows] for rows in blocks(len(runs), 2**11)]
    if whole < len(moves):
        pieces.append(moves[None, -RUN:])
    return np.concatenate([np.sort(piece**2) @ TRIMMED_MEAN for piece in pieces]) + TINY


def pilot_variances(moves: FloatArray) -> FloatArray:
    """A generous variance for each run: the largest of it and the two beside it."""
    own = run_variances(moves)
    pilot = own.copy()
    np.maximum(pilot[1:], own[:-1], out=pilot[1:])
    np.maximum(pilot[:-1], own[1:], out=pilot[:-1])
    return pilot


def by_move(by_run: Floats, rows: slice) -> Floats:
    """Each run's value for its moves in ``rows``, which starts where a run does."""
    held = by_run[rows.start // RUN : -(-rows.stop // RUN)]
    return held.repeat(RUN)[: rows.stop - rows.start]


def tamed_squares(moves: FloatArray) -> FloatArray:
    """Squared moves with the outliers cut down, so that a jump hides no other."""
    pilot = pilot_variances(moves)
    squares = moves**2
    for rows in blocks(len(moves)):
        piece, variance = squares[rows], by_move(pilot, rows)
        large = np.flatnonzero(piece > CAP * variance)
        is_outlier = piece[large] > OUTLIER * variance[large]
        piece[large] = variance[large] * np.where(is_outlier, 1.0, CAP)
        piece += TINY
    return squares


def window_sums(squares: FloatArray, width: int) -> FloatArray:
    """Sums of ``width`` consecutive terms, for a width that is a power of two.

    Doubling keeps a calm stretch's digits, which a running total loses after a storm.
    """
    for doubling in range(width.bit_length() - 1):
        squares = squares[: -(2**doubling)] + squares[2**doubling :]
    return squares


@dataclass(frozen=True)
class Window:
    """``reach`` neighbours on each side of a move.

    ``wander`` is what moving volatility adds to the squared relative error of their
    variance; sampling alone gives ``1 / reach``.
    """

    reach: int
    wander: float

    @property
    def dof(self) -> float:
        """The degrees of freedom of a chi-square with the same relative error."""
        return 2 / (1 / self.reach + self.wander)

    @classmethod
    def chosen_for(cls, squares: FloatArray) -> "Window":
        """The widest window over which the volatility barely moves.

        Given the variance at a move, the errors of its past and of its future are
        independent. So their half-sum, the window's error, is as large as their
        half-difference, which can be seen.
        """
        count = len(squares) // 4 * 4
        sums = squares[:count].reshape(-1, 4) @ np.ones(4)
        windows: list[Window] = []
        for reach in REACHES:
            if windows and count < 8 * reach:
                break
            half = reach // 8
            sums = sums[:-half] + sums[half:]
            logs = np.log(sums[::half])
            gaps = logs[2:] - logs[:-2]
            sampling = 2 * float(zeta(2, reach / 2))
            excess = max(float(gaps @ gaps) / len(gaps) - sampling, 0.0)
            if windows and excess > sampling * (0.25 + 3 * (reach / count) ** 0.5):
                break
            windows.append(cls(reach, excess / 4))
        return windows[-1]

    def variances(self, squares: FloatArray) -> FloatArray:
        """The mean of each square's neighbours; at either end, of the nearest ones."""
        reach, width = self.reach, 2 * self.reach + 1
        sums = np.empty(len(squares))
        inner = sums[reach:-reach]
        for rows in blocks(len(inner)):
            sides = window_sums(squares[rows.start : rows.stop + 2 * reach], reach)
            np.add(sides[: -reach - 1], sides[reach + 1 :], out=inner[rows])
        sums[:reach] = squares[:width].sum() - squares[:reach]
        sums[-reach:] = squares[-width:].sum() - squares[-reach:]
        sums += TINY
        sums /= 2 * reach
        return sums
