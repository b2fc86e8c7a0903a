"""Paths of one state: from the exact law where that is known, else by sub-steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pandas as pd

from eigenmef._arguments import as_count, as_number
from eigenmef._blocks import blocks
from eigenmef._seeds import as_generator
from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import ModelError
from eigenmef.laws.exact import ExactLaw, exact_law
from eigenmef.laws.latent import LatentProcess, Paths
from eigenmef.laws.process import Process, as_state
from eigenmef.laws.recursion import MANY_PATHS, Transition, solve_nonlinear
from eigenmef.laws.scheme import (
    MAX_SUBSTEPS,
    Scheme,
    count_substeps,
    failure,
    inner_bounds,
)
from eigenmef.laws.splitting import fill_paths

#: The most values that one call may return, which take 2 GB.
MAX_VALUES = 250_000_000
#: Values worked on at once, so that they stay in the cache.
_BLOCK, _WIDEST = 32_768, 4096
# These count sub-steps over all paths.
_FINE_BLOCK, _LARGEST_BLOCK, _WORTH_A_TABLE = 2**17, 2**24, 2**12
_RETRIES = 2
_TABLE_CELLS = 2048
#: The error allowed in a cell, in standard deviations of the step.
_TABLE_TOLERANCE = 1e-5


def simulate(
    model: Process,
    point: FloatArray,
    x0: float,
    nobs: int,
    dt: Floats,
    paths: int | None,
    rng: Seed,
    t0: float = 0.0,
    t_rate: float = 1.0,
) -> Any:
    """Check a user's request, and label the paths. ``t`` runs at ``t_rate``."""
    nobs = as_count("nobs", nobs)
    width = 1 if paths is None else as_count("paths", paths)
    steps = checked_steps(dt, nobs)
    with within_memory(nobs + 1, width):
        times = np.arange(nobs + 1.0)
    if np.ndim(steps):
        np.cumsum(steps, out=times[1:])
    else:
        times *= steps
    times += as_number("t0", t0)
    values = simulate_paths(model, point, x0, steps, nobs, width, rng, times[0], t_rate)
    index = pd.Index(times, name="time", copy=False)
    if paths is None:
        return pd.Series(values[:, 0], index, name=model.name, copy=False)
    return pd.DataFrame(values, index, pd.RangeIndex(width, name="path"), copy=False)


def simulate_paths(
    model: Process,
    point: FloatArray,
    x0: float,
    steps: Floats,
    nobs: int,
    paths: int,
    rng: Seed,
    t0: float = 0.0,
    t_rate: float = 1.0,
) -> FloatArray:
    """Paths from ``x0``, shaped ``(nobs + 1, paths)``; ``steps`` may be an array."""
    x0 = as_state(model, x0)
    generator = fast_generator(rng)
    with within_memory(nobs + 1, paths), np.errstate(all="ignore"):
        values = np.empty((nobs + 1, paths))
        values[0] = x0
        if (is_latent := isinstance(model, LatentProcess)) or model.uses_time:
            steps = np.broadcast_to(steps, nobs)
            ends = t0 + t_rate * steps.cumsum()
            times = np.array([ends - t_rate * steps, ends])
            if is_latent:
                walk = Paths(cast(LatentProcess, model), point, values[0], generator)
                values[1:] = walk.advance(steps, times)
            else:
                fill_paths(model, point, values[:, None], times, steps, generator)
            return values
        law = exact_law(model, point)
        for columns in blocks(paths, _WIDEST):
            if law:
                _fill_exactly(model, law, values[:, columns], steps, generator)
            else:
                scheme = Scheme(model, point)
                _fill_by_substeps(scheme, values[:, columns], steps, generator)
    return values


def checked_steps(dt: Any, nobs: int) -> Floats:
    if np.ndim(dt) == 0:
        return as_number("dt", dt, positive=True)
    steps = np.asarray(dt)
    if steps.shape != (nobs,) or steps.dtype.kind not in "fiu":
        raise ModelError(
            f"dt must be one number, or {nobs} numbers for nobs={nobs}, got an array "
            f"of {steps.dtype} with shape {steps.shape}."
        )
    for extreme in steps.min(), steps.max():
        as_number("Each dt", extreme.item(), positive=True)
    return steps.astype(float)


def fast_generator(rng: Seed) -> np.random.Generator:
    """A stream seeded from ``rng``, of numpy's quickest kind."""
    seed = as_generator(rng).integers(2**63, size=4)
    return np.random.Generator(np.random.SFC64(seed))


@contextmanager
def within_memory(rows: int, paths: int) -> Iterator[None]:
    request = f"nobs and paths ask for {rows:,} by {paths:,} values"
    cure = "Lower nobs or paths, or simulate in batches."
    if rows * paths > MAX_VALUES:
        raise ModelError(f"{request}; the limit is {MAX_VALUES:,}. {cure}")
    try:
        yield
    except MemoryError:
        raise ModelError(f"{request}, more than memory can hold. {cure}") from None


def _fill_exactly(
    model: Process,
    law: ExactLaw,
    values: FloatArray,
    steps: Floats,
    rng: np.random.Generator,
) -> None:
    x0, length = values[0, 0], _BLOCK // values.shape[1]
    bounds = inner_bounds(model.support)
    work = np.empty((min(length + 1, len(values)), values.shape[1]))
    work[-1] = law.coordinate.value(x0)
    for first in range(0, len(values) - 1, length):
        work[0] = work[-1]
        block = work[: len(values) - first]
        time = steps[first : first + length, None] if np.ndim(steps) else steps
        law.inner.fill(block, time, rng)
        new = values[first + 1 : first + len(block)]
        new[:] = law.coordinate.inverse(block[1:])
        lowest, highest = new.min(), new.max()
        if not np.isfinite([lowest, highest]).all():
            row = first + 1 + np.isfinite(new).all(axis=1).argmin()
            raise ModelError(
                f"{model.name} explodes: from x0 = {x0:g} it overflows at step {row}. "
                "Check the signs of the parameters, or take a shorter horizon."
            )
        if lowest < bounds[0]:
            new.clip(*bounds, out=new)


