"""Tell filled and stale quotes from the repeats that rounding makes.

Every function takes a mask or the levels of consecutive rows, and marks rows that
merely repeat the row before. None depends on the unit.
"""

import math

import numpy as np

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.sample.ticks import noise_floor, single_tick_moves

# The chance, per series, at which honest repeats are taken for filled ones.
_FALSE_ALARM = 1e-4
# Moves on each side of a run of repeats that show how coarse the tick is there.
_NEIGHBOURS = 32
# The normal score beyond which moves after repeats count as larger than the rest.
_CATCH_UP_SCORE = 2.5
# More rows would let a trace of staleness condemn the many repeats from rounding.
_MOST_ROWS_JUDGED = 2**15


def filled_weekends(repeats: BoolArray, days: IntArray) -> BoolArray | None:
    """The rows on the one or two days of the week on which the quote never moves."""
    weekdays = days[1:] % 7
    rows = np.bincount(weekdays, minlength=7)
    moves = np.bincount(weekdays[~repeats], minlength=7)
    closed = (rows > 0.5 * rows.max()) & (moves <= 0.02 * moves.max())
    if not 1 <= closed.sum() <= 2:
        return None
    by_chance = (1 - rows[closed].sum() / rows.sum()) ** int(moves.sum())
    if by_chance > 10 * _FALSE_ALARM:
        return None
    # A first row on a closed day carries the quote of a day before the sample.
    return np.append(closed[days[0] % 7], repeats & closed[weekdays])


