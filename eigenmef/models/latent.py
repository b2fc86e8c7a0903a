"""Jumps and stochastic volatility, round any one-dimensional model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws.latent import (
    DoubleExponentialJumps,
    Jumps,
    LogNormalVariance,
    NormalJumps,
    SquareRootVariance,
    Variance,
    mean_effect,
)
from eigenmef.models.base import Model, Params
from eigenmef.models.linear import GeometricBrownianMotion
from eigenmef.models.multivariate import Multivariate

_SIZES = {
    "normal": (NormalJumps, ("intensity", "jump_mean", "jump_sd")),
    "double-exponential": (
        DoubleExponentialJumps,
        ("intensity", "p_up", "mean_up", "mean_down"),
    ),
}
_VARIANCES: dict[str, type[Variance]] = {
    "lognormal": LogNormalVariance,
    "square-root": SquareRootVariance,
}
VARIANCE_NAMES = ("vol_kappa", "vol_eps", "rho")
_RANGES = {"jump_mean": (-math.inf, math.inf), "p_up": (0.0, 1.0), "rho": (-1.0, 1.0)}
# These may not be at an end of their range, unless their part is absent.
_OPEN = ("vol_kappa", "rho", "mean_up", "mean_down")


class Latent(Model):
    """A diffusion with jumps, a hidden variance, or both.

    A point holds the diffusion's parameters, the variance's, the jumps', then ``eps``.
    With ``intensity`` or ``vol_eps`` at zero, that part is absent.

    Attributes
    ----------
    base : Model
        The model that was wrapped.
    diffusion : Model
        The innermost one, which has neither part.
    parts : dict
        The parameters of each part that it has, by the key of `PARTS`.
    ranges : dict
        The open range of each parameter that the parts add.
    """

    needs_likelihood = True
    #: Each part, by the parameter whose zero removes it.
    PARTS = {"vol_eps": "stochastic volatility", "intensity": "jumps"}

    def __init__(
        self, base: Model, sizes: str | None = None, variance: str | None = None
    ) -> None:
        if not isinstance(base, Model):
            raise ModelError(
                "base must be a model such as CIR(), with the parentheses; got "
                f"{base!r}."
            )
        if isinstance(base, Multivariate):
            raise ModelError(
                f"{type(self).__name__} takes a one-dimensional model, such as "
                f"Vasicek() or Diffusion(drift); {base.name} is a system."
            )
        self.base, self.diffusion = base, base
        self.sizes, self.variance_kind = sizes, variance
        if isinstance(base, Latent):
            if (sizes and base.sizes) or (variance and base.variance_kind):
                part = "jumps" if sizes else "stochastic volatility"
                raise ModelError(f"{base.name} has {part} already.")
            self.diffusion, self.sizes = base.diffusion, sizes or base.sizes
            self.variance_kind = variance or base.variance_kind
        inner = self.diffusion
        self.jump_names = _SIZES[self.sizes][1] if self.sizes else ()
        self.variance_names = VARIANCE_NAMES if self.variance_kind else ()
        added = (*self.variance_names, *self.jump_names)
        parts = {"vol_eps": self.variance_names, "intensity": self.jump_names}
        self.parts = {switch: names for switch, names in parts.items() if names}
        if shared := [name for name in added if name in inner.param_names]:
            raise ModelError(
                f"{inner.name} has a parameter called {shared[0]}, which "
                f"{type(self).__name__} adds. Rename it."
            )
        self.ranges = {name: _RANGES.get(name, (0.0, math.inf)) for name in added}
        self.param_names, self.support = (*inner.param_names, *added), inner.support
        self.drift_names = inner.drift_names
        self.volatility_names = inner.volatility_names
        self.uses_time, self.equation = inner.uses_time, self._equation()

    def _equation(self) -> str:
        equation = self.diffusion.equation
        if self.variance_kind:
            equation = equation.replace(" dW", " sqrt(V) dW")
        if self.sizes:
            equation += f" + jumps in {self.jump_scale}"
        return equation

    @property
    def jump_scale(self) -> str:
        """What the jumps add to; on a half-line, ``X`` is measured from its end."""
        return ("X", "log X", "logit X")[np.isfinite(self.support).sum()]

    @property
    def name(self) -> str:
        return f"{type(self).__name__}({self.base.name})"

    def drift(self, *args: Any, **kwargs: Any) -> Floats:
        """The diffusion's drift, which does not make up for the jumps."""
        return self.diffusion.drift(*args, **kwargs)

    def volatility(self, *args: Any, **kwargs: Any) -> Floats:
        """The diffusion's volatility, which is this model's where ``V`` is one."""
        return self.diffusion.volatility(*args, **kwargs)

    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return self.diffusion.b(x, self.diffusion_point(point), t)

    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        return self.diffusion.sigma(x, self.diffusion_point(point), t)

    def mean_drift(self, x: FloatArray, point: FloatArray) -> Floats:
        """The drift with the jumps' mean effect."""
        jumps = self.jumps(point)
        effect = jumps.intensity * mean_effect(self, jumps, x, 1.0) if jumps else 0.0
        return self.b(x, point) + effect

    def diffusion_point(self, point: FloatArray) -> FloatArray:
        return np.concatenate([point[: len(self.diffusion.param_names)], point[-1:]])

    def jumps(self, point: FloatArray) -> Jumps | None:
        values = map(float, self.pick(self.jump_names, point))
        law = _SIZES[self.sizes][0](*values) if self.sizes else None
        return law if law and law.intensity else None

    def variance(self, point: FloatArray) -> Variance | None:
        values, kind = self.pick(self.variance_names, point), self.variance_kind
        law = _VARIANCES[kind](*map(float, values)) if kind else None
        return law if law and law.eps else None

    def named_values(self, params: Params, argument: str) -> dict[str, float]:
        """As `Model.named_values`; a part that is set to zero needs no other values."""
        values = super().named_values(params, argument)
        for switch, names in self.parts.items():
            if values.get(switch) == 0:
                values = dict.fromkeys(names, 0.0) | values
        if failed := self._out_of_range(values):
            raise ModelError(f"{self.name} needs {' and '.join(failed)}, got {values}.")
        return values

    def violations(self, point: Floats) -> list[str]:
        values = dict(zip(self.point_names, point, strict=True))
        failed = self.diffusion.violations(self.diffusion_point(point))
        return failed + self._out_of_range(values)

    def _out_of_range(self, values: dict[str, float]) -> list[str]:
        failed = []
        for switch, names in self.parts.items():
            for name in (name for name in names if name in values):
                (low, high), value = self.ranges[name], values[name]
                may_end = name not in _OPEN or values.get(switch) == 0
                if not (low < value < high or (may_end and value in (low, high))):
                    sign = "<" if name in _OPEN else "<="
                    upper = f" {sign} {high:g}" if high < math.inf else ""
                    failed.append(f"{low:g} {sign} {name}{upper}")
        return failed

    def eigenvalues(self, *args: Any, **kwargs: Any) -> FloatArray:
        """Refused: only a diffusion has them."""
        raise ModelError(
            f"{self.name} is no one-dimensional diffusion, so it has no eigenpairs. "
            f"Ask {self.diffusion.name} itself."
        )

    eigenfunctions = eigenvalues


