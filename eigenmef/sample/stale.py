"""The test for stale quotes: does the move that ends a run grow with its length?

After ``r`` stale rows a move spans ``1 + r`` steps, and has that many times the
variance. After repeats from rounding, a resting rate or a wait for a jump, it has not.
Nothing here depends on the unit.
"""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr

from eigenmef._types import BoolArray, FloatArray, IntArray

# One-sided tests: of growth at 5%, and of an excess of repeats at 1%.
_GROWTH_SCORE, _EXCESS_SCORE = 1.645, 2.326
# Kass and Raftery's (1995) "strong" evidence: a likelihood ratio of 20.
_STRONG = math.log(20)
# Moves that share one estimate of the volatility, and one of the tick.
_BLOCK, _ERA = 64, 512
# Squares count up to four deviations, so that a jump decides nothing.
_LARGEST_SQUARE = 16.0
_NORMAL_SIZE = math.sqrt(2 / math.pi)
# These many rows, in pieces from all over, settle whether scattered repeats are stale.
_MOST_ROWS, _PIECE = 2**15, 2**11


class _Moves:
    """Each move's size, in deviations of the block of moves that it is in."""

    def __init__(self, values: FloatArray, repeats: BoolArray) -> None:
        self.values, self.repeats = values, repeats
        self.count = len(repeats) - int(np.count_nonzero(repeats))
        width = -(-len(repeats) // max(self.count // _BLOCK, 1))
        edges = np.arange(0, len(repeats) - width // 2, width)
        widths = np.full(len(edges), width)
        widths[-1] = len(repeats) - edges[-1]
        sizes = values[1:] - values[:-1]
        np.abs(sizes, out=sizes)
        self._moved = widths - np.add.reduceat(
            repeats.view(np.uint8), edges, dtype=np.int32
        )
        scales = _NORMAL_SIZE * self._moved / (np.add.reduceat(sizes, edges) + 1e-200)
        self._capped = capped = scales.repeat(widths)
        self._sizes = np.multiply(sizes, capped, out=sizes)
        np.multiply(sizes, sizes, out=capped)
        capped[capped > _LARGEST_SQUARE] = _LARGEST_SQUARE
        self._mean = float(capped.sum()) / self.count
        # Moves that are all one tick differ by arithmetic's noise alone.
        self._variance = float(capped @ capped) / self.count - self._mean**2 + 1e-6

    def are_larger(self, rows: IntArray) -> bool:
        """The score test that the moves in these rows have a larger variance."""
        excess = self._capped[rows].sum() - len(rows) * self._mean
        variance = self._variance * len(rows) * (1 - len(rows) / self.count)
        return bool(excess > _GROWTH_SCORE * math.sqrt(variance) > 0)

    def grow_as_stale(self, lengths: IntArray, share: float) -> bool:
        """Whether the moves grow as stale quotes would make them, after runs so long.

        About ``share`` of the repeats would be stale, and a move spans those that end
        its run. That must be likelier than no growth, and not much less likely than
        one size after every run, such as a devaluation's.
        """
        # A move is taken out of its own yardstick, or a large one would shrink itself.
        sizes, block = self._sizes[~self.repeats], self._moved.repeat(self._moved)
        sizes *= (block - 1) / np.maximum(block - sizes / _NORMAL_SIZE, 1e-9)
        squares = np.minimum(sizes * sizes, _LARGEST_SQUARE * (1 + lengths))
        counts, totals = np.bincount(lengths), np.bincount(lengths, squares)
        rows = np.arange(len(counts))

        def deviance(variances: FloatArray) -> float:
            scale = (totals / variances).sum() / self.count
            return float(counts @ np.log(variances * scale))

        def stale(share: float, excess: float = 1.0) -> float:
            return deviance(1 + excess * (np.cumsum(share**rows) - 1))

        # Rounding hides some of the growth, the more so the larger its own share.
        least = share**2
        if not (counts[0] and totals[0] and stale(least) < stale(0)):
            return False
        shares = np.linspace(least, min(2 * share, 1), 8)
        # Neither the share nor the local variance is known exactly.
        best = min(*map(stale, shares), stale(shares[-1], 1.3))
        means = totals[0] / counts[0], totals[1:].sum() / counts[1:].sum()
        return best - deviance(np.take(means, np.sign(rows))) < 2 * _STRONG

    def rest(self) -> bool:
        """Whether runs come back to one level, which holds a quarter of the repeats.

        A quote goes stale anywhere. A rate rests on its floor, and leaves it by a leap.
        """
        lengths = run_lengths(self.repeats)[:-1]
        levels = self.values[:-1][~self.repeats][lengths > 0]
        _, level = np.unique(levels, return_inverse=True)
        held = np.bincount(level, lengths[lengths > 0]) * (np.bincount(level) > 1)
        return bool(4 * held.max() > lengths.sum())


def stale_quotes(
    values: FloatArray, repeats: BoolArray, longest: float
) -> BoolArray | None:
    """The stale rows: every repeat, or else the runs that are too long for the rest.

    A run of more than ``longest`` usual waits between moves is a peg, and stays.
    """
    pieces, some = values, repeats
    if len(values) > _MOST_ROWS:
        firsts = np.linspace(0, len(values) - _PIECE, _MOST_ROWS // _PIECE).astype(int)
        pieces = np.concatenate([values[first : first + _PIECE] for first in firsts])
        some = pieces[1:] == pieces[:-1]
    if len(some) - np.count_nonzero(some) < 8:
        return None
    moves = _Moves(pieces, some)
    after_runs = (some[:-1] > some[1:]).nonzero()[0] + 1
    # The share of moves that follow a run is the chance of a repeat.
    chance = (len(after_runs) + 1) / (moves.count + 2)
    peg = longest / (1 - chance)
    if moves.are_larger(after_runs) and (share := unexplained_share(moves.values)):
        lengths = run_lengths(some)[:-1]
        if moves.grow_as_stale(lengths * (lengths <= peg), share) and not moves.rest():
            lengths = run_lengths(repeats)
            return _stale_rows(repeats, lengths, lengths <= peg)

    # By chance, one series in a hundred has a run of this length.
    shortest = math.ceil(math.log(0.01 / len(repeats)) / math.log(chance))
    if shortest > peg or b"\x01" * shortest not in repeats.tobytes():
        return None
    if len(some) < len(repeats):
        moves = _Moves(values, repeats)
    if not moves.are_larger(_ends_of_runs(repeats, shortest)):
        return None
    lengths = run_lengths(repeats)
    is_stale = (shortest <= lengths) & (lengths <= peg)
    # A quote that has not yet moved cannot be stale, and no move judges the last run.
    is_stale[[0, -1]] = False
    if moves.grow_as_stale((lengths * is_stale)[:-1], 1.0) and not moves.rest():
        return _stale_rows(repeats, lengths, is_stale)
    return None


def _ends_of_runs(repeats: BoolArray, shortest: int) -> IntArray:
    """The moves that follow at least so many repeats."""
    held, length = repeats, 1
    while length < shortest:
        more = min(length, shortest - length)
        held, length = held[more:] & held[:-more], length + more
    return (held[:-1] > held[1:]).nonzero()[0] + shortest


def run_lengths(repeats: BoolArray) -> IntArray:
    """The repeats before each move, and then those that end the series."""
    return np.diff(np.flatnonzero(~repeats), prepend=-1, append=len(repeats)) - 1


def _stale_rows(
    repeats: BoolArray, lengths: IntArray, is_stale: BoolArray
) -> BoolArray:
    return np.append(False, np.repeat(is_stale, lengths + 1)[:-1] & repeats)


def unexplained_share(values: FloatArray) -> float:
    """The share of repeats that rounding does not explain; 0.0 if it may explain all.

    The commonest size of move is a tick, or a round number of them. Its share says how
    often a rounded Brownian motion would repeat a quote.
    """
    sizes = np.abs(np.diff(values))
    moved = sizes > 0
    count = int(np.count_nonzero(moved))
    # Sizes to three digits, in eras short enough for the tick to hold.
    classes = np.rint(1e3 * np.log(sizes[moved] / sizes.max()))
    eras = np.resize(classes, (max(round(count / _ERA), 1), min(count, _ERA)))
    eras.sort()
    is_new = np.diff(eras, prepend=np.nan) != 0
    places = np.arange(eras.shape[1])
    ties = places - np.maximum.accumulate(places * is_new, axis=1)
    singles = ties.max(axis=1).mean() / eras.shape[1]
    seen = np.count_nonzero(moved[1:] & ~moved[:-1]) / count
    expected = float(np.interp(singles, *_rounding_law()))
    if seen - expected <= _EXCESS_SCORE * math.sqrt(seen / count):
        return 0.0
    return (seen - expected) / (1 - expected) / seen


@cache
def _rounding_law() -> tuple[FloatArray, FloatArray]:
    """By tick, in deviations: the share of single ticks, and the chance of a repeat."""
    tick = np.geomspace(1e-4, 5, 100)
    x = np.outer([0, 1, 2], tick)
    excess = np.exp(-x * x / 2) / math.sqrt(2 * np.pi) - x * ndtr(-x)
    any_move, larger = -2 * np.diff(excess, axis=0) / tick
    return 1 - larger / any_move, 1 - any_move
