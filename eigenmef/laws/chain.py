"""The law of a long step, or of one near an end, as a sum over eigenfunctions.

Finite volumes turn the generator into a birth-death chain with the same speed measure,
whose spectrum is a symmetric tridiagonal problem. The chain's error is a series in the
squared spacing, and Richardson's extrapolation from two chains removes the first term.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, solve_banded
from scipy.linalg.lapack import zgttrf, zgttrs
from scipy.sparse import csr_array
from scipy.special import exprel, ndtri

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.laws.generator import BARRIER, REACH, Generator, Sites
from eigenmef.laws.process import coefficients

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
_STENCIL = np.arange(6)
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL - 2.5))
_FEWEST_CELLS, _MOST_CELLS, _BESIDE_WALL = 40, 512, 32
#: The mean size of Richardson's correction from which the cells are halved.
_TOLERANCE = 2e-3
#: The sum over eigenfunctions is of terms up to one, and is this far off.
_ROUNDING = 1e-14


class Chain(NamedTuple):
    """The log mass of each cell, and the log flow between neighbours."""

    mass: FloatArray
    flow: FloatArray

    @property
    def rates(self) -> tuple[FloatArray, FloatArray]:
        """Of the moves up and down each link."""
        return np.exp(self.flow - self.mass[:-1]), np.exp(self.flow - self.mass[1:])

    def modes(self) -> tuple[FloatArray, FloatArray]:
        """The eigenvalues, and a column of the symmetric form's vector for each."""
        up, down = self.rates
        leaving = np.append(up, 0) + np.append(0, down)
        if not np.isfinite(leaving).all():
            return np.full(len(leaving), np.nan), np.eye(len(leaving))
        return eigh_tridiagonal(leaving, -np.sqrt(up * down), check_finite=False)

    def eigenvalues(self, count: int) -> FloatArray:
        """The first after zero."""
        # Bisection on the generator's square root keeps every relative digit.
        links = np.sqrt(np.column_stack(self.rates).ravel())
        zero = len(self.flow)
        roots = eigvalsh_tridiagonal(
            np.zeros(len(links) + 1), links, "i", (zero + 1, zero + count), tol=1e-300
        )
        return roots**2

    def eigenvectors(self, count: int) -> FloatArray:
        """By inverse iteration on the values and their differences, interleaved.

        The symmetric form would lose the tails, and the plain one the fast ends.
        """
        up, down = self.rates
        bands = np.zeros((3, 2 * len(up) + 1))
        bands[0, 1::2], bands[2, 1::2] = up, -down
        bands[0, 2::2], bands[1, 1::2], bands[2, :-1:2] = 1, -1, -1
        weights = np.exp(self.mass) / np.exp(self.mass).sum()
        vectors, source = [], np.zeros(bands.shape[1])
        for value in self.eigenvalues(count):
            bands[1, ::2] = value * (1 + 1e-7)
            vector = np.exp(np.linspace(0, 3, len(weights)))
            for _ in range(4):
                source[::2] = value * vector
                vector = solve_banded((1, 1), bands, source)[::2]
                vector -= weights @ vector
                vector /= np.sqrt(weights @ vector**2) * np.sign(vector[-1])
            vectors.append(vector)
        return np.array(vectors)


class SpeedMeasure:
    """The log masses below, between and above increasing positions."""

    def __init__(self, generator: Generator, cuts: FloatArray) -> None:
        mesh, outline = generator.mesh, generator.outline[0]
        breaks = np.append(cuts, outline[(cuts[0] < outline) & (outline < cuts[-1])])
        order = breaks.argsort(kind="stable")
        breaks, self._firsts = breaks[order], np.flatnonzero(order < len(cuts) - 1)
        half = np.diff(breaks) / 2
        self._sites = Sites(mesh, breaks[:-1] + half * (1 + _NODES[:, None]))
        self._log_weights = np.log(half * _WEIGHTS[:, None])
        self._inward = min(mesh.edges[-1] - mesh.edges[0], 8) / 8
        self._tails = [
            (end, Sites(mesh, mesh.edges[end] + np.array([0, way * self._inward])))
            for end, way in [(0, 1.0), (-1, -1.0)]
            if mesh.walls[end] and mesh.stretch.has_end and cuts[end] == mesh.edges[end]
        ]

    def __call__(self, generator: Generator, sticky: bool = True) -> FloatArray:
        """With ``sticky``, each tail includes the time that a path waits at its end.

        A noise that dies out more slowly than a square root leaves only the drift to
        take a path off the end.
        """
        terms = self._sites.read(generator.log_speed)[0] + self._log_weights
        masses = np.logaddexp.reduceat(np.logaddexp.reduce(terms), self._firsts)
        masses = np.concatenate([[-np.inf], masses, [-np.inf]])
        for end, sites in self._tails:
            # Past the mesh the density is a power of the distance to the end. Where
            # that has no integral the end absorbs, as a huge mass makes it do.
            outer, inner = sites.read(generator.log_speed)[0]
            masses[end] = outer - math.log(max((inner - outer) / self._inward, 1e-12))
        for end, sites in self._tails if sticky else ():
            potential, log_noise = sites.read(generator.potential, generator.log_noise)
            state = np.array(generator.model.support)[[end]]
            drift = coefficients(generator.model, generator.point, state)[0][0]
            inward = np.maximum(-drift if end else drift, 0)
            power = (log_noise[1] - log_noise[0]) / self._inward
            if 0.05 < power < 0.5 and np.isfinite(state[0]):
                atom = 2 * potential[0] + log_noise[0] - np.log(2 * inward + 1e-150)
                masses[end] = max(masses[end], atom)
        return masses

    def of_cells(self, generator: Generator, sticky: bool = True) -> FloatArray:
        """Those between the positions, with each tail in the cell beside it."""
        masses = self(generator, sticky)
        masses[[1, -2]] = np.logaddexp(masses[[1, -2]], masses[[0, -1]])
        return masses[1:-1]


