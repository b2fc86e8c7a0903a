"""The variance of each move as its neighbours in time tell it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import zeta

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats

RUN = 16
# The 11 smallest of 16 squared normals sum to 3.69 on average.
TRIMMED_MEAN = (np.arange(RUN) < 11) / 3.69
OUTLIER = 6.0**2  # in pilot variances
CAP = 4.0  # in pilot deviations
REACHES = (8, 16, 32, 64)
# A break in volatility, however large, raises no score by more than a root of two.
WIDEST_GAP = 4.0
MOST_EXCESS_ERROR = 0.5
TINY = 1e-200
MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal


def run_variances(moves: FloatArray) -> FloatArray:
    """The variance in each run of 16 moves, which five jumps in it do not disturb."""
    whole = len(moves) // RUN * RUN
    runs = moves[:whole].reshape(-1, RUN)
    pieces = [runs[rows] for rows in blocks(len(runs), 2**11)]
    if whole < len(moves):
        pieces.append(moves[None, -RUN:])
    return np.concatenate([_trimmed_means(piece**2) for piece in pieces]) + TINY


def _trimmed_means(squares: FloatArray) -> FloatArray:
    squares.sort()
    return squares @ TRIMMED_MEAN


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


def without_outliers(moves: FloatArray) -> FloatArray:
    """A copy with the outliers cut down, so that a jump hides no other."""
    deviations = np.sqrt(pilot_variances(moves))
    trimmed = moves.copy()
    for rows in blocks(len(moves)):
        piece, deviation = trimmed[rows], by_move(deviations, rows)
        large = np.flatnonzero(np.abs(piece) > CAP * deviation)
        size = np.where(piece[large] ** 2 > OUTLIER * deviation[large] ** 2, 1.0, CAP)
        piece[large] = np.copysign(size * deviation[large], piece[large])
    return trimmed


def relative_sizes(moves: FloatArray, width: int) -> FloatArray:
    """Absolute moves over their mean in stretches of about ``width``."""
    sizes = np.abs(moves)
    firsts = np.arange(0, len(moves) - width + 1, width)
    lengths = np.diff(firsts, append=len(moves))
    sizes /= (np.add.reduceat(sizes, firsts) / lengths + TINY).repeat(lengths)
    return sizes


def run_deviance(sizes: FloatArray) -> float:
    """The deviance of squared (or absolute) moves when each run has its own scale."""
    whole = len(sizes) // RUN * RUN
    sums = sizes[:whole].reshape(-1, RUN) @ np.ones(RUN)
    rest = (len(sizes) - whole) * np.log(sizes[whole:].sum() + TINY)
    return float(RUN * np.log(sums + TINY).sum() + rest)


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

    ``excess_error`` is what moving volatility adds to the squared relative error of
    their variance; sampling alone gives ``1 / reach``.
    """

    reach: int
    excess_error: float

    @property
    def dof(self) -> float:
        """The degrees of freedom of a chi-square with the same relative error."""
        return 2 / (1 / self.reach + self.excess_error)

    @property
    def tail_dof(self) -> float:
        """The same for the far tail, where half of ``excess_error`` is enough.

        A huge score needs both sides to be calmer than the move between them, and
        wandering volatility does that less often than a chi-square would.
        """
        return 2 / (1 / self.reach + self.excess_error / 2)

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
            # Sums of ``reach`` squares, one starting every half reach.
            sums = sums[:-1] + sums[1:] if not windows else sums[:-2:2] + sums[2::2]
            logs = np.log(sums + TINY)
            gaps = (logs[2:] - logs[:-2]).clip(-WIDEST_GAP, WIDEST_GAP)
            sampling = 2 * float(zeta(2, reach / 2))
            excess = float(gaps @ gaps) / len(gaps) / sampling - 1
            error = (2 * reach / count) ** 0.5
            if windows and excess > 0.25 + 2 * error:
                break
            # An excess within its standard error is noise (James and Stein).
            shrunk = excess - error**2 / excess if excess > error else 0.0
            windows.append(cls(reach, min(shrunk * sampling / 4, MOST_EXCESS_ERROR)))
        return windows[-1]

    def divide(self, moves: FloatArray, squares: FloatArray) -> None:
        """Divide each move, in place, by the root mean of its neighbours' squares.

        Near either end the neighbours are the nearest ``2 * reach`` others.
        """
        reach, width = self.reach, 2 * self.reach + 1
        inner = moves[reach:-reach]
        for rows in blocks(len(inner)):
            sides = window_sums(squares[rows.start : rows.stop + 2 * reach], reach)
            inner[rows] /= self._deviations(sides[: -reach - 1] + sides[reach + 1 :])
        moves[:reach] /= self._deviations(squares[:width].sum() - squares[:reach])
        moves[-reach:] /= self._deviations(squares[-width:].sum() - squares[-reach:])

    def _deviations(self, sums: FloatArray) -> FloatArray:
        return np.sqrt(sums / (2 * self.reach) + TINY)
