"""The generator of any diffusion, as piecewise polynomials in Lamperti's scale.

``Y = integral of dx / (eps sigma)`` has unit noise and a drift ``m``, so that
``L = d2/dy2 / 2 + m d/dy``. A `Mesh` is laid once, for one point, and holds the states
at which the model is called. A `Generator` is ``L`` on that mesh at any point, and so
is smooth in the parameters. Silence numpy around both.

A *position* is a state on the line that `Stretch` maps the state space to.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from eigenmef._types import BoolArray, FloatArray
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.process import Process, check_defined, coefficients, undefined

_ORDER = 10
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# These act on a panel's values at the nodes, or on its Legendre series.
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1)).T
_DERIVATIVE = _TO_SERIES @ legendre.legval(_NODES, legendre.legder(np.eye(_ORDER)))
_INTEGRAL = legendre.legint(np.eye(_ORDER), lbnd=-1).T
_TO_POWERS = np.array(
    [
        np.pad(legendre.leg2poly([0] * k + [1]), (0, _ORDER - k))
        for k in range(_ORDER + 1)
    ]
)
_AT_NODES = np.vander(_NODES, _ORDER + 1, increasing=True).T
_AT_LOWER_EDGE = (-1.0) ** np.arange(_ORDER + 1)

_TOLERANCE, _MOST_HALVINGS, _MOST_PANELS = 1e-9, 40, 4096
#: A Brownian bridge strays this many deviations with a chance of 2e-11.
REACH = 3.5
#: A path does not climb a potential this high, nor come back up it.
BARRIER = 20


@dataclass(frozen=True)
class Mesh:
    """Panels between ``edges``, of which the two in ``core`` enclose the data."""

    stretch: Stretch
    edges: FloatArray
    core: tuple[float, float]
    #: Whether each side stops at an end of the state space that a path can reach.
    walls: tuple[bool, bool] = (False, False)

    @cached_property
    def half_widths(self) -> FloatArray:
        return np.diff(self.edges)[:, None] / 2

    @cached_property
    def nodes(self) -> FloatArray:
        """The positions of each panel's Gauss nodes."""
        return self.edges[:-1, None] + self.half_widths * (1 + _NODES)

    @cached_property
    def states(self) -> FloatArray:
        return self.stretch.inverse(self.nodes)

    @cached_property
    def jacobian(self) -> FloatArray:
        return self.half_widths / self.stretch.slope(self.states)

    @cached_property
    def in_core(self) -> BoolArray:
        return (self.core[0] <= self.edges[:-1]) & (self.edges[1:] <= self.core[1])

    @cached_property
    def origin(self) -> int:
        """The edge from which integrals run, so that they keep digits in the bulk."""
        return int(np.abs(self.edges).argmin())

    def panel(self, positions: FloatArray) -> np.ndarray:
        return self.edges[1:-1].searchsorted(positions)

    def accumulate(self, rises: FloatArray) -> FloatArray:
        """Sums of ``rises`` over the panels, from the origin to each edge."""
        sums, origin = np.zeros(len(self.edges)), self.origin
        sums[origin + 1 :] = rises[origin:].cumsum()
        sums[:origin] = -rises[:origin][::-1].cumsum()[::-1]
        return sums