class Cells:
    """Two chains between two levels, of ``count`` even cells and of twice as many."""

    def __init__(
        self, generator: Generator, low: float, high: float, count: int
    ) -> None:
        self.low, self.high, self.count = low, high, count
        mesh, levels = generator.mesh, np.linspace(low, high, 4 * count + 1)
        positions = generator.position(levels)
        for end, level in (0, low), (-1, high):
            if level == generator.outline[1][end]:
                positions[end] = mesh.edges[end]
        positions.sort()
        self.faces, self.centres = positions[::2], positions[1::2]
        self.walls = (positions[[0, -1]] == mesh.edges[[0, -1]]) & mesh.walls
        self._sites = Sites(mesh, positions)
        self._measure = SpeedMeasure(generator, self.faces)

    def chains(self, generator: Generator) -> tuple[Chain, Chain]:
        level, potential = self._sites.read(generator.level, generator.potential)
        masses = self._measure.of_cells(generator)

        def chain(mass: FloatArray, width: int) -> Chain:
            gaps = np.diff(level[width // 2 :: width])
            return Chain(mass, 2 * potential[width:-1:width] - np.log(2 * gaps))

        return chain(np.logaddexp(masses[::2], masses[1::2]), 4), chain(masses, 2)

    def fitted_rates(self, generator: Generator) -> FloatArray:
        """The finer chain's `Chain.rates`, true to a drift that is steep for a cell.

        They are exponentially fitted, except where a wall makes the drift singular.
        """
        level, potential = self._sites.read(generator.level, generator.potential)
        rises = 2 * np.diff(potential[1::2])
        rates = 1 / exprel([-rises, rises]) / (2 * np.diff(level[1::2]) ** 2)
        exact = np.array(self.chains(generator)[1].rates)
        for end, links in (0, slice(_BESIDE_WALL)), (-1, slice(-_BESIDE_WALL, None)):
            if self.walls[end]:
                rates[:, links] = exact[:, links]
        return rates


def forward(
    rates: FloatArray, chances: FloatArray, time: float, count: int
) -> FloatArray:
    """The cells' ``chances`` at the start, and after ``count`` parts of ``time``.

    A part is Pade's (1, 2) approximation to the exponential, as one partial fraction.
    Unlike a sum over eigenfunctions, it keeps its digits however strong the drift.
    """
    up, down = rates * (time / count) + 0j
    pole, residue = 2 + 1j * math.sqrt(2), 1 - 5j / math.sqrt(2)
    factors = zgttrf(up, -np.append(up, 0) - np.append(0, down) - pole, down)[:-1]
    rows = [chances]
    for _ in range(count):
        rows.append(2 * zgttrs(*factors, residue * rows[-1])[0].real)
    return np.array(rows)


class EigenSum:
    """For steps between two rows of ``positions``, with the cells fixed.

    ``values`` are the log densities at the point of ``generator``.
    """

    def __init__(
        self, generator: Generator, positions: FloatArray, steps: Floats
    ) -> None:
        self._positions, self._steps = positions, steps
        self._ends = Sites(generator.mesh, positions[1])
        levels = Sites(generator.mesh, positions).read(generator.level)[0]
        low, high = extent(generator, levels, REACH * math.sqrt(np.max(steps)))
        self._shares = (levels - low) / (high - low)
        count = math.ceil(4 * (high - low) / math.sqrt(np.min(steps)))
        count = min(max(count, _FEWEST_CELLS), _MOST_CELLS)
        while True:
            self._cells, self._modes = Cells(generator, low, high, count), 0
            self.values, correction, rounding = self._extrapolate(generator)
            clean = np.abs(correction[rounding < 1e-6])
            if 2 * count > _MOST_CELLS or clean.sum() < _TOLERANCE * (len(clean) + 100):
                break
            count *= 2
        self._rounding = rounding
        self.errors = self._error(correction)

    def __call__(self, generator: Generator) -> FloatArray:
        return self._extrapolate(generator)[0]

    def normal_scores(self, generator: Generator) -> tuple[FloatArray, FloatArray]:
        """The scores, and about how far off they are."""
        faces, ends = self._cells.faces, self._positions[1]
        cuts = np.union1d(faces, ends.clip(faces[0], faces[-1]))
        masses = SpeedMeasure(generator, cuts)(generator)
        ranks = cuts[:-1].searchsorted(ends)
        below = np.logaddexp.accumulate(masses)[ranks]
        above = np.logaddexp.accumulate(masses[::-1])[::-1][ranks + 1]
        tails = np.empty((2, 2, len(ends)))
        for scores, chain in zip(tails, self._cells.chains(generator), strict=True):
            rates, functions, top = self._eigenfunctions(chain)
            weights = np.exp(np.maximum(chain.mass - top, -600))[:, None]
            # A tail is its mass times a running mean, which is smooth at its own end.
            for side, (way, mass) in enumerate([(1, below), (-1, above)]):
                sums = (weights * functions)[::way].cumsum(axis=0)
                means = (sums / weights[::way].cumsum(axis=0))[::way]
                mean = self._sum(rates, functions, means, way / 2)
                scores[side] = way * ndtri(mean * np.exp(mass - top))
        # The smaller tail has the digits, but beside an end only its own is smooth.
        share, near = self._shares[1], len(_STENCIL) / self._cells.count
        lower = (share < near) | ((tails[1, 0] < 0) & (share < 1 - near))
        coarse, fine = np.where(lower, tails[:, 0], tails[:, 1])
        correction = (fine - coarse) / 3
        return fine + correction, self._error(correction)

    def _error(self, correction: FloatArray) -> FloatArray:
        # Rounding counts a hundredfold, as it would make a likelihood rough.
        return np.abs(correction) / 20 + correction**2 + 100 * self._rounding

    def _extrapolate(self, generator: Generator) -> tuple[FloatArray, ...]:
        """The log densities, Richardson's part in them, and their rounding error."""
        logs = []
        for chain in self._cells.chains(generator):
            rates, functions, top = self._eigenfunctions(chain)
            logs.append(np.log(self._sum(rates, functions, functions)) - top)
        cells = (self._shares * len(chain.mass)).astype(np.intp)
        masses = chain.mass.take(cells, mode="clip").mean(axis=0)
        rounding = _ROUNDING * np.exp(-logs[1] - masses)
        correction = (logs[1] - logs[0]) / 3
        potential, log_noise = self._ends.read(generator.potential, generator.log_noise)
        values = logs[1] + correction + 2 * potential - log_noise
        return np.where(rounding < 1, values, np.nan), correction, rounding

    def _eigenfunctions(self, chain: Chain) -> tuple[FloatArray, FloatArray, float]:
        """Those that outlast the shortest step, for masses over ``exp(top)``."""
        rates, vectors = chain.modes()
        if not self._modes:
            self._modes = 2 + int(np.sum(rates * np.min(self._steps) < 45))
        top = chain.mass.max()
        scale = np.exp(np.minimum(top - chain.mass, 600) / 2)
        return rates[: self._modes], vectors[:, : self._modes] * scale[:, None], top

    def _sum(
        self,
        rates: FloatArray,
        at_start: FloatArray,
        at_end: FloatArray,
        shift: float = 0,
    ) -> FloatArray:
        """Over the modes; ``at_end`` is known ``shift`` cells above the centres."""
        count, total = len(at_start), np.empty(self._shares.shape[1])
        for rows in blocks(len(total), 1024):
            start, end = self._shares[:, rows] * count - 0.5
            time = self._steps[rows, None] if np.ndim(self._steps) else self._steps
            terms = _interpolate(at_start, start)
            terms *= np.exp(-rates * time)
            total[rows] = np.vecdot(terms, _interpolate(at_end, end - shift))
        return total


def extent(
    generator: Generator, levels: FloatArray, reach: float
) -> tuple[float, float]:
    """The levels between which a bridge stays, by its reach or by a barrier."""
    positions, outline = generator.outline
    potential = Sites(generator.mesh, positions).read(generator.potential)[0]
    ends = []
    for way, edge in (-1, levels.min()), (1, levels.max()):
        outward = way * (outline - edge)
        height = np.abs(potential - np.interp(edge, outline, potential))
        stop = outward[(outward > 0) & (height > BARRIER)].min(initial=reach)
        ends.append(float(np.clip(edge + way * stop, outline[0], outline[-1])))
    return ends[0], ends[1]


def _interpolate(table: FloatArray, rows: FloatArray) -> FloatArray:
    """Fractional ``rows`` of ``table``, by Lagrange's formula on the six nearest."""
    first = (rows - 2).astype(np.intp).clip(0, len(table) - 6)
    weights = np.vander(rows - first - 2.5, 6) @ _LAGRANGE
    columns, starts = first[:, None] + _STENCIL, 6 * np.arange(len(rows) + 1)
    shape = len(rows), len(table)
    return csr_array((weights.ravel(), columns.ravel(), starts), shape) @ table
