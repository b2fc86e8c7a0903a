"""How a process moves in a step: its moments, density and draws.

The names here serve a diffusion of one state; the other laws are imported from their
files, which are listed last. ``model`` is anything that meets `Process`, and ``point``
is the array of its parameters, then ``eps``.
``start`` and ``end`` are arrays of states; ``steps`` is one length, or one for each.

At one point
------------
``log_density(model, point, start, end, steps)``
    The log density of each transition, in the unit of the state.
``normal_scores(model, point, start, end, steps)``
    The normal quantile of each transition's distribution function.
``density_name(model, point)``, ``has_exact_law(model, point)``
    Which density that is, in words for a summary; whether it is a closed form.
``state_residuals(model, point, start, end, steps)``
    Each end less its conditional mean, and that over its standard deviation.
``predictive(model, point, x0, times, probabilities)``
    The mean, and a row of quantiles for each probability, at increasing times.
``simulate``, ``eigenvalues``, ``eigenfunctions``
    What the methods of a model with these names call.

For a likelihood
----------------
``density = TransitionDensity(model, point, start, end, steps)`` freezes the grid and
each step's method at ``point``, for exact and numerical laws alike.

``density(other)``
    The log density of every transition at any point. It is smooth in the point, so
    finite differences are safe; complex steps are not. It is never NaN and does not
    warn: where the model is undefined at the data it is ``-inf``.
``density.strain``
    The work spent so far on transitions that no method serves well. It grows fast
    where the model is far from the data, and a search should then give up.
``density.name``, ``density.is_exact``
    As `density_name` and `has_exact_law`, at ``point``.

For estimating equations
------------------------
``moments = conditional_moments(model, point, start, end, steps, order)`` serves
``moments.coordinate`` of the state. ``moments.at(points)(start, end, steps)`` gives
each end less its mean, and the cumulants from the second on, at each of ``points``.

Closed forms
------------
`Pearson` is a diffusion with a linear drift and a quadratic variance, and
`decayed_time` the integral in its moments. A `Coordinate` is a change of variable in
which a model may be one. `Stretch` maps a state space onto the line.

The files
---------
``process``, ``coordinates``
    What a law asks of a model, and changes of variable.
``exact``, ``chisquare``, ``pearson``
    Closed forms.
``generator``
    The generator of any model, as one table. ``chain`` holds its finite volumes, and
    ``expansion`` and ``small_noise`` its two asymptotic laws.
``density``, ``forecast``, ``spectrum``, ``passage``
    The uses of those three. ``origins`` forecasts from many states at once.
``moments``, ``grid``
    Conditional cumulants. They are smooth in the state at any step and noise, so a few
    splines give them ten times more quickly than the finite volumes do.
``simulation``, ``scheme``, ``recursion``
    Draws.
``linear_system``
    The exact law of several states with a linear drift.
``closure``, ``splitting``
    The moments, and the paths, of any system or model with ``t``. ``gaussian`` has the
    exact law of one state with ``t``, where that is normal.
``latent``
    Jumps and stochastic volatility; the folder has its own map.
"""

from eigenmef.laws.coordinates import (
    IDENTITY,
    LOG,
    RECIPROCAL,
    SINE,
    SQUARE,
    Coordinate,
    Stretch,
    power,
)
from eigenmef.laws.density import (
    TransitionDensity,
    density_name,
    has_exact_law,
    log_density,
    normal_scores,
)
from eigenmef.laws.forecast import predictive
from eigenmef.laws.moments import (
    Differences,
    GridMoments,
    Moments,
    Residuals,
    conditional_moments,
    linearizing_coordinate,
    state_residuals,
)
from eigenmef.laws.pearson import Pearson, decayed_time
from eigenmef.laws.process import Process
from eigenmef.laws.simulation import simulate
from eigenmef.laws.spectrum import eigenfunctions, eigenvalues

__all__ = [
    "IDENTITY",
    "LOG",
    "RECIPROCAL",
    "SINE",
    "SQUARE",
    "Coordinate",
    "Differences",
    "GridMoments",
    "Moments",
    "Pearson",
    "Process",
    "Residuals",
    "Stretch",
    "TransitionDensity",
    "conditional_moments",
    "decayed_time",
    "density_name",
    "eigenfunctions",
    "eigenvalues",
    "has_exact_law",
    "linearizing_coordinate",
    "log_density",
    "normal_scores",
    "power",
    "predictive",
    "simulate",
    "state_residuals",
]
