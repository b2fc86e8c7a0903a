"""The time at which a diffusion first reaches a level.

In Lamperti's scale the drift is taken as constant in each of many cells. The backward
equation then has a closed form in each, however strong the drift, both for the mean
time and for the time's Laplace transform. Richardson's extrapolation from ever finer
cells removes the error. Silence numpy around both calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, exprel

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.exceptions import ModelError
from eigenmef.laws.chain import SpeedMeasure
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.generator import (
    BARRIER,
    Generator,
    Mesh,
    Sites,
    lay_generator,
    resolve,
)
from eigenmef.laws.process import Process, check_defined

#: The inversion's aliasing is ``exp(-2 * _DAMPING)``, and it magnifies rounding by
#: ``exp(_DAMPING)``.
_DAMPING = 12.5
_FEWEST_TERMS, _MOST_TERMS, _MOST_WORK = 32, 2**15, 2**21
_MOST_HALVINGS, _MOST_SPLITS = 7, 40
#: A well this deep, in the log of the speed, holds a path longer than a float can say.
_OVERFLOW = 1500
#: How far the potential may bend away from a straight line, in the first cells.
_SAG = 0.05


class _Cells(NamedTuple):
    """From far behind the start to the level, which is the positive direction."""

    widths: FloatArray
    #: Twice the potential at each face: the log of the speed measure's density.
    heights: FloatArray
    #: The face at which the path starts.
    start: int
    #: The log of the speed measure behind the first face.
    behind: float


def passage_probability(
    model: Process,
    point: FloatArray,
    x0: float,
    level: float,
    horizon: float,
    tolerance: float = 1e-6,
) -> float:
    """The chance that a path from ``x0`` reaches ``level`` within ``horizon``."""
    generator = lay_generator(model, point, np.array([x0, level]), horizon)
    terms = _FEWEST_TERMS

    def invert(cells: _Cells) -> float:
        """Abate and Whitt's (1995) Fourier series, summed by Euler's method."""
        nonlocal terms
        while terms <= _MOST_TERMS:
            zoom = _zoom(cells, horizon, terms // _FEWEST_TERMS)
            nodes = _DAMPING + 1j * np.pi * np.arange(count := terms // zoom)
            if count * len(cells.widths) > _MOST_WORK:
                break
            s, skipped = nodes * zoom / horizon, horizon - horizon / zoom
            parts = blocks(count, 2**17 // len(cells.widths) + 1)
            transform = np.hstack([_laplace(cells, s[k], skipped) for k in parts])
            chance, rougher = _euler_weights(count) @ (transform / nodes).real
            if abs(chance - rougher) < tolerance:
                return float(chance)
            terms *= 2
        raise ModelError(
            f"{model.name} has so little noise that its time of reaching {level:g} "
            "cannot be told from this horizon. Move the horizon, or the level."
        )

    return min(max(_extrapolate(invert, generator, level, 8, tolerance), 0.0), 1.0)


def log_mean_passage_time(
    model: Process, point: FloatArray, x0: float, level: float, tolerance: float = 1e-6
) -> float:
    """It is infinite where the speed measure behind the start is."""
    generator = _over_speed_measure(model, point, x0, level)
    if generator is None:
        return math.inf
    return _extrapolate(_log_mean, generator, level, 256, tolerance)


def _zoom(cells: _Cells, horizon: float, most: int) -> int:
    """The largest power of two for which the horizon's last ``1 / zoom`` will serve.

    Under a small noise no path arrives early, and a short span needs few terms.
    Chernoff's bound keeps the aliasing of early arrivals under ``exp(-2 * _DAMPING)``.
    """
    if not len(zooms := 2 ** np.arange(1, most.bit_length())):
        return 1
    bounds = _laplace(cells, 4 * _DAMPING * zooms / horizon, horizon)
    return int(zooms[bounds < math.exp(4 * _DAMPING)].max(initial=1))


def _laplace(cells: _Cells, s: np.ndarray, shift: float) -> np.ndarray:
    """``E exp(-s (T - shift))``.

    With no shift it is ``u(start) / u(level)``, for the rising root of ``L u = s u``.
    """
    widths = cells.widths[:, None]
    drift = np.diff(cells.heights)[:, None] / (2 * widths)
    root = np.sqrt(drift**2 + 2 * s)
    # In a cell, u is a sum of exp(rising * y) and exp(-falling * y).
    larger = root + np.abs(drift)
    smaller, is_towards = 2 * s / larger, drift > 0
    rising = np.where(is_towards, smaller, larger)
    falling = np.where(is_towards, larger, smaller)
    fading = -np.expm1(-2 * root * widths) / (2 * root)
    growth, kept, gained = 1 - rising * fading, 1 - falling * fading, 2 * s * fading
    # Riccati's recursion for u' / u, which has no cancellation in narrow cells.
    slope = 2 * s * math.exp(min(cells.behind - cells.heights[0], 400))
    for factor, fade, keep, gain in zip(growth, fading, kept, gained, strict=True):
        factor += fade * slope
        slope = (gain + keep * slope) / factor
    ahead = slice(cells.start, None)
    exponent = s * shift - cells.widths[ahead] @ rising[ahead]
    return np.exp(exponent) / growth[ahead].prod(axis=0)


@cache
def _euler_weights(terms: int) -> FloatArray:
    """Binomial means of the alternating partial sums, and of slightly earlier ones."""
    k, count = np.arange(terms), terms // 2
    lasts = np.array([[terms], [terms - terms // 8]])
    weights = bdtrc(np.clip(k - (lasts - count), -1, count), count, 0.5)
    weights[:, 0] /= 2
    return math.exp(_DAMPING) * (-1.0) ** k * weights


def _log_mean(cells: _Cells) -> float:
    """Twice the integral, in the scale function, of the speed measure behind."""
    widths, heights, rises = cells.widths, cells.heights, np.diff(cells.heights)
    spans = np.log(widths * exprel(-np.abs(rises)))
    masses = np.append(cells.behind, heights[:-1] + np.maximum(rises, 0) + spans)
    earlier = np.logaddexp.accumulate(masses)[:-1] - heights[:-1]
    earlier += np.maximum(-rises, 0) + spans
    own = np.where(np.abs(rises) < 1e-6, 0.5, (1 - exprel(-rises)) / rises)
    terms = np.logaddexp(earlier, np.log(own * widths**2))[cells.start :]
    return float(math.log(2) + np.logaddexp.reduce(terms))


def _extrapolate(
    solve: Callable[[_Cells], float],
    generator: Generator,
    level: float,
    most: int,
    tolerance: float,
) -> float:
    """The limit of ``solve`` as cells are halved, from at ``most`` so many a panel."""
    mesh = generator.mesh
    target = mesh.stretch.value(level)
    way = 1 if target > 0 else -1
    edges = mesh.edges[way * mesh.edges <= way * target][::way]
    measure = SpeedMeasure(generator, mesh.edges[[0, -1]])
    behind = measure(generator)[0 if way > 0 else -1]

    def lay(counts: np.ndarray) -> _Cells:
        ranks = np.append(0, counts.cumsum())
        faces = np.interp(np.arange(ranks[-1] + 1), ranks, edges)
        potential, log_slope = Sites(mesh, faces).read(
            generator.potential, generator.log_slope
        )
        # Differences of the level itself would lose their digits beside an end.
        slopes = np.exp(log_slope[:-1]) * exprel(np.diff(log_slope))
        start = int(np.abs(faces).argmin())
        return _Cells(way * np.diff(faces) * slopes, 2 * potential, start, behind)

    # Under a small noise a path lingers where the drift vanishes, so cells close in.
    for left in reversed(range(_MOST_SPLITS)):
        halves = lay(np.full(len(edges) - 1, 2))
        near, far = halves.widths.reshape(-1, 2).T
        first, second = np.diff(halves.heights).reshape(-1, 2).T * [far, near]
        sags = np.abs(first - second) / (near + far)
        is_uneven = np.abs(first - second) > np.abs(first + second) / 5
        split = np.flatnonzero(is_uneven & (sags > _SAG * most**2))
        if not (left and len(split)):
            break
        edges = np.insert(edges, split + 1, (edges[split] + edges[split + 1]) / 2)
    counts = np.ceil(np.sqrt(sags / _SAG)).clip(1, most).astype(int)
    best = coarse = solve(lay(counts))
    for halvings in range(1, _MOST_HALVINGS + 1):
        fine, before = solve(lay(counts << halvings)), best
        if math.isinf(fine):
            return fine
        best, coarse = fine + (fine - coarse) / 3, fine
        if abs(best - before) < 10 * tolerance:
            break
    return best


def _over_speed_measure(
    model: Process, point: FloatArray, x0: float, level: float
) -> Generator | None:
    """From the level to where the speed measure ends; None if it is infinite."""
    check_defined(model, point, np.array([x0, level]))
    stretch = Stretch(*model.support, x0)
    target = float(stretch.value(level))
    way, end = (1, 0) if target > 0 else (-1, -1)
    back = abs(target) * 2.0 ** np.arange(100)
    if stretch.has_end:
        back = 2.0 ** np.arange(math.floor(math.log2(min(abs(target), 1))), 7)
    ladder = np.append([target, 0.0], -way * back[stretch.has_digits(-way * back)])

    def mesh(count: int, sound: int) -> Mesh:
        core = sorted([target, ladder[:sound][-1]])
        return Mesh(stretch, np.sort(ladder[:count]), (core[0], core[1]))

    rough = Generator(model, point, mesh(len(ladder), 2))
    sound = 1 + int(np.append(rough.usable[::-way], False).argmin())
    speeds = rough.rough_log_speed()
    behind = speeds[::-way][1 : sound - 1] - speeds[rough.mesh.origin]
    if np.nanmax(behind, initial=0) > _OVERFLOW:
        return None
    masses = (speeds + np.log(rough.mesh.half_widths[:, 0]))[::-way][1 : sound - 1]
    heights = (speeds - np.log(rough.level_slopes[:, 0]))[::-way][1 : sound - 1]
    # A path may wait at an end that has no mass near it, if no barrier is between.
    matters = masses >= np.nanmax(masses, initial=-np.inf) - 2 * BARRIER
    matters |= stretch.has_end & (heights > heights[:1] - 2 * BARRIER)
    count = 4 + np.flatnonzero(matters).max(initial=0)
    if count > len(ladder) and not stretch.has_end:
        return None
    laid = mesh(min(count, sound + 1), max(min(count, sound), 2))
    generator = resolve(model, point, laid, math.inf)
    edges = generator.mesh.edges
    measure = SpeedMeasure(generator, edges[[0, -1]])
    outer = Sites(generator.mesh, edges[[end]]).read(generator.log_speed)[0, 0]
    # The measure stands in a huge mass for an infinite one.
    absorbs = measure(generator, sticky=False)[end] - outer > 25
    absorbs |= measure(generator)[end] - outer > 250
    return None if absorbs and count > len(ladder) else generator