class JumpDiffusion(Latent):
    """Any model, with jumps at the times of a Poisson process.

    Jumps add to ``X`` on the real line, to ``log X`` on a half-line, and to its logit
    between two ends. The drift stays that of ``base``: it does not make up for them.
    ``intensity`` is their mean number in a unit of time.

    Parameters
    ----------
    base : Model
        From the catalogue, typed, or a `StochasticVolatility`.
    sizes : {"normal", "double-exponential"}
        Normal jumps have ``jump_mean`` and ``jump_sd``. The others go up with
        probability ``p_up``, by ``mean_up`` on average, or down by ``mean_down``.

    References
    ----------
    Merton, R. C. (1976). Option pricing when underlying stock returns are
    discontinuous. Journal of Financial Economics 3, 125-144.

    Kou, S. G. (2002). A jump-diffusion model for option pricing. Management Science
    48, 1086-1101.

    Examples
    --------
    >>> from eigenmef.models import Vasicek
    >>> JumpDiffusion(Vasicek()).param_names
    ('kappa', 'mu', 'intensity', 'jump_mean', 'jump_sd')
    """

    def __init__(self, base: Model, sizes: str = "normal") -> None:
        super().__init__(base, sizes=_choice("sizes", sizes, _SIZES))


class StochasticVolatility(Latent):
    """Any model, with its noise multiplied by ``sqrt(V)``.

    ``V`` has mean one, so ``eps`` stays the long-run level. It reverts at the rate
    ``vol_kappa``, and its shocks have correlation ``rho`` with those of ``X``.

    Parameters
    ----------
    base : Model
        From the catalogue, typed, or a `JumpDiffusion`.
    variance : {"lognormal", "square-root"}
        ``d log V = vol_kappa (m - log V) dt + vol_eps dB``, with the ``m`` that gives
        mean one; or ``dV = vol_kappa (1 - V) dt + vol_eps sqrt(V) dB``.

    References
    ----------
    Scott, L. O. (1987). Option pricing when the variance changes randomly. Journal of
    Financial and Quantitative Analysis 22, 419-438.

    Heston, S. L. (1993). A closed-form solution for options with stochastic
    volatility. Review of Financial Studies 6, 327-343.

    Examples
    --------
    >>> from eigenmef.models import CIR
    >>> StochasticVolatility(CIR()).param_names
    ('kappa', 'mu', 'vol_kappa', 'vol_eps', 'rho')
    """

    def __init__(self, base: Model, variance: str = "lognormal") -> None:
        super().__init__(base, variance=_choice("variance", variance, _VARIANCES))


