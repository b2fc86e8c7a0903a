"""The ways in which a series may be observed, and how residuals tell them apart.

Errors of measurement and averaging both make the residuals a moving average of order
one: the first with a negative correlation, the second with 1/4 (Working 1960).
"""

from __future__ import annotations

from copy import copy

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.inference.dependence import MEANS_CORRELATION, lagged_residual_test
from eigenmef.models import Model
from eigenmef.sample import Sample

POINTS, NOISY, AVERAGES = OBSERVED = ("points", "noisy", "averages")
_SIGNS = {
    NOISY: "quotes with errors of measurement do (a move tends to be taken back)",
    AVERAGES: "means over each period do (a move tends to carry on)",
}
DOUBT_NOTE = (
    "The rows are taken as points, but may be means over each period: the data cannot "
    'tell. The interval of eps allows for both. Pass observed="points" or "averages".'
)
SEASON_CURE = (
    " With t, such rows need one state on the whole line, a drift that is linear in it "
    "and a volatility that is free of it. Fit such a model, to the logarithm if the "
    "volatility grows with the level."
)
#: The true ``eps`` over that which means show when taken as points, at short steps.
EPS_OF_MEANS = 1.5**0.5

_FEWEST_TRANSITIONS = 40
# In errors. Points pass for noisy once in 400 samples, and for means once in 160.
_NOISY_SCORE, _AVERAGES_SCORE = -2.8, 2.5
# The most correlation that any moving average of order one has.
_LARGEST = 0.5


def apparent_kind(
    sample: Sample, std_resid: FloatArray, levels: FloatArray | None = None
) -> tuple[str, bool]:
    """What the residuals of a fit to points show the rows to be.

    Also whether averages are the likelier, which a short series cannot establish.
    ``levels`` stand in for the rows, where those follow a season too.
    """
    if sample.nobs < _FEWEST_TRANSITIONS:
        return POINTS, False
    follows = np.diff(sample.positions) == 1 if sample.left_out else None
    levels = sample.start if levels is None else levels
    slope, error = lagged_residual_test(std_resid, levels, follows)
    if slope < _NOISY_SCORE * error:
        return NOISY, False
    # Nearer a mean's correlation than a point's, and not clearly short of it.
    lowest = max(MEANS_CORRELATION / 2, MEANS_CORRELATION - 4 * error)
    is_likelier = lowest < slope < _LARGEST + _AVERAGES_SCORE * error
    is_shown = is_likelier and slope > _AVERAGES_SCORE * error
    return (AVERAGES if is_shown else POINTS), is_likelier


def correction_note(kind: str) -> str:
    return (
        f"The rows behave as {_SIGNS[kind]}, and the estimates allow for that. "
        'fit(data, observed="points") takes them at face value.'
    )


def failure_note(kind: str) -> str:
    return (
        f"The rows behave as {_SIGNS[kind]}, but this model has no such fit to them. "
        "They are taken as points, which biases the estimates."
    )


def refusal(kind: str, is_gaussian: bool) -> str:
    """For a model with ``t``, whose fit to points would be biased."""
    cure = " A season that the model leaves out looks the same, so check its drift."
    return (
        f"The rows behave as {_SIGNS[kind]}, but this model has no such fit to them."
        f'{cure if is_gaussian else SEASON_CURE} Or pass observed="points" to take '
        "them at face value, which biases the rate and eps."
    )


def suspicion_note(kind: str, model: Model, is_eigenmef: bool) -> str:
    argument = "base" if model.needs_likelihood else "model"
    call = "fit" if is_eigenmef else f"EigenMEF({argument}).fit"
    return (
        f"The rows are taken as points, but behave as {_SIGNS[kind]}, which biases "
        f'the estimates. {call}(data, observed="{kind}") allows for that.'
    )


def noise_name(model: Model) -> str:
    """The label of the errors' deviation, which gives way to a model's own."""
    return "measurement_noise" if "noise" in model.param_names else "noise"


def with_noise(model: Model) -> Model:
    """A copy whose points hold the errors' deviation, just before ``eps``."""
    noisy, names = copy(model), (*model.param_names, noise_name(model))
    vars(noisy).update(param_names=names, point_names=(*names, "eps"), _exact=model)
    for cached in "levels", "correlations":
        vars(noisy).pop(cached, None)
    return noisy


def without_noise(model: Model) -> Model:
    """Undoes `with_noise`."""
    return vars(model).get("_exact", model)
