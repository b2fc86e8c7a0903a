"""One step of the state given the variance: a normal move, or that and some jumps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.exact import SquareRootLaw, exact_law, normal_log_density
from eigenmef.laws.latent.jumps import Arrivals, Jumps
from eigenmef.laws.latent.step import Step, lamperti_shock, shared
from eigenmef.laws.pearson import decayed_time
from eigenmef.laws.process import Process, steps_at


class Outcome(NamedTuple):
    """Where each step ended, in the two scales that its density needs.

    A field that all the steps share may be one number.

    Attributes
    ----------
    shock, ito, log_slope : ndarray
        Without a jump ``shock + ito * V`` has mean zero and variance ``V``.
        ``log_slope`` is the log of its derivative in the state.
    move, move_ito, move_variance, ratio : ndarray
        The same in the scale in which jumps add; and that scale's slope over the
        shock's.
    steps, fading, square_fading : ndarray
        As `Arrivals` takes them.
    """

    shock: FloatArray
    ito: Floats
    log_slope: Floats
    move: Floats
    move_ito: Floats
    move_variance: Floats
    ratio: Floats
    steps: Floats
    fading: Floats
    square_fading: Floats

    @classmethod
    def of(
        cls,
        model: Process,
        point: FloatArray,
        step: Step,
        start: Floats,
        end: Floats,
        steps: Floats,
    ) -> Outcome:
        stretch = Stretch.central(*model.support)
        sd, fading = step.sd * model.sigma(end, point, step.time), step.fading
        variance, fading = (step.sd * step.sigma) ** 2, np.maximum(fading, -1)
        slope = stretch.slope(step.mean)
        move_variance = variance * slope**2
        move_variance = shared(move_variance, np.max(move_variance))
        law = exact_law(model, point)
        if law and isinstance(law.inner, SquareRootLaw) and not law.inner.absorbing:
            # Beside its floor a square-root diffusion is far from normal in any scale.
            score = law.normal_score(start, end, steps)
            logs = law.log_density(start, end, steps)
            log_slope = logs - normal_log_density(score, 1)
            shock, sd = score - step.ito, np.exp(-log_slope)
        else:
            shock, log_slope = lamperti_shock(model, point, step, end), -np.log(sd)
        return cls(
            shock,
            step.ito,
            log_slope,
            stretch.value(end) - stretch.value(step.mean),
            -variance * stretch.curvature(step.mean) / 2,
            move_variance,
            stretch.slope(end) * sd,
            steps,
            decayed_time(fading, 1),
            decayed_time(2 * fading, 1),
        )

    def at(self, rows: slice | IntArray) -> Outcome:
        return Outcome._make(steps_at(field, rows) for field in self)

    def calm(self, jumps: Jumps | None) -> Floats:
        """The probability of no jump."""
        return np.exp(-jumps.intensity * self.steps) if jumps else 1.0

    def jump_density(self, jumps: Jumps, level: Floats, most: int) -> FloatArray:
        """Of the shock, jointly with there being a jump, where ``V`` is ``level``."""
        return self.ratio * jumps.density(*self._given(level, most)).value

    def jump_and_shock(
        self, jumps: Jumps, level: Floats, most: int
    ) -> tuple[FloatArray, FloatArray]:
        """`jump_density`, and the mean of its normal shock, by Tweedie's formula."""
        move, variance, arrivals = self._given(level, most)
        value, slope = jumps.density(move, variance, arrivals)
        return self.ratio * value, slope * np.sqrt(variance) / (-1e-300 - value)

    def jump_cdf(self, jumps: Jumps, level: Floats, most: int) -> FloatArray:
        return jumps.cdf(*self._given(level, most))

    def _given(self, level: Floats, most: int) -> tuple[Floats, Floats, Arrivals]:
        arrivals = Arrivals(self.steps, (self.fading, self.square_fading), most)
        return self.move + self.move_ito * level, self.move_variance * level, arrivals

    def log_density(self, jumps: Jumps | None, level: Floats, most: int) -> FloatArray:
        """Of the state, where ``V`` is known to be ``level``."""
        sd = np.sqrt(level)
        logs = normal_log_density((self.shock + self.ito * level) / sd, sd)
        if jumps:
            calm = np.exp(logs - jumps.intensity * self.steps)
            logs = np.log(calm + self.jump_density(jumps, level, most) + 1e-300)
        return logs + self.log_slope

    def cdf(self, jumps: Jumps | None, most: int) -> FloatArray:
        """Where ``V`` is one."""
        calm = self.calm(jumps) * ndtr(self.shock + self.ito)
        return calm + self.jump_cdf(jumps, 1.0, most) if jumps else calm


def conditional_mean(
    model: Process, step: Step, steps: Floats, jumps: Jumps | None
) -> FloatArray:
    """The mean of the state at the end of each step."""
    if not jumps:
        return step.mean
    stretch = Stretch.central(*model.support)
    effect = mean_effect(model, jumps, step.mean, decayed_time(step.fading, 1))
    change = jumps.intensity * steps * effect * stretch.slope(step.mean)
    return stretch.inverse(stretch.value(step.mean) + change)


def mean_effect(model: Process, jumps: Jumps, x: FloatArray, fading: Floats) -> Floats:
    """Of one jump on the state ``x``."""
    stretch = Stretch.central(*model.support)
    level = stretch.value(x)
    return sum(
        weight * (stretch.inverse(level + size * fading) - x)
        for size, weight in zip(*jumps.quadrature(), strict=True)
    )