class Merton(JumpDiffusion):
    """Geometric Brownian motion with normal jumps in the log price (Merton 1976).

    Examples
    --------
    >>> Merton().param_names
    ('mu', 'intensity', 'jump_mean', 'jump_sd')
    """

    name = "Merton"

    def __init__(self) -> None:
        super().__init__(GeometricBrownianMotion())


class Kou(JumpDiffusion):
    """Geometric Brownian motion with double-exponential jumps (Kou 2002).

    Examples
    --------
    >>> Kou().param_names
    ('mu', 'intensity', 'p_up', 'mean_up', 'mean_down')
    """

    name = "Kou"

    def __init__(self) -> None:
        super().__init__(GeometricBrownianMotion(), "double-exponential")


class Heston(StochasticVolatility):
    """Geometric Brownian motion with a square-root variance (Heston 1993).

    His ``kappa`` is ``vol_kappa``, his ``theta`` is ``eps**2``, and his ``sigma`` is
    ``eps * vol_eps``. Feller's condition, ``2 vol_kappa >= vol_eps**2``, may fail.

    Examples
    --------
    >>> Heston().param_names
    ('mu', 'vol_kappa', 'vol_eps', 'rho')
    """

    name = "Heston"

    def __init__(self) -> None:
        super().__init__(GeometricBrownianMotion(), "square-root")


class Bates(JumpDiffusion):
    """`Heston`, with normal jumps in the log price.

    References
    ----------
    Bates, D. S. (1996). Jumps and stochastic volatility: exchange rate processes
    implicit in Deutsche Mark options. Review of Financial Studies 9, 69-107.

    Examples
    --------
    >>> Bates().param_names[:5]
    ('mu', 'vol_kappa', 'vol_eps', 'rho', 'intensity')
    """

    name = "Bates"

    def __init__(self) -> None:
        super().__init__(Heston())


def _choice(argument: str, value: Any, choices: dict[str, Any]) -> str:
    if not (isinstance(value, str) and value in choices):
        allowed = " or ".join(f'"{choice}"' for choice in choices)
        raise ModelError(f"{argument} must be {allowed}, got {value!r}.")
    return value