class Sites:
    """Fixed positions on a mesh, sorted by panel so that reading them is quick."""

    def __init__(self, mesh: Mesh, positions: FloatArray) -> None:
        self._shape, flat = positions.shape, positions.ravel()
        panels = mesh.panel(flat).astype(np.int16)
        order = panels.argsort(kind="stable")
        self._ranks = np.empty_like(order)
        self._ranks[order] = np.arange(len(order))
        counts = np.bincount(panels, minlength=len(mesh.half_widths))
        offsets = flat[order] - mesh.edges[:-1].repeat(counts)
        self._local = (offsets / mesh.half_widths.repeat(counts) - 1).clip(-1, 1)
        stops = counts.cumsum().tolist()
        self._runs = [
            (panel, slice(stops[panel] - count, stops[panel]))
            for panel, count in enumerate(counts.tolist())
            if count
        ]

    def read(self, *fields: FloatArray) -> FloatArray:
        """The values of each of a generator's ``fields``."""
        powers = np.empty((_ORDER + 1, len(self._local)))
        powers[0] = 1
        for k in range(_ORDER):
            np.multiply(powers[k], self._local, out=powers[k + 1])
        pieces = np.array(fields).swapaxes(0, 1)
        values = np.empty((len(fields), len(self._local)))
        for panel, run in self._runs:
            np.matmul(pieces[panel], powers[:, run], out=values[:, run])
        return values.take(self._ranks, axis=1).reshape(len(fields), *self._shape)


