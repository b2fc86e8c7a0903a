"""Transition densities and normal scores, exact where the model's law is known.

Of any other model, most steps take the `Expansion`. Where its error is too large,
`EigenSum` and then `SmallNoise` are tried, and a step keeps the one of least error.
Where all three fail, Brownian motion's density in Lamperti's scale is a ceiling.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.laws.chain import EigenSum
from eigenmef.laws.exact import exact_law, normal_log_density
from eigenmef.laws.expansion import Expansion
from eigenmef.laws.generator import Generator, Sites, lay_generator
from eigenmef.laws.process import Process, steps_at
from eigenmef.laws.small_noise import SmallNoise

_NUMERICAL = "approximate (numerical)"
#: The error that is let pass in one step's log density or score.
_TOLERANCE = 1e-3
#: In deviations: the longest move whose density a sum of eigenfunctions can tell from
#: rounding, and the range of steps that share a chain.
_LONGEST_MOVE, _TILE = 7, 16
_BLOCK = 2**13


class TransitionDensity:
    """The log density of given transitions, as a function of the point.

    Every numerical choice is made once, at ``point``. See `eigenmef.laws`.
    """

    def __init__(
        self,
        model: Process,
        point: FloatArray,
        start: FloatArray,
        end: FloatArray,
        steps: Floats,
    ) -> None:
        self._model, self._transitions = model, (start, end, steps)
        # A law that is exact only at this point, as at tail = 0, would not be smooth.
        nearby = np.where(point == 0, 1e-6, point * (1 + 1e-6))
        self.is_exact = has_exact_law(model, point) and has_exact_law(model, nearby)
        self.name = density_name(model, point) if self.is_exact else _NUMERICAL
        self._law = None
        if not self.is_exact:
            with np.errstate(all="ignore"):
                self._law = NumericalLaw(model, point, start, end, steps)
                self._law.improve()

    def __call__(self, point: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            if self._law:
                values = self._law(point)
            elif point[-1] > 0 and (law := exact_law(self._model, point)):
                values = _by_blocks(law.log_density, *self._transitions)
            else:
                values = np.full(len(self._transitions[0]), np.nan)
        values[~np.isfinite(values)] = -np.inf
        return values

    @property
    def strain(self) -> int:
        """`SmallNoise.work` so far, if that leaves some transition far off."""
        return self._law.strain if self._law else 0


def log_density(
    model: Process, point: FloatArray, start: FloatArray, end: FloatArray, steps: Floats
) -> FloatArray:
    """The log density of each ``end`` given its ``start``, in the unit of ``x``."""
    with np.errstate(all="ignore"):
        if exact := exact_law(model, point):
            return _by_blocks(exact.log_density, start, end, steps)
        law = NumericalLaw(model, point, start, end, steps, keep=False)
        law.improve()
        return law.values


def normal_scores(
    model: Process, point: FloatArray, start: FloatArray, end: FloatArray, steps: Floats
) -> FloatArray:
    """Residuals that are independent and standard normal under the model."""
    with np.errstate(all="ignore"):
        if exact := exact_law(model, point):
            return _by_blocks(exact.normal_score, start, end, steps)
        return NumericalLaw(model, point, start, end, steps, keep=False).normal_scores()


def has_exact_law(model: Process, point: FloatArray) -> bool:
    """Whether the transition law has a closed form."""
    return exact_law(model, point) is not None


def density_name(model: Process, point: FloatArray) -> str:
    """Which density `log_density` uses, in words for a summary."""
    law = exact_law(model, point)
    return f"exact ({law.name})" if law else _NUMERICAL


def _by_blocks(
    formula: Callable[[FloatArray, FloatArray, Floats], FloatArray],
    start: FloatArray,
    end: FloatArray,
    steps: Floats,
) -> FloatArray:
    result = np.empty(len(start))
    for rows in blocks(len(start)):
        result[rows] = formula(start[rows], end[rows], steps_at(steps, rows))
    return result


class NumericalLaw:
    """The given transitions, with every choice made at ``point``. Silence numpy.

    ``values`` are their log densities at ``point``.
    """

    def __init__(
        self,
        model: Process,
        point: FloatArray,
        start: FloatArray,
        end: FloatArray,
        steps: Floats,
        *,
        keep: bool = True,
    ) -> None:
        self._start, self._end, self._steps = start, end, steps
        typical = np.median(start[:: len(start) // 100 + 1])
        states = np.array([typical, start.min(), start.max(), end.min(), end.max()])
        self._generator = generator = lay_generator(model, point, states, np.max(steps))
        self._obstacles = generator.obstacles(np.max(steps))
        self._parts: list[tuple[Floats, Floats, Callable[[Generator], FloatArray]]] = []
        self._unserved = np.empty(0, np.intp)
        self._strained: list[SmallNoise] = []
        self.values, self._errors = np.empty((2, len(start)))
        for rows in blocks(len(start), _BLOCK):
            positions, time = self._positions(rows), steps_at(steps, rows)
            expansion = Expansion(generator, positions, time)
            self.values[rows] = expansion.values
            self._errors[rows] = (
                expansion.errors
                + self._mesh_errors(positions)
                + self._chance_of_obstacle(rows)
            )
            if keep:
                self._parts.append((rows, slice(None), expansion))
        self._errors[~np.isfinite(self.values + self._errors)] = np.inf

    def improve(self) -> None:
        """Try the other two methods on the steps for which the expansion is poor."""
        errors = self._errors
        for rows, chain in self._chains(np.flatnonzero(errors > _TOLERANCE)):
            self._offer(rows, chain, chain.errors)
        for rows, law in self._flows(np.flatnonzero(errors > _TOLERANCE), errors):
            # Cumulants say little of a tail, where a density's error is the larger.
            self._offer(rows, law, 10 * law.errors + self._chance_of_obstacle(rows))
            if errors[rows].max() > 1:
                self._strained.append(law)
        self._unserved = np.flatnonzero(np.isinf(errors))
        self._cap(self.values, self._generator)

    @property
    def strain(self) -> int:
        return sum(law.work for law in self._strained)

    def _cap(self, values: FloatArray, generator: Generator) -> None:
        """Where the expansion fails it is no density, and a search would climb it."""
        if len(rows := self._unserved):
            sites = Sites(generator.mesh, self._positions(rows))
            (start, end), log_noise = sites.read(generator.level, generator.log_noise)
            sd = np.sqrt(steps_at(self._steps, rows))
            ceiling = normal_log_density((end - start) / sd, sd) - log_noise[1]
            values[rows] = np.minimum(values[rows], ceiling)

    def __call__(self, point: FloatArray) -> FloatArray:
        """The log densities at another point; NaN where there is none."""
        generator = Generator(self._generator.model, point, self._generator.mesh)
        values = np.full(len(self.values), np.nan)
        if generator.is_defined:
            for rows, chosen, method in self._parts:
                values[rows] = method(generator)[chosen]
            self._cap(values, generator)
        return values

    def normal_scores(self) -> FloatArray:
        """At ``point``. The expansion gives none, but tells where the drift bends."""
        generator, count = self._generator, len(self.values)
        scores, errors = np.empty(count), np.full(count, np.inf)
        for block in blocks(count):
            start, end = generator.rough_level(self._positions(block))
            scores[block] = (end - start) / np.sqrt(steps_at(self._steps, block))

        def offer(rows: IntArray, values: FloatArray, offered: FloatArray) -> None:
            better = offered < errors[rows]
            scores[rows[better]], errors[rows[better]] = values[better], offered[better]

        def offer_chains(rows: IntArray) -> None:
            for some, chain in self._chains(rows):
                offer(some, *chain.normal_scores(generator))

        bends = self._errors > _TOLERANCE
        offer_chains(np.flatnonzero(bends))
        for rows, law in self._flows(np.flatnonzero(errors > _TOLERANCE), errors):
            offer(rows, law.scores, law.errors + self._chance_of_obstacle(rows))
        offer_chains(np.flatnonzero(~bends & (errors > _TOLERANCE)))
        # In a far tail the density tells the score better than the cumulants do.
        rows = np.flatnonzero((errors > 1) & np.isfinite(self._errors))
        sites = Sites(generator.mesh, self._positions(rows)[1])
        square = -2 * (self.values[rows] + sites.read(generator.log_noise)[0])
        square -= np.log(2 * np.pi * steps_at(self._steps, rows))
        far = np.copysign(np.sqrt(square), scores[rows])
        offer(rows, far, np.where(square > 25, 1, np.inf))
        return scores

    def _offer(
        self, rows: IntArray, method: EigenSum | SmallNoise, errors: FloatArray
    ) -> None:
        better = (errors < self._errors[rows]) & np.isfinite(method.values)
        if len(rows := rows[better]):
            self.values[rows] = method.values[better]
            self._errors[rows] = errors[better]
            self._parts.append((rows, better, method))

    def _chains(self, rows: IntArray) -> Iterator[tuple[IntArray, EigenSum]]:
        """A chain for each group of ``rows`` that are alike in level and in length."""
        generator, positions = self._generator, self._positions(rows)
        start, end = generator.rough_level(positions)
        steps = np.broadcast_to(steps_at(self._steps, rows), rows.shape)
        within = np.abs(end - start) < _LONGEST_MOVE * np.sqrt(steps)
        within &= self._mesh_errors(positions) < _TOLERANCE
        if not within.any():
            return
        rows, steps, start = rows[within], steps[within], start[within]
        band = np.floor(np.log2(steps.max() / steps) / 2)
        tile = (start - start.min()) // (_TILE * np.sqrt(steps.max()) / 2**band)
        order = np.lexsort([tile, band])
        changes = (np.diff(band[order]) != 0) | (np.diff(tile[order]) != 0)
        for group in np.split(rows[order], np.flatnonzero(changes) + 1):
            time = steps_at(self._steps, group)
            yield group, EigenSum(generator, self._positions(group), time)

    def _flows(
        self, rows: IntArray, to_beat: FloatArray
    ) -> Iterator[tuple[IntArray, SmallNoise]]:
        rows = rows[self._chance_of_obstacle(rows) < to_beat[rows]]
        for block in blocks(len(rows), _BLOCK):
            some = rows[block]
            states = np.array([self._start[some], self._end[some]])
            time = steps_at(self._steps, some)
            yield some, SmallNoise(self._generator, states, time, to_beat[some])

    def _positions(self, rows: IntArray | slice) -> FloatArray:
        states = np.array([self._start[rows], self._end[rows]])
        return self._generator.mesh.stretch.value(states)

    def _mesh_errors(self, positions: FloatArray) -> FloatArray:
        generator = self._generator
        return 100 * generator.errors[generator.mesh.panel(positions)].sum(axis=0)

    def _chance_of_obstacle(self, rows: IntArray | slice) -> Floats:
        """That a step's Brownian bridge meets one, which no expansion can see."""
        if not len(self._obstacles):
            return 0.0
        start, end = self._generator.rough_level(self._positions(rows))
        steps = steps_at(self._steps, rows)
        return sum(
            np.exp(-2 * np.maximum((start - level) * (end - level), 0) / steps)
            for level in self._obstacles
        )
