"""The class that every diffusion model extends."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from eigenmef._arguments import as_number
from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import ModelError
from eigenmef.laws import (
    IDENTITY,
    Coordinate,
    Pearson,
    Stretch,
    eigenfunctions,
    eigenvalues,
    simulate,
)
from eigenmef.models.generic import generic_point

Params: TypeAlias = Mapping[str, float] | pd.Series | Sequence[float] | FloatArray

#: `Model.structure`, and the catalogue's shortcuts that hold only while it does.
_CLOSED_FORMS = (
    "structure",
    "reduction",
    "linear_drift",
    "from_linear",
    "explicit_root",
    "absorbing",
)


@lru_cache(maxsize=256)
def _required_arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    arguments = inspect.signature(function).parameters.values()
    positional = (
        inspect.Parameter.POSITIONAL_ONLY,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
    )
    return tuple(
        a.name for a in arguments if a.kind in positional and a.default is a.empty
    )


def argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The positional arguments that have no default."""
    if inspect.ismethod(function):
        return _required_arguments(function.__func__)[1:]
    return _required_arguments(function)


class Model(ABC):
    """A diffusion ``dX = b(X, theta) dt + eps * sigma(X, theta) dW``.

    A subclass writes ``drift(self, x, ...)`` and, unless it is 1,
    ``volatility(self, x, ...)``. Their further arguments name the parameters,
    except ``t``, which is time.
    Inside the library a *point* is the array of those parameters, then ``eps``.

    Attributes
    ----------
    param_names : tuple of str
        The parameters, without ``eps``.
    support : tuple of float
        The open state space.
    equation : str
        The equation as summaries print it.

    Examples
    --------
    >>> class Cubic(Model):
    ...     def drift(self, x, a):
    ...         return -a * x**3
    >>> Cubic().param_names
    ('a',)
    """

    support: tuple[float, float] = (-math.inf, math.inf)
    equation: str = "dX = b(X) dt + eps sigma(X) dW"
    #: The variable ``Z`` that ``structure`` describes.
    coordinate: Coordinate = IDENTITY
    #: Whether an exact law holds a path that reaches the floor, or reflects it.
    absorbing: bool = False
    #: Whether its moments are not enough, so that only `MaximumLikelihood` fits it.
    needs_likelihood: bool = False
    _is_checked = False

    def __init_subclass__(cls, **options: Any) -> None:
        """Forget what a parent declared about an equation that this class changes."""
        super().__init_subclass__(**options)

        def depth(name: str) -> int:
            return next(k for k, base in enumerate(cls.__mro__) if name in vars(base))

        equation = min(depth("drift"), depth("volatility"))
        law = min(equation, depth("support"))
        stale = [name for name in _CLOSED_FORMS if depth(name) > law]
        if "structure" in stale and depth("coordinate") > law:
            stale.append("coordinate")
        if depth("equation") > equation:
            stale.append("equation")
        for name in stale:
            if getattr(cls, name) is not vars(Model)[name]:
                setattr(cls, name, vars(Model)[name])
        cls._is_checked = False

    @abstractmethod
    def drift(self, *args: Any, **kwargs: Any) -> Floats:
        """The drift ``b(x, ...)``.

        Parameters
        ----------
        x : ndarray
            The states.
        *theta : float
            A subclass names each parameter that it uses.
        """

    def volatility(self, *args: Any, **kwargs: Any) -> Floats:
        """``sigma(x, ...)``, without ``eps``; 1 by default.

        Parameters
        ----------
        x : ndarray
            The states.
        *theta : float
            A subclass names each parameter that it uses.
        """
        return 1.0

    def structure(self, *args: Any, **kwargs: Any) -> Pearson | None:
        """The Pearson diffusion that ``coordinate`` follows, if it follows one.

        This is how a model declares closed forms: its moments, eigenpairs and exact
        law come from it. It is checked against `drift` and `volatility`, and is not
        inherited by a subclass that changes either, or the support.

        Parameters
        ----------
        *theta : float
            A subclass names each parameter that it uses, and ``eps``.

        Returns
        -------
        Pearson or None

        References
        ----------
        Forman, J. L. and Sorensen, M. (2008). The Pearson diffusions: a class of
        statistically tractable diffusion processes. Scandinavian Journal of Statistics
        35, 438-465.
        """
        return None

    def conditions(self, *args: Any, **kwargs: Any) -> dict[str, bool]:
        """What the parameters must satisfy, and whether they do.

        Parameters
        ----------
        *theta : float
            A subclass names each parameter that it uses, which may include ``eps``.

        Returns
        -------
        dict
            From each requirement, in words, to whether it holds.
        """
        return {}

    def from_linear(self, rate: float, z: float, drift: float, eps: float) -> Any:
        """The parameters at which ``Z`` has this rate, and this drift at ``z``."""
        return None

    def explicit_root(self, x: FloatArray, y: FloatArray, dt: float, eps: float) -> Any:
        """The root of Uchida's equation at equal steps, where a formula gives it."""
        return None

    @property
    def name(self) -> str:
        return type(self).__name__

    @cached_property
    def drift_names(self) -> tuple[str, ...]:
        return tuple(name for name in self._arguments[0] if name != "t")

    @cached_property
    def volatility_names(self) -> tuple[str, ...]:
        return tuple(name for name in self._arguments[1] if name != "t")

    @cached_property
    def _arguments(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What the drift, and the volatility, take after the state."""
        return argument_names(self.drift)[1:], argument_names(self.volatility)[1:]

    @cached_property
    def uses_time(self) -> bool:
        """Whether the drift or the volatility takes ``t``."""
        return any("t" in names for names in self._arguments)

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.drift_names + self.volatility_names))

    @cached_property
    def point_names(self) -> tuple[str, ...]:
        return (*self.param_names, *self.noise_names)

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        """The noise level of each state."""
        return ("eps",)

    @cached_property
    def noise_names(self) -> tuple[str, ...]:
        """The end of a point: the levels, then any correlations between the noises."""
        return self.level_names

    def noise_at(self, eps: float) -> dict[str, float]:
        """What a given ``eps`` says: each noise has that level, and is independent."""
        levels = dict.fromkeys(self.level_names, eps)
        return dict.fromkeys(self.noise_names, 0.0) | levels

    def holds_noise(self, known: Mapping[str, float]) -> bool:
        """Whether the noise is given, and not estimated."""
        return all(name in known for name in self.noise_names)

    def common_level(self, point: FloatArray) -> float:
        """The ``eps`` of Uchida's ``eps**2 K^-1 A K^-T``; 1 where the levels differ."""
        first, *others = self.pick(self.level_names, point)
        return float(first) if all(level == first for level in others) else 1.0

    def pick(self, names: Sequence[str], point: Floats) -> list[Floats]:
        """The entries of ``point`` with these names."""
        return [point[self.point_names.index(name)] for name in names]

    def _with_time(self, names: Sequence[str], point: Floats, t: Floats) -> Floats:
        if t is None:
            raise ModelError(
                f"{self.name} takes t, which is time, and this call serves only models "
                "that do not change with time. If t is a parameter, rename it."
            )
        return [t if name == "t" else self.pick([name], point)[0] for name in names]

    def b(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        """The drift at a point; a scalar where it does not depend on ``x``."""
        if self.uses_time:
            return self.drift(x, *self._with_time(self._arguments[0], point, t))
        return self.drift(x, *self.pick(self.drift_names, point))

    def sigma(self, x: Floats, point: Floats, t: Floats = None) -> Floats:
        """The volatility at a point, without ``eps``; may be a scalar."""
        if self.uses_time:
            return self.volatility(x, *self._with_time(self._arguments[1], point, t))
        return self.volatility(x, *self.pick(self.volatility_names, point))

    def pearson(self, point: Floats) -> Pearson | None:
        """`structure` at a point; a class's first is checked against its equation."""
        if not self._is_checked:
            self._check_structure()
            type(self)._is_checked = True
        return self._structure_at(point)

    def _structure_at(self, point: Floats) -> Pearson | None:
        return self.structure(*self.pick(argument_names(self.structure), point))

    def _check_structure(self) -> None:
        point = generic_point(self.point_names)
        if (pearson := self._structure_at(point)) is None:
            return
        x = Stretch.central(*self.support).inverse(np.linspace(-1.9, 2.1, 9))
        with np.errstate(all="ignore"):
            z = self.coordinate.value(x)
            variance = (point[-1] * self.sigma(x, point)) ** 2
            actual = self.coordinate.ito(x, self.b(x, point), variance)
        declared = pearson.drift(z), pearson.variance_rate(z)
        # The sizes of the terms, which may cancel.
        sizes = Pearson(*np.abs(pearson))
        scales = (
            sizes.intercept + sizes.rate * (np.abs(z) + sizes.level),
            sizes.variance_rate(np.abs(z)),
        )
        for role, ours, theirs, scale in zip(
            ("drift", "variance rate"), actual, declared, scales, strict=True
        ):
            if (wrong := np.abs(ours - theirs) > 1e-8 * scale + 1e-12).any():
                k = wrong.argmax()
                at = dict(zip(self.point_names, point.tolist(), strict=True))
                raise ModelError(
                    f"{self.name}.structure gives its coordinate a {role} of "
                    f"{theirs[k]:.6g} at x = {x[k]:.6g} and {at}, but drift and "
                    f"volatility give {np.broadcast_to(ours, x.shape)[k]:.6g}. "
                    "Correct structure, or leave it out."
                )

    def reduction(self, point: Floats) -> tuple[Coordinate, Pearson | None]:
        """A coordinate, which may depend on ``point``, and the diffusion it follows."""
        return self.coordinate, self.pearson(point)

    def linear_drift(self, point: Floats) -> Pearson | None:
        """A diffusion with the same conditional mean of ``X``, if one is known."""
        return self.pearson(point) if self.coordinate is IDENTITY else None

    def violations(self, point: Floats) -> list[str]:
        """The conditions on the parameters that fail at ``point``."""
        names = argument_names(self.conditions)
        if not set(names) <= set(self.point_names):
            # They are a parent's, about parameters that this model does not have.
            return []
        held = self.conditions(*self.pick(names, point))
        return [condition for condition, holds in held.items() if not holds]

    def named_values(self, params: Params, argument: str) -> dict[str, float]:
        """Some or all of the parameters by name; a bare sequence is in model order."""
        if isinstance(params, Mapping | pd.Series):
            given = dict(params.items())
        else:
            values = np.atleast_1d(params)
            if len(values) - len(self.param_names) not in (0, 1):
                raise ModelError(
                    f"{argument} has {len(values)} values, but {self.name} takes "
                    f"{list(self.param_names)}. Give a dict by name."
                )
            given = dict(zip(self.point_names, values, strict=False))
        if unknown := [name for name in given if name not in self.point_names]:
            raise ModelError(
                f"{argument} names {unknown}, but {self.name} takes "
                f"{list(self.param_names)}, and for its noise {list(self.noise_names)}."
            )
        return {
            name: as_number(name, value, positive=name == "eps")
            for name, value in given.items()
        }

    def point(self, params: Params, eps: float | None = None) -> FloatArray:
        """Check a user's parameters. ``eps`` overrides one that ``params`` holds."""
        if isinstance(params, Mapping | pd.Series):
            # A fit to noisy rows has one more, which is no part of the process.
            extra = {"noise", "measurement_noise"} - set(self.point_names)
            params = {k: v for k, v in params.items() if k not in extra}
        values = self.named_values(params, "params")
        if eps is not None:
            values["eps"] = as_number("eps", eps, positive=True)
        if missing := [name for name in self.point_names if name not in values]:
            raise ModelError(
                f"{self.name} needs a value for {missing}: add it to params"
                + (" or pass eps=." if "eps" in missing else ".")
            )
        point = np.array([values[name] for name in self.point_names])
        if failed := self.violations(point):
            raise ModelError(f"{self.name} needs {' and '.join(failed)}, got {values}.")
        return point

    def simulate(
        self,
        params: Params,
        *,
        x0: float,
        nobs: int,
        dt: float | Sequence[float] | FloatArray,
        eps: float | None = None,
        paths: int | None = None,
        rng: Seed = None,
        t0: float = 0.0,
    ) -> Any:
        """Simulate, from the exact law where it is known and else by sub-steps.

        Parameters
        ----------
        params : dict, Series or sequence
            The parameters, such as ``fit.params``. It may hold ``eps``.
        x0 : float
            The state at time ``t0``.
        nobs : int
            The number of steps.
        dt : float or array_like
            The length of every step, or of each.
        eps : float, optional
            The noise level. It overrides the one in ``params``.
        paths : int, optional
            The number of paths.
        rng : int or numpy.random.Generator, optional
            The seed or source of the random numbers.
        t0 : float
            The time of the first row.

        Returns
        -------
        Series or DataFrame
            ``nobs + 1`` rows indexed by time; with ``paths``, a column a path.

        References
        ----------
        Kloeden, P. E. and Platen, E. (1992). Numerical Solution of Stochastic
        Differential Equations. Springer.

        Examples
        --------
        >>> from eigenmef.models import Tan
        >>> Tan().simulate([2.0], eps=0.05, x0=0.5, nobs=10, dt=0.1, paths=3).shape
        (11, 3)
        """
        return simulate(self, self.point(params, eps), x0, nobs, dt, paths, rng, t0)

    def eigenvalues(
        self, params: Params, eps: float | None = None, count: int = 1
    ) -> FloatArray:
        """The smallest positive ``lambda`` in ``L phi = -lambda phi``.

        The generator is ``L phi = b phi' + (eps sigma)**2 phi'' / 2``. The values
        come from a closed form where there is one, and else from the
        Sturm-Liouville problem. A model with no stationary law, or with fewer than
        ``count`` discrete eigenvalues, raises `ModelError`.

        Parameters
        ----------
        params : dict, Series or sequence
            The parameters, such as ``fit.params``. It may hold ``eps``.
        eps : float, optional
            The noise level. It overrides the one in ``params``.
        count : int
            How many, up to 20.

        Returns
        -------
        ndarray
            In increasing order.

        References
        ----------
        Kessler, M. and Sorensen, M. (1999). Estimating equations based on
        eigenfunctions for a discretely observed diffusion process. Bernoulli 5,
        299-314.

        Examples
        --------
        >>> from eigenmef.models import RadialOU
        >>> RadialOU().eigenvalues({"theta": 10}, eps=0.1, count=3)
        array([2., 4., 6.])
        """
        return eigenvalues(self, self.point(params, eps), count)

    def eigenfunctions(
        self, x: Floats, params: Params, eps: float | None = None, count: int = 1
    ) -> FloatArray:
        """The eigenfunctions at ``x``, a row for each of `eigenvalues`.

        Each has unit variance under the stationary law, and is positive at the top
        of the state space.

        Parameters
        ----------
        x : float or array_like
            States inside the state space.
        params : dict, Series or sequence
            The parameters, such as ``fit.params``. It may hold ``eps``.
        eps : float, optional
            The noise level. It overrides the one in ``params``.
        count : int
            How many, up to 20.

        Returns
        -------
        ndarray
            Shaped ``(count, *x.shape)``.

        References
        ----------
        Kessler, M. and Sorensen, M. (1999). Estimating equations based on
        eigenfunctions for a discretely observed diffusion process. Bernoulli 5,
        299-314.

        Examples
        --------
        >>> from eigenmef.models import Vasicek
        >>> Vasicek().eigenfunctions([1, 3], {"kappa": 2, "mu": 1}, eps=2)
        array([[0., 2.]])
        """
        return eigenfunctions(self, self.point(params, eps), count, x)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.equation}>"