def filled_periods(repeats: BoolArray) -> BoolArray | None:
    """The rows that spread a slower series, such as a monthly one, over more rows.

    A period in which the slower series did not move keeps one row.
    """
    fresh = np.flatnonzero(~repeats) + 1
    apart = np.diff(fresh)
    # Rounding alone lets a quote flicker between two ticks from one row to the next.
    if len(apart) < 6 or apart.min() < 2:
        return None
    quartile = np.sort(apart)[len(apart) // 4]
    period = apart[np.abs(apart / quartile - 1) < 0.35].mean()
    counts = np.rint(apart / period).astype(np.intp)
    on_time = np.abs(apart / period - counts) <= 0.25
    if period < 4 or counts.min() < 1 or np.mean(on_time) < 0.9:
        return None
    before, after = int(fresh[0] / period + 0.1), len(repeats) - fresh[-1]
    periods = np.append(0, counts.cumsum())
    wanted = np.arange(-before, periods[-1] + int(after / period + 0.05) + 1)
    beyond = wanted - wanted.clip(0, periods[-1])
    rows = np.rint(np.interp(wanted, periods, fresh) + beyond * period)
    filled = np.ones(len(repeats) + 1, dtype=bool)
    filled[rows.astype(np.intp).clip(0, len(repeats))] = False
    return filled


def stale_quotes(values: FloatArray, repeats: BoolArray) -> BoolArray | None:
    """The repeats that are too many, or run too long, for the tick to explain."""
    if _catch_up_score(values, repeats) > _CATCH_UP_SCORE:
        # Stale and rounded repeats look alike, and a longer step is right for both.
        return np.append(False, repeats)
    if _plainly_rounding(values, repeats):
        return None
    sizes = np.abs(np.diff(values))
    moves = np.flatnonzero(sizes > noise_floor(values))
    single = single_tick_moves(sizes[moves])
    # Run k of repeats lies before move k; the last one ends the series.
    runs = np.diff(moves, prepend=-1, append=len(sizes)) - 1
    coarseness = _share_nearby(single)
    stale = runs * np.log(coarseness) < math.log(_FALSE_ALARM / len(sizes))
    if _too_many_runs(runs, single, values[moves]) and _commonest(runs, sizes[moves]):
        stale |= coarseness < 0.5
    else:
        stale &= ~_in_quiet_spell(runs, single)
    rows = np.append(False, np.repeat(stale, runs + 1)[:-1] & repeats)
    return rows if rows.any() else None


def _catch_up_score(values: FloatArray, repeats: BoolArray) -> float:
    """How much larger the moves after repeats are than their neighbours.

    The move after a stale quote spans two steps, while after a repeat from rounding
    it is no larger than any other. The score is then about normal, or lower.
    """
    width = 2 * _NEIGHBOURS
    rows = min(len(repeats) - 1, _MOST_ROWS_JUDGED) // width * width
    first = (len(repeats) + 1 - rows) // 2
    moved = ~repeats[first : first + rows].reshape(-1, width)
    follows = moved & repeats[first - 1 : first + rows - 1].reshape(-1, width)
    # A handful of moves is too skewed for a normal score.
    if np.count_nonzero(follows) < 30:
        return 0.0
    sizes = values[first + 1 : first + rows + 1] - values[first : first + rows]
    sizes, ones = np.abs(sizes, out=sizes).reshape(-1, width), np.ones(width)
    # The mean and variance are those of shuffling the moves within each block.
    marks, moves = follows.astype(float), np.maximum(moved @ ones, 1)
    count, mean = marks @ ones, np.maximum(sizes @ ones / moves, 1e-150)
    excess = np.vecdot(sizes, marks) / mean - count
    spread = (np.vecdot(sizes, sizes) / (mean * mean) - moves) / np.maximum(
        moves - 1, 1
    )
    # Moves that are all one tick differ by arithmetic's noise alone.
    return float(excess.sum() / math.sqrt(spread @ (count - count**2 / moves) + 1e-4))


def _plainly_rounding(values: FloatArray, repeats: BoolArray) -> bool:
    """A quick look at the series as a whole, which clears most real quotes."""
    count = int(np.count_nonzero(repeats))
    moves = len(repeats) - count
    if count < 4 or moves < 8:
        return True
    # A thousand moves give the share of single ticks well enough.
    stride = moves // 1000 | 1
    sizes = values[1::stride] - values[:-1:stride]
    np.abs(sizes, out=sizes)
    sizes.sort()
    still = int(sizes.searchsorted(0.0, side="right"))
    if still == len(sizes):
        return False
    singles = int(sizes.searchsorted(1.5 * sizes[still])) - still
    share = min(singles / (len(sizes) - still), 0.999)
    # Twice the repeats of a Laplace law with this share of single ticks.
    if count > moves * share / (1 - share):
        return False
    run = int(math.log(_FALSE_ALARM / len(repeats)) / math.log(share)) + 1
    return b"\x01" * run not in repeats.tobytes()


def _share_nearby(single: BoolArray) -> FloatArray:
    """For each run, the share of single ticks on its coarser side.

    It bounds the chance that rounding repeats a quote there.
    """
    total = np.append(0, single.cumsum())
    width = min(_NEIGHBOURS, len(single))
    shares = (total[width:] - total[:-width] + 1) / (width + 1)
    before = np.pad(shares, (width, 0), mode="edge")
    return np.maximum(before, np.pad(shares, (0, width), mode="edge"))


def _in_quiet_spell(runs: IntArray, single: BoolArray) -> BoolArray:
    """The runs that only single ticks part from more repeats: a calm, not a fill."""
    spell = np.append(0, np.cumsum(~single))
    repeats, members = np.bincount(spell, runs), np.bincount(spell)
    return (repeats + members - 1)[spell] - runs >= 4


def _too_many_runs(runs: IntArray, single: BoolArray, levels: FloatArray) -> bool:
    """Whether repeats outnumber single ticks where the quote moves freely.

    Between two larger moves, rounding gives no change about half as often as one
    tick up or down, whatever the volatility is.
    """
    large = ~single
    repeats = np.count_nonzero((runs[1:-1] > 0) & large[:-1] & large[1:])
    ticks = int(np.count_nonzero(single[1:-1] & large[:-2] & large[2:]))
    # A series that never meets one of its levels again has no grid.
    if repeats >= 4 and len(np.unique(levels)) == len(levels):
        ticks = 0
    return bool(repeats > ticks + 3 * math.sqrt(ticks + 1))


def _commonest(runs: IntArray, sizes: FloatArray) -> bool:
    """Whether repeats are clearly commoner than moves of any one size.

    Dealers favour round numbers, which makes repeats common along with moves of
    five or ten ticks, while single ticks stay rare.
    """
    classes = np.rint(1e4 * np.log(sizes / sizes.min())).astype(np.intp)
    rival = int(np.bincount(classes).max())
    return bool(runs.sum() > rival + 1.5 * math.sqrt(rival))
