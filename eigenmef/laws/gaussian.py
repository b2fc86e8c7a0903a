"""One state with ``t``, whose drift is a line in it and whose noise is free of it.

A seasonal mean is the usual case. The moments of each step are then its exact law, and
steps chain by a linear recursion, so nothing needs sub-steps or simulation.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.laws.closure import StepMoments, dynamics_of
from eigenmef.laws.recursion import solve_linear

_POWERS = 10.0 ** np.arange(-6, 13)
_MOST_PROBES = 64


def is_gaussian(model: Any, point: FloatArray, states: Floats, times: Any) -> bool:
    """Judged at some of the ``times``, at and round ``states``, and far from them."""
    dynamics = dynamics_of(model, point)
    has_end = np.isfinite(model.support).any()
    if times is None or len(dynamics.covariance) > 1 or has_end:
        return False
    t, states = (v[:: len(v) // _MOST_PROBES + 1] for v in (times[0], np.ravel(states)))
    x = np.append(states, states[0] + np.append(-_POWERS, _POWERS))
    x = np.repeat(x[None, :, None], len(t), axis=2)
    with np.errstate(all="ignore"):
        drift = dynamics.drift(x, t)[0]
        sigma = np.ones(1) if dynamics.volatility is None else dynamics.volatility(x, t)
        slope = (drift[-1] - drift[0]) / (x[0, -1] - x[0, 0])
        miss = drift - drift[0] - slope * (x[0] - x[0, 0])
        size = np.abs(drift[0]) + np.abs(slope) * (np.abs(x[0]) + np.abs(x[0, 0]))
    is_flat = sigma.ndim == 1 or (sigma == sigma[..., :1, :]).all()
    return bool(is_flat and (np.abs(miss) <= 1e-10 * size).all())


class Chain(NamedTuple):
    """Each step takes ``x - x0`` to ``slope * (x - x0) + shift``, plus noise."""

    slope: FloatArray
    shift: FloatArray
    variance: FloatArray

    @classmethod
    def of(
        cls,
        model: Any,
        point: FloatArray,
        x0: FloatArray,
        times: Any,
        steps: FloatArray,
    ) -> Chain | None:
        """None unless the model is Gaussian, and its steps have moments."""
        if not is_gaussian(model, point, x0, times):
            return None
        start = np.full(len(steps), x0.flat[0])
        law = StepMoments(model, point, start, steps, times)
        shift = law.mean - start
        reach = np.sqrt(law.covariance) + np.abs(shift) + 1e-3 * np.abs(start)
        further = StepMoments(model, point, start + reach, steps, times).mean
        slope = (further - law.mean) / reach
        if not np.isfinite(slope).all():
            return None
        return cls(*(each[:, None] for each in (slope, shift, law.covariance)))

    def moves(self, noise: Floats = 0.0) -> FloatArray:
        """The state less ``x0`` after each step, for standard normal ``noise``."""
        return _summed(self.slope, self.shift + np.sqrt(self.variance) * noise)

    def variances(self) -> FloatArray:
        return _summed(self.slope**2, self.variance)


def _summed(slopes: FloatArray, terms: FloatArray) -> FloatArray:
    path = np.pad(terms, [(1, 0), (0, 0)])
    solve_linear(slopes, path)
    return path[1:]
