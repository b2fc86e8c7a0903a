"""The laws of a diffusion with jumps, a hidden variance, or both.

``step`` is the diffusion's own move, and ``mixture`` that with ``jumps``. ``variance``
is the hidden process, and ``chain`` its form on a grid. ``filter`` puts them together
as a likelihood, and ``posterior`` reads the filter. ``paths`` draws.
"""

from eigenmef.laws.latent.filter import Filter
from eigenmef.laws.latent.jumps import DoubleExponentialJumps, Jumps, NormalJumps
from eigenmef.laws.latent.mixture import mean_effect
from eigenmef.laws.latent.paths import Paths
from eigenmef.laws.latent.posterior import Hidden, Posterior, Prediction
from eigenmef.laws.latent.process import LatentProcess, Rows
from eigenmef.laws.latent.variance import (
    LogNormalVariance,
    SquareRootVariance,
    Variance,
)

__all__ = [
    "DoubleExponentialJumps",
    "Filter",
    "Hidden",
    "Jumps",
    "LatentProcess",
    "LogNormalVariance",
    "NormalJumps",
    "Paths",
    "Posterior",
    "Prediction",
    "Rows",
    "SquareRootVariance",
    "Variance",
    "mean_effect",
]