def _fill_by_substeps(
    scheme: Scheme, values: FloatArray, steps: Floats, rng: np.random.Generator
) -> None:
    """Draw each row of ``values`` after the first."""
    nobs, width = len(values) - 1, values.shape[1]
    first, length = 0, 1 if width >= MANY_PATHS else 64
    past, count = values[0, :1], 0
    while first < nobs:
        time = steps[first : first + length, None] if np.ndim(steps) else steps
        if np.ndim(steps) or not count:
            count = count_substeps(scheme, past, float(np.max(time)))
        length = min(length, max(_FINE_BLOCK // (count * width), 1))
        block = values[first : first + length + 1]
        time = time[:length] if np.ndim(steps) else time
        count = _fill_block(scheme, past, block, time, count, rng)
        first, length, past = first + length, 16 * length, block.ravel()


def _fill_block(
    scheme: Scheme,
    past: FloatArray,
    block: FloatArray,
    time: Floats,
    count: int,
    rng: np.random.Generator,
) -> int:
    """Fill the rows after the first, and return the sub-steps that they call for.

    A block that fails, or strays where ``count`` is too few, is run again more finely
    on the same Brownian path. Drawing a new one would select the tame paths.
    """
    longest = float(np.max(time))
    sigma = scheme.coefficients(past[:: len(past) // 16 | 1])[1].max()
    spread = scheme.point[-1] * sigma * math.sqrt(longest)
    noise = rng.standard_normal(((len(block) - 1) * count, block.shape[1]))
    for retry in range(_RETRIES + 1):
        fine = np.vstack([block[0], noise])
        times = (np.repeat(time, count, axis=0) if np.ndim(time) else time) / count
        transition = _transition(scheme, past, times, noise)
        solve_nonlinear(transition, fine, scheme.bounds, spread / math.sqrt(count))
        block[1:] = fine[count::count]
        failed = not np.isfinite(fine[-1]).all()
        needed = 4 * count if failed else count_substeps(scheme, block.ravel(), longest)
        room = min(MAX_SUBSTEPS // count, _LARGEST_BLOCK // noise.size)
        if retry == _RETRIES or needed <= 1.5 * count or room < 2:
            break
        parts = min(math.ceil(needed / count), room)
        noise, count = _split(noise, parts, rng), count * parts
    if failed:
        last = np.isfinite(fine).all(axis=1).argmin() - 1
        raise failure(scheme, fine[last][~np.isfinite(fine[last + 1])], longest)
    return needed


def _split(noise: FloatArray, parts: int, rng: np.random.Generator) -> FloatArray:
    """The same Brownian path, with each of its steps cut into ``parts``."""
    fine = rng.standard_normal((len(noise), parts, noise.shape[1]))
    fine += (noise / math.sqrt(parts) - fine.mean(axis=1))[:, None]
    return fine.reshape(-1, noise.shape[1])


def _transition(
    scheme: Scheme, past: FloatArray, times: Floats, noise: FloatArray
) -> Transition:
    if np.ndim(times):
        return lambda x, rows: scheme.advance(x, times[rows], noise[rows])
    if noise.size < _WORTH_A_TABLE or not np.ptp(past):
        return lambda x, rows: scheme.advance(x, times, noise[rows])
    table = StepTable(scheme, past, times)
    return lambda x, rows: table.advance(x, noise[rows])


class StepTable:
    """Linear pieces around the range of ``states``, in place of the model's calls.

    A state beyond them, or in a piece that would be inexact, takes the scheme's step.
    """

    def __init__(self, scheme: Scheme, states: FloatArray, time: float) -> None:
        self._scheme, self._time = scheme, time
        margin = np.ptp(states) * np.array([-1, 1]) + [states.min(), states.max()]
        low, high = np.clip(margin, *scheme.bounds)
        x, half = np.linspace(low, high, 2 * _TABLE_CELLS + 1, retstep=True)
        step = scheme.step(x, time)
        terms = np.array(step.quadratic())
        terms[:, scheme.near_an_end(x, step)] = np.nan
        left, middle, right = terms[:, :-1:2], terms[:, 1::2], terms[:, 2::2]
        exact = np.abs((left + right) / 2 - middle) <= _TABLE_TOLERANCE * middle[1]
        pieces = np.where(exact.all(axis=0), np.vstack([left, right - left]), np.nan)
        self._pieces = np.pad(pieces, [(0, 0), (1, 1)], constant_values=np.nan)
        self._origin, self._density = low - 2 * half, 1 / (2 * half)

    def advance(self, x: FloatArray, noise: FloatArray) -> FloatArray:
        position = (x - self._origin) * self._density
        cell = position.astype(np.intp)
        pieces = self._pieces.take(cell, axis=1, mode="clip")
        pieces[3:] *= position - cell
        shift, sd, milstein_coef = pieces[:3] + pieces[3:]
        result = x + (shift + noise * (sd + milstein_coef * noise))
        low, high = self._scheme.bounds
        if not (inside := (low <= result) & (result <= high)).all():
            rest = ~inside
            result[rest] = self._scheme.advance(x[rest], self._time, noise[rest])
        return result