class Generator:
    """``L`` at ``point``. A *field* holds each panel's coefficients, for `Sites`."""

    def __init__(self, model: Process, point: FloatArray, mesh: Mesh) -> None:
        self.model, self.point, self.mesh = model, point, mesh
        drift, sigma = coefficients(model, point, mesh.states.ravel())
        usable = np.isfinite(drift + sigma) & (sigma > 0) & (point[-1] > 0)
        self.usable = usable.reshape(-1, _ORDER).all(axis=1)
        self.is_defined = bool(self.usable[mesh.in_core].all())
        if self.is_defined and usable.any() and not usable.all():
            # A fitted volatility may be undefined a little beyond the data.
            (known,) = usable.nonzero()
            nearest = known[known[:-1].searchsorted(np.arange(len(usable)))]
            drift, sigma = drift[nearest], sigma[nearest]
        self._noise = point[-1] * sigma.reshape(-1, _ORDER)
        self._signal = drift.reshape(-1, _ORDER) / self._noise
        self._dy = mesh.jacobian / self._noise

    @cached_property
    def level(self) -> FloatArray:
        """The field of ``y``."""
        return self._integral(self._dy)

    @cached_property
    def level_slopes(self) -> FloatArray:
        """The derivative of ``y`` in the position, at the nodes."""
        return self._dy / self.mesh.half_widths

    @cached_property
    def log_slope(self) -> FloatArray:
        """The field of the log of `level_slopes`."""
        return _field(np.log(self.level_slopes))

    @cached_property
    def log_noise(self) -> FloatArray:
        """The field of ``log(eps sigma)``."""
        return _field(np.log(self._noise))

    @cached_property
    def potential(self) -> FloatArray:
        """The field of the integral of ``m``; ``exp(2 potential)`` is the speed."""
        return self._integral(self._signal * self._dy) - self.log_noise / 2

    @cached_property
    def log_speed(self) -> FloatArray:
        """The field of the log of the speed measure's density in the position."""
        return 2 * self.potential + self.log_slope

    @cached_property
    def killing(self) -> FloatArray:
        """The field of ``(m**2 + m') / 2``, which Girsanov's theorem trades for m."""
        return _field((self._drift**2 + self._derivative(self._drift)) / 2)

    @cached_property
    def flow_terms(self) -> list[FloatArray]:
        """The fields of Ito's term in the drift of ``X``, and three slopes of m."""
        slopes = [self._derivative(self._drift)]
        for _ in range(2):
            slopes.append(self._derivative(slopes[-1]))
        return [_field(v) for v in (self._noise * self._noise_slope / 2, *slopes)]

    @cached_property
    def errors(self) -> FloatArray:
        """About how far off each panel's potential is."""
        rounding = 1e-15 * np.abs(self.potential).sum(axis=1)
        return rounding + _remainder(self._signal * self._dy)

    @cached_property
    def outline(self) -> tuple[FloatArray, FloatArray]:
        """The positions of the mesh's nodes and ends, and ``y`` at them."""
        mesh = self.mesh
        first, last = mesh.accumulate(self._dy @ _WEIGHTS)[[0, -1], None]
        positions = mesh.edges[:1], mesh.nodes.ravel(), mesh.edges[-1:]
        levels = first, (self.level @ _AT_NODES).ravel(), last
        return np.concatenate(positions), np.maximum.accumulate(np.concatenate(levels))

    def rough_log_speed(self) -> FloatArray:
        """`log_speed` at each panel's lower edge, even if the mesh is too coarse."""
        heights = self.mesh.accumulate((self._signal * self._dy) @ _WEIGHTS)[:-1]
        return 2 * heights + np.log(self.level_slopes / self._noise)[:, 0]

    def rough_level(self, positions: FloatArray) -> FloatArray:
        """``y`` by straight lines, which `rough_position` undoes exactly."""
        return np.interp(positions, *self.outline)

    def rough_position(self, levels: FloatArray) -> FloatArray:
        return np.interp(levels, self.outline[1], self.outline[0])

    def position(self, levels: FloatArray) -> FloatArray:
        """The inverse of `level` within the mesh, by Newton's method."""
        positions = self.rough_position(levels)
        for _ in range(2):
            reached, log_slope = Sites(self.mesh, positions).read(
                self.level, self.log_slope
            )
            positions += (levels - reached) * np.exp(-log_slope)
        return positions.clip(*self.mesh.edges[[0, -1]])

    def obstacles(self, horizon: float) -> FloatArray:
        """The levels of the walls, and of kinks and jumps in the model's functions."""
        deviation, slope = math.sqrt(horizon), self._derivative(self._drift)
        fields = np.array(
            [self.log_noise, _field(self._drift * deviation), _field(slope * horizon)]
        )
        # They show where the polynomials of neighbouring panels do not meet.
        left, right = fields[:, :-1].sum(axis=2), fields[:, 1:] @ _AT_LOWER_EDGE
        broken = (np.abs(left - right) > 1e-3 + 1e-5 * np.abs(left)).any(axis=0)
        tenths = np.round(10 * self.level[:-1][broken].sum(axis=1) / deviation)
        walls = self.outline[1][[0, -1]][list(self.mesh.walls)]
        return np.append(walls, np.unique(tenths) * deviation / 10)

    def unresolved(self) -> BoolArray:
        """The panels on which the polynomials do not yet follow the model."""
        stretch = self.mesh.stretch
        offset = 0 if stretch.has_end else abs(stretch.origin)
        sizes = np.abs(self.mesh.states) + offset
        rounding = 1e-14 * (sizes / self.mesh.jacobian).max(axis=1)
        tolerance, rise = _TOLERANCE + rounding, self._signal * self._dy
        resolved = _remainder(self._dy) <= tolerance * self._dy.max(axis=1)
        resolved &= _remainder(rise) <= tolerance * (1 + np.abs(rise).max(axis=1))
        # Under a tiny noise, a wide panel would drown the bulk's potential in rounding.
        middle = self.mesh.panel(np.zeros(1))
        resolved[middle] &= np.abs(rise[middle]).max() < 1e4
        return ~(resolved & self.usable) & (rounding < 1)

    def beyond(self, distance: float) -> BoolArray:
        """The edges that a path from the core cannot reach within ``distance``."""
        mesh = self.mesh
        nearest = mesh.edges.searchsorted(mesh.edges.clip(*mesh.core))
        levels = mesh.accumulate(self._dy @ _WEIGHTS)
        heights = mesh.accumulate((self._drift * self._dy) @ _WEIGHTS)
        far = np.abs(levels - levels[nearest]) > distance
        return far | ~(np.abs(heights - heights[nearest]) < BARRIER)

    @cached_property
    def _noise_slope(self) -> FloatArray:
        return self._derivative(np.log(self._noise / self._noise[:, :1]))

    @cached_property
    def _drift(self) -> FloatArray:
        return self._signal - self._noise_slope / 2

    def _derivative(self, values: FloatArray) -> FloatArray:
        return values @ _DERIVATIVE / self._dy

    def _integral(self, values: FloatArray) -> FloatArray:
        series = values @ _TO_SERIES
        field = series @ _INTEGRAL @ _TO_POWERS
        field[:, 0] += self.mesh.accumulate(2 * series[:, 0])[:-1]
        return field


