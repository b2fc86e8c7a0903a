"""What the rows say of the variance and of the jumps, and of the row to come."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.latent.chain import Grid, Move
from eigenmef.laws.latent.filter import Block, Filter
from eigenmef.laws.latent.jumps import Jumps
from eigenmef.laws.latent.mixture import Outcome, conditional_mean
from eigenmef.laws.latent.step import Step
from eigenmef.laws.origins import increasing_roots
from eigenmef.laws.process import steps_at

_SLAB = 2**7
# A probability holds no more digits than this beside one.
_SMALLEST = 1e-16


class Hidden(NamedTuple):
    """By row: the mean of ``sqrt(V)`` at its end, and the probability of a jump."""

    filtered: FloatArray
    smoothed: FloatArray
    jumped: FloatArray


@dataclass(frozen=True)
class Posterior:
    """The filter at one point. Silence numpy round every use."""

    filter: Filter
    point: FloatArray

    @cached_property
    def chain(self) -> tuple[Grid, list[Move]] | None:
        has_variance = self.filter.model.variance(self.point)
        return self.filter.chain(self.point) if has_variance else None

    @cached_property
    def jumps(self) -> Jumps | None:
        return self.filter.model.jumps(self.point)

    def predictions(self, first: int = 0) -> Iterator[Prediction]:
        """For each block of the rows from ``first`` on."""
        chain = self.chain
        for rows in self.filter.blocks(first):
            law = self.filter.block(self.point, chain, rows).before if chain else None
            yield Prediction(self, np.arange(rows.start, rows.stop), law)

    def hidden(self) -> Hidden:
        """By the backward pass of Baum and others (1970)."""
        density, jumps = self.filter, self.jumps
        found = Hidden(*np.outer([1, 1, 0], np.ones(density.count)))
        later = None
        for rows in reversed(density.blocks()):
            if self.chain:
                block = density.block(self.point, self.chain, rows)
                later = self._smooth(block, later, found)
            elif jumps:
                outcome = density.outcome(self.point, rows)
                with_jump = outcome.jump_density(jumps, 1.0, density.most) + 1e-300
                logs = outcome.log_density(jumps, 1.0, density.most)
                total = np.exp(logs - outcome.log_slope)
                found.jumped[rows] = np.minimum(with_jump / total, 1)
        return found

    def _smooth(self, block: Block, later: Floats, found: Hidden) -> FloatArray:
        """``later`` is the density of all later rows at each node, up to a factor."""
        assert self.chain is not None
        (grid, moves), count = self.chain, len(block.after)
        nodes, corner, root = len(grid.u), grid.corner, np.sqrt(grid.variance)
        starts, ends, near = np.split(block.factors, [nodes, 2 * nodes], axis=1)
        near = near.reshape(count, corner, 3, corner).sum(axis=2)
        kinds = self.filter.kinds[block.rows]
        later = np.ones(nodes) if later is None else later
        laters, calm, jumped = np.zeros((3, count, nodes))
        for k in reversed(range(count)):
            move, laters[k] = moves[kinds[k]], later
            calm[k] = starts[k] * (move.kernel @ (ends[k] * later))
            if corner:
                calm[k, :corner] += near[k] @ later[:corner]
            if block.jumped is not None:
                density, lean = block.jumped[k]
                jumped[k] = density * (move.transition @ later)
                jumped[k] += lean * (move.lean @ later)
            later = calm[k] + jumped[k] + 1e-300
            later /= later @ grid.stationary
        both, with_jump = block.after * laters, np.vecdot(block.before, jumped)
        found.filtered[block.rows] = block.after @ root
        found.smoothed[block.rows] = both @ root / both.sum(axis=1)
        if block.jumped is not None:
            with_jump += 1e-300
            without = np.vecdot(block.before, calm)
            found.jumped[block.rows] = with_jump / (with_jump + without)
        return later


@dataclass(frozen=True)
class Prediction:
    """The law of the end of each of ``rows``, given the rows before.

    ``law`` is the variance's at the start of each, if the model has one.
    """

    posterior: Posterior
    rows: IntArray
    law: FloatArray | None

    @cached_property
    def _step(self) -> Step:
        return self.posterior.filter.step(self.posterior.point, self.rows)

    @cached_property
    def mean(self) -> FloatArray:
        density, jumps = self.posterior.filter, self.posterior.jumps
        steps = steps_at(density.steps, self.rows)
        return conditional_mean(density.model.diffusion, self._step, steps, jumps)

    @cached_property
    def _level(self) -> Floats:
        """The mean of ``V`` over each step."""
        if self.law is None or self.posterior.chain is None:
            return np.ones(len(self.rows))
        averages = np.array([move.average for move in self.posterior.chain[1]])
        return np.vecdot(self.law, averages[self.posterior.filter.kinds[self.rows]])

    @cached_property
    def sd(self) -> FloatArray:
        """The deviation of the move, less its jumps."""
        return self._step.sd * self._step.sigma * np.sqrt(self._level)

    def normal_scores(self, end: FloatArray, which: Floats = slice(None)) -> FloatArray:
        """The normal quantile of the distribution function, for some of the rows."""
        posterior = self.posterior
        outcome = posterior.filter.outcome(posterior.point, self.rows[which], end)
        if self.law is None:
            cdf = outcome.cdf(posterior.jumps, posterior.filter.most)
        else:
            cdf = self._mixed(outcome, which, _normal_cdfs, Outcome.jump_cdf)
        return ndtri(cdf.clip(_SMALLEST, 1 - _SMALLEST))

    def log_density(self, end: FloatArray) -> FloatArray:
        posterior = self.posterior
        outcome = posterior.filter.outcome(posterior.point, self.rows, end)
        if self.law is None:
            return outcome.log_density(posterior.jumps, 1.0, posterior.filter.most)
        total = self._mixed(outcome, slice(None), _normal_pdfs, Outcome.jump_density)
        return np.log(total + 1e-300) + outcome.log_slope

    def _mixed(
        self,
        outcome: Outcome,
        which: Floats,
        without_jump: Callable[[FloatArray, FloatArray, FloatArray], FloatArray],
        with_jump: Callable[[Outcome, Jumps, Floats, int], FloatArray],
    ) -> FloatArray:
        """A density or a distribution function, averaged over the variance's law.

        ``without_jump`` takes the scores, variances and weights of a move's normals.
        """
        assert self.law is not None and self.posterior.chain is not None
        jumps, most = self.posterior.jumps, self.posterior.filter.most
        law, kinds = self.law[which], self.posterior.filter.kinds[self.rows[which]]
        shock = outcome.shock + outcome.ito * self._level[which]
        total = np.empty(len(law))
        for kind in np.unique(kinds):
            move, alike = self.posterior.chain[1][kind], np.flatnonzero(kinds == kind)
            start, weight, mean, variance = move.normals
            weight = weight / np.bincount(start, weight)[start]
            for some in (alike[slab] for slab in blocks(len(alike), _SLAB)):
                z = (np.c_[shock[some]] - mean) * variance**-0.5
                weights, part = law[some].take(start, axis=1) * weight, outcome.at(some)
                by_normal = without_jump(z, variance, weights)
                total[some] = part.calm(jumps) * np.vecdot(weights, by_normal)
                if jumps:
                    by_node = with_jump(part, jumps, np.c_[move.average], most)
                    total[some] += np.vecdot(law[some], by_node.T)
        return total

    def quantiles(self, probabilities: Floats) -> FloatArray:
        """A row for each probability."""
        stretch = Stretch.central(*self.posterior.filter.model.diffusion.support)
        centre, count = stretch.value(self._step.mean), len(self.rows)
        unit = self.sd * stretch.slope(self._step.mean)
        unit = np.minimum(unit, 1) if stretch.has_end else unit
        scores = np.repeat(ndtri(probabilities), count)

        def state(size: FloatArray, which: IntArray) -> FloatArray:
            level = centre[which] + unit[which] * size
            # Beside an end, a normal move may have its quantile outside.
            return stretch.inverse(level.clip(-300, 300) if stretch.has_end else level)

        def miss(size: FloatArray, k: IntArray) -> FloatArray:
            return self.normal_scores(state(size, k % count), k % count) - scores[k]

        sizes = increasing_roots(miss, scores, 1e-7).reshape(-1, count)
        return state(sizes, np.arange(count))


def _normal_cdfs(z: FloatArray, _: FloatArray, weights: FloatArray) -> FloatArray:
    # Most normals have next to no weight, and only their side matters.
    below, used = (z > 0).astype(float), weights > 1e-11
    below[used] = ndtr(z[used])
    return below


def _normal_pdfs(z: FloatArray, variance: FloatArray, _: FloatArray) -> FloatArray:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi * variance)
