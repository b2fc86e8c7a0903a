"""The likelihood, by Kitagawa's (1987) filter on a grid of variances.

A filter forgets where it started. So the rows are cut into overlapping pieces that run
side by side, for several points at once, as one product of matrices a step. Memory is
that of one block of rows, however long the series.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, IntArray
from eigenmef.exceptions import ModelError
from eigenmef.laws.latent.chain import Grid, Move, cell_range, make_grid, make_move
from eigenmef.laws.latent.jumps import most_jumps
from eigenmef.laws.latent.mixture import Outcome
from eigenmef.laws.latent.process import LatentProcess, Rows
from eigenmef.laws.latent.step import Step, count_parts, shared, step_law
from eigenmef.laws.latent.variance import Variance
from eigenmef.laws.process import steps_at

_BLOCK, _SLAB, _MOST_POINTS = 2**13, 2**8, 12
# The variance takes steps as the nearest of this many lengths to an octave.
_LENGTHS = 3
# The least reversion of the variance in a step that the largest grid resolves.
_SLOWEST = 5e-4
# Keeps each factor of the density finite; what it cuts is beyond any other's reach.
_LARGEST_EXPONENT = 340.0


class Tables(NamedTuple):
    """What `Move` holds, stacked by kind of step and then by point."""

    means: FloatArray
    exponents: FloatArray
    kernel: FloatArray
    transition: FloatArray


class Block(NamedTuple):
    """The filter at one point, over some consecutive rows; a row of nodes each.

    Attributes
    ----------
    before, after : ndarray
        The law of the variance at the start of each step, and at its end, given the
        rows up to there.
    factors : ndarray
        What the ``exponents`` of `Move` are the logs of.
    jumped : ndarray or None
        The density with a jump, over the probability of none; and that times the
        share of the move's ``lean``.
    """

    rows: slice
    before: FloatArray
    after: FloatArray
    factors: FloatArray
    jumped: FloatArray | None


class Filter:
    """The log density of each row, with every numerical choice frozen at ``point``.

    Parameters
    ----------
    model, rows, point
        The process, the data and the parameters.
    tolerance : float
        About the error of a row's density, where a piece starts or jumps are many.
    """

    def __init__(
        self, model: LatentProcess, rows: Rows, point: FloatArray, tolerance: float
    ) -> None:
        self.model, self.rows, self.count = model, rows, len(rows.start)
        seen = rows.steps[rows.is_seen]
        seen = np.sort(seen[:: 1 + len(seen) // 1024])
        shortest, usual = seen[len(seen) // 10], seen[len(seen) // 2]
        # The state's step over a hole is never used.
        self.steps = shared(np.where(rows.is_seen, rows.steps, usual), usual)
        self.parts, self.most, self.overlap, self.cells = 1, 0, 0, range(0)
        some = slice(None, None, 1 + self.count // 128)
        self.parts = count_parts(self.step(point, some))
        jumps, law = model.jumps(point), model.variance(point)
        if jumps:
            expected = jumps.intensity * np.max(self.steps)
            self.most = most_jumps(expected, tolerance * (0.03 if law else 1e-4))
        if law:
            self._lay_out(law, max(shortest, usual / 4), usual, tolerance)

    def _lay_out(
        self, law: Variance, shortest: float, usual: float, tolerance: float
    ) -> None:
        """The grid resolves the ``shortest`` step, and a shorter one counts as that."""
        if law.kappa * usual < _SLOWEST:
            raise ModelError(
                f"vol_kappa = {law.kappa:g} is too slow for the filter at a step of "
                f"{usual:.3g}. Take at least {_SLOWEST / usual:.3g}, or fewer rows."
            )
        rows = self.rows
        octaves = np.rint(_LENGTHS * np.log2(np.maximum(rows.steps, shortest) / usual))
        codes, self.kinds = np.unique(2 * octaves + rows.is_seen, return_inverse=True)
        self.lengths, self.is_seen = usual * 2 ** (codes // 2 / _LENGTHS), codes % 2
        self.cells = cell_range(law, self.lengths[0])
        # The rate at which Kalman's filter of log V would forget, where it is slowest.
        rate = math.hypot(law.kappa * usual, law.calmest_log_sd * math.sqrt(usual / 4))
        self.overlap = math.ceil(min(-math.log(tolerance) / rate, _BLOCK // 2))

    def serves_as(self, other: Filter) -> bool:
        """Whether these frozen choices are about those of ``other``."""
        if (self.parts, bool(self.overlap)) != (other.parts, bool(other.overlap)):
            return False
        ours, theirs = self.cells, other.cells
        ends = (ours.start, theirs.start), (ours.stop, theirs.stop)
        return (
            all(abs(own - end) <= 1 + 0.05 * abs(end) for own, end in ends)
            and abs(self.overlap - other.overlap) <= 0.2 * other.overlap
            and abs(self.most - other.most) <= 1
        )

    def step(self, point: FloatArray, rows: slice | IntArray) -> Step:
        some, inner = self.rows.at(rows), self.model.diffusion_point(point)
        steps = steps_at(self.steps, rows)
        return step_law(
            self.model.diffusion, inner, some.start, steps, some.times, self.parts
        )

    def outcome(
        self, point: FloatArray, rows: slice | IntArray, end: FloatArray | None = None
    ) -> Outcome:
        inner, step = self.model.diffusion_point(point), self.step(point, rows)
        end = self.rows.end[rows] if end is None else end
        steps = steps_at(self.steps, rows)
        start = self.rows.start[rows]
        return Outcome.of(self.model.diffusion, inner, step, start, end, steps)

    def chain(self, point: FloatArray) -> tuple[Grid, list[Move]]:
        """The grid, and the move of each kind of step."""
        law = self.model.variance(point)
        assert law is not None
        grid = make_grid(law, self.lengths[0], self.cells)
        moves = [make_move(law, grid, length) for length in self.lengths]
        pairs = zip(moves, self.is_seen, strict=True)
        return grid, [move if is_seen else move.unseen() for move, is_seen in pairs]

    def log_densities(self, points: FloatArray) -> Iterator[FloatArray]:
        """Those of every row at each point in turn; zero where a row is not seen."""
        for some in blocks(len(points), _MOST_POINTS):
            batch = points[some]
            logs = np.empty((len(batch), self.count))
            if self.model.variance(batch[0]):
                chains = [self.chain(point) for point in batch]
                for rows in self.blocks():
                    logs[:, rows] = self._run(batch, chains, rows)[0]
            else:
                for rows in self.blocks():
                    for k, outcome in enumerate(self._outcomes(batch, rows)):
                        jumps = self.model.jumps(batch[k])
                        logs[k, rows] = outcome.log_density(jumps, 1.0, self.most)
            logs[:, ~self.rows.is_seen] = 0
            yield from logs

    def blocks(self, first: int = 0) -> list[slice]:
        pieces = blocks(self.count - first, _BLOCK)
        return [slice(first + some.start, first + some.stop) for some in pieces]

    def block(
        self, point: FloatArray, chain: tuple[Grid, list[Move]], rows: slice
    ) -> Block:
        """The filter's state over ``rows``; ``chain`` is that of ``point``."""
        kept = self._run(point[None], [chain], rows, keep=True)[1]
        assert kept is not None
        return kept

    def _outcomes(self, points: FloatArray, rows: slice) -> list[Outcome]:
        """Points that differ only in their jumps or variance share one."""
        keys = [self.model.diffusion_point(point).tobytes() for point in points]
        distinct = dict(zip(keys, points, strict=True))
        found = {key: self.outcome(point, rows) for key, point in distinct.items()}
        return [found[key] for key in keys]

    def _run(
        self,
        points: FloatArray,
        chains: Sequence[tuple[Grid, list[Move]]],
        wanted: slice,
        keep: bool = False,
    ) -> tuple[FloatArray, Block | None]:
        lead = min(self.overlap, wanted.start)
        rows = slice(wanted.start - lead, wanted.stop)
        outcomes, kinds = self._outcomes(points, rows), self.kinds[rows]
        tables, jumped = _stacked(chains), self._jumped(points, chains, outcomes, rows)
        stationary = np.array([grid.stationary for grid, _ in chains])[:, None]
        size, nodes = len(kinds), stationary.shape[-1]
        schedule = _schedule(size, self.overlap)
        shocks = np.array([np.broadcast_arrays(o.shock, o.ito) for o in outcomes])
        shocks = shocks[..., schedule]
        totals = np.empty((len(schedule), len(points), schedule.shape[1], 1))
        corner, width = chains[0][0].corner, tables.exponents.shape[-1]
        kept = np.empty((size * keep, 2 * nodes + width))
        # These spread the corner's nodes over its normals, and gather the normals.
        starts = chains[0][1][0].normals.start[: width - 2 * nodes]
        gather = np.tile(np.eye(corner), (len(starts) // max(corner, 1), 1))
        features, ones = np.ones((*totals.shape[1:3], 4)), np.ones((nodes, 1))
        law, floor = np.repeat(stationary, schedule.shape[1], 1), 1e-300 * stationary
        is_mixed = np.ptp(kinds[schedule], axis=1) > 0
        for k, now in enumerate(schedule):
            kind = kinds[now] if is_mixed[k] else kinds[now[0]]
            means = _product(law, tables.means, kind)
            shock = shocks[:, 0, k] + shocks[:, 1, k] * means[..., 0]
            features[..., 0], features[..., 1] = shock * shock, shock
            # Moved from b to a, so that both are near one where the variance is.
            features[..., 3] = shock * means[..., 1]
            factors = _product(features, tables.exponents, kind)
            np.exp(np.minimum(factors, _LARGEST_EXPONENT, out=factors), out=factors)
            after = _product(law * factors[..., :nodes], tables.kernel, kind)
            after *= factors[..., nodes : 2 * nodes]
            if corner:
                near = law.take(starts, axis=-1) * factors[..., 2 * nodes :]
                after[..., :corner] += near @ gather
            if jumped is not None:
                both = (law[:, :, None] * jumped[:, now]).reshape(*shock.shape, -1)
                after += _product(both, tables.transition, kind)
            after += floor
            after /= np.matmul(after, ones, out=totals[k])
            if keep:
                kept[now] = np.hstack([law[0], after[0], factors[0]])
            law = after
        # Where pieces overlap, the later step is the one that has forgotten its start.
        last = np.zeros(size, int)
        np.maximum.at(last, schedule.ravel(), np.arange(schedule.size))
        logs = np.log(totals[..., 0].swapaxes(0, 1).reshape(len(points), -1)[:, last])
        for row, point, outcome in zip(logs, points, outcomes, strict=True):
            row += outcome.log_slope + np.log(outcome.calm(self.model.jumps(point)))
        if not keep:
            return logs[:, lead:], None
        before, after, factors = np.split(kept[lead:], [nodes, 2 * nodes], axis=1)
        with_jump = None if jumped is None else jumped[0, lead:]
        return logs[:, lead:], Block(wanted, before, after, factors, with_jump)

    def _jumped(
        self,
        points: FloatArray,
        chains: Sequence[tuple[Grid, list[Move]]],
        outcomes: Sequence[Outcome],
        rows: slice,
    ) -> FloatArray | None:
        if not self.model.jumps(points[0]):
            return None
        kinds = self.kinds[rows]
        jumped = np.empty((len(points), len(kinds), 2, len(chains[0][0].u)))
        for out, point, (_, moves), outcome in zip(
            jumped, points, chains, outcomes, strict=True
        ):
            jumps = self.model.jumps(point)
            by_kind = np.stack([(move.average, move.per_shock) for move in moves], -1)
            assert jumps is not None
            for some in blocks(len(kinds), _SLAB):
                slab = outcome.at(some)
                levels, per_shock = by_kind.take(kinds[some], -1)
                density, lean = slab.jump_and_shock(jumps, levels, self.most)
                density /= slab.calm(jumps)
                lean *= per_shock
                lean *= density / np.sqrt(np.sqrt(1 + np.square(lean * lean)))
                out[some, 0], out[some, 1] = density.T, lean.T
        jumped[:, ~self.rows.is_seen[rows]] = 0
        return jumped


def _schedule(size: int, overlap: int) -> IntArray:
    """The row that each piece reads at each step, shaped (steps, pieces)."""
    overlap = min(overlap, size)
    pieces = max((size - overlap) // max(2 * overlap, 128), 1)
    length = math.ceil((size - overlap) / pieces)
    firsts = np.minimum(length * np.arange(pieces), size - overlap - length)
    return np.add.outer(np.arange(length + overlap), firsts)


def _stacked(chains: Sequence[tuple[Grid, list[Move]]]) -> Tables:
    def tables(move: Move) -> Tables:
        nodes, offset = len(move.average), np.zeros(move.exponents.shape[1])
        offset[:nodes], offset[nodes : 2 * nodes] = 1, -1
        return Tables(
            np.column_stack([move.average, move.exponents[1, nodes : 2 * nodes]]),
            np.vstack([move.exponents, offset]),
            move.kernel,
            np.vstack([move.transition, move.lean]),
        )

    by_point = [[tables(move) for move in moves] for _, moves in chains]
    by_kind = list(zip(*by_point, strict=True))
    return Tables._make(
        np.array([[each[field] for each in kind] for kind in by_kind])
        for field in range(len(Tables._fields))
    )


def _product(vectors: FloatArray, matrices: FloatArray, kind: IntArray) -> FloatArray:
    """Each piece's vector times the matrix for its kind of step, at each point."""
    if not np.ndim(kind):
        return vectors @ matrices[kind]
    result = np.empty((*vectors.shape[:2], matrices.shape[-1]))
    for each in set(kind.tolist()):
        pieces = np.flatnonzero(kind == each)
        result[:, pieces] = vectors[:, pieces] @ matrices[each]
    return result