def _field(values: FloatArray) -> FloatArray:
    return values @ _TO_SERIES @ _TO_POWERS[:-1]


def _remainder(values: FloatArray) -> FloatArray:
    return np.abs(values @ _TO_SERIES[:, -2:]).sum(axis=1)


def lay_generator(
    model: Process, point: FloatArray, states: FloatArray, horizon: float
) -> Generator:
    """``L`` over the range of ``states``, and as far as a step of ``horizon`` goes.

    The first of the ``states`` should be a typical one.
    """
    check_defined(model, point, states)
    return resolve(model, point, _first_mesh(model, point, states, horizon), horizon)


def resolve(model: Process, point: FloatArray, mesh: Mesh, horizon: float) -> Generator:
    """``L`` on ``mesh``, with panels halved until the model is a polynomial on each."""
    for halvings in range(_MOST_HALVINGS + 1):
        generator = Generator(model, point, mesh)
        if not generator.is_defined:
            raise undefined(model, point, mesh.states[mesh.in_core].ravel())
        beyond = generator.beyond(REACH * math.sqrt(horizon))
        first, last = _span(mesh, ~generator.usable | (beyond[:-1] | beyond[1:]))
        split = generator.unresolved()[first:last]
        edges = mesh.edges[first : last + 1]
        if not split.any() or halvings == _MOST_HALVINGS or len(edges) > _MOST_PANELS:
            break
        middles = (edges[:-1] + edges[1:])[split] / 2
        mesh = replace(mesh, edges=np.union1d(edges, middles))
    # An end that repels is still a wall if the level has all but stopped there.
    near = mesh.stretch.has_end & (generator.level_slopes < math.sqrt(horizon))
    walls = (
        bool(near[first, 0] or not beyond[first]),
        bool(near[last - 1, -1] or not beyond[last]),
    )
    first += int(not generator.usable[first])
    last -= int(not generator.usable[last - 1])
    mesh = replace(mesh, edges=mesh.edges[first : last + 1], walls=walls)
    return Generator(model, point, mesh)


def _span(mesh: Mesh, stops: BoolArray) -> tuple[int, int]:
    """The edges around the core that take in the first of ``stops`` on each side."""
    low, high = mesh.edges.searchsorted(mesh.core)
    below, above = np.flatnonzero(stops[:low]), high + np.flatnonzero(stops[high:])
    return below.max(initial=0), above.min(initial=len(stops) - 1) + 1


def _first_mesh(
    model: Process, point: FloatArray, states: FloatArray, horizon: float
) -> Mesh:
    """Even panels over the data, and beyond it panels that double in width."""
    stretch, extremes = Stretch(*model.support, states[0]), np.sort(states)[[0, -1]]
    sigma = coefficients(model, point, extremes)[1]
    slopes, core = stretch.slope(extremes), stretch.value(extremes)
    # The nodes must differ by far more than rounding, however still the data are.
    least = 1e-8 * np.abs(extremes) * slopes
    spread = np.maximum(point[-1] * sigma * slopes * math.sqrt(horizon), least)
    offsets = 2.0 ** np.arange(_MOST_HALVINGS)
    if stretch.has_end:
        spread = np.minimum(spread, 1)
    below, above = core[0] - spread[0] * offsets, core[1] + spread[1] * offsets
    inner = np.linspace(core[0], core[1], 2 if np.ptp(core) < least.min() else 9)
    outer = np.append(below, above)
    outer = outer[stretch.has_digits(outer)]
    if stretch.has_end:
        outer = outer[np.abs(outer - outer.clip(*core)) <= 64]
    return Mesh(stretch, np.union1d(inner, outer), (core[0], core[1]))
