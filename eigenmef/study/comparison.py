"""Several models on one series."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from eigenmef._seeds import as_generator
from eigenmef._types import Seed
from eigenmef.estimation import Estimator, MaximumLikelihood
from eigenmef.estimation.plan import read_for
from eigenmef.exceptions import DataError, ModelError
from eigenmef.hypothesis import SpecificationTest
from eigenmef.results import FitResults
from eigenmef.results.likelihood_ratio import check_same_transitions
from eigenmef.results.transitions import has_known_law
from eigenmef.sample import Sample
from eigenmef.study.attempts import Cells
from eigenmef.study.ledger import Ledger
from eigenmef.study.publishing import MEANINGS, meanings
from eigenmef.study.tasks import (
    FitTask,
    GivenFit,
    as_estimator,
    eps_last,
    fit_note,
    interval_level,
    numbered,
)
from eigenmef.study.workers import Workers

_FILTERED = (
    "The likelihood is the filter's normal one, which is exact only for a Gaussian "
    "model."
)
_BY_PARAMETER = ("fixed", "start_params")


def compare(
    models: Any,
    data: Any = None,
    *,
    specification: bool = True,
    rng: Seed = 0,
    intervals: bool = False,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Fit several models to one series, and set the results side by side.

    Parameters
    ----------
    models : list or dict of Model, Estimator or FitResults
        A bare model is fitted by `MaximumLikelihood`, so that the criteria rank
        maxima. An estimator or a fit is used as given. A dict's keys label the rows;
        otherwise the models' names do.
    data : Series, DataFrame or array_like, optional
        The levels; by default, those of the fits. Every model sees the same
        transitions, and a fit of any others is refused.
    specification : bool
        Whether to run `SpecificationTest` on each fit that it can test.
    rng : int or numpy.random.Generator
        The seed of that test, the same for every model.
    intervals, alpha, n_jobs, progress
        As in `by_column`.
    **options
        For each ``fit``. ``fixed`` and ``start_params`` are dicts by parameter,
        which apply to each model that has it, or dicts of such dicts by label.

    Returns
    -------
    DataFrame
        A row for each model: ``nobs``, each estimate and its standard error
        (``kappa``, ``kappa_se``, ...), ``llf``, ``aic``, ``bic``, ``spec_pvalue``,
        ``observed``, ``cov_type``, ``warning`` and ``error``. `estimates_table` sets
        it for a paper.

    Examples
    --------
    >>> from eigenmef.models import CIR, Vasicek
    >>> truth = {"kappa": 1.0, "mu": 0.05, "eps": 0.15}
    >>> path = CIR().simulate(truth, x0=0.05, nobs=2520, dt=1 / 252, rng=0)
    >>> compare([Vasicek(), CIR()], path)["bic"].idxmin()
    'CIR'
    """
    workers, level = Workers(n_jobs, progress), interval_level(intervals, alpha)
    entries = {
        label: each.bound_to(data)
        if isinstance(each, Estimator) and data is not None
        else each
        for label, each in _labelled(models).items()
    }
    estimators = {k: v for k, v in entries.items() if isinstance(v, Estimator)}
    if options and not estimators:
        raise ModelError(f"{list(options)} cannot apply to fits that are made already.")
    shares = {
        name: _shared_out(name, options[name], estimators)
        for name in _BY_PARAMETER
        if options.get(name) is not None
    }
    tasks = [
        GivenFit(each, level)
        if isinstance(each, FitResults)
        else FitTask(
            each, options | {k: v[label] for k, v in shares.items()}, level, True
        )
        for label, each in entries.items()
    ]
    sample = _common_sample(dict(zip(entries, tasks, strict=True)), data)
    specification = specification and any(
        has_known_law(task.estimator.model, sample) for task in tasks
    )
    seed = _seed(rng) if specification else None
    index = pd.Index(list(entries), name="model", tupleize_cols=False)
    optional = max((task.optional for task in tasks), key=len)
    if any(set(optional) & set(t.names) for t in tasks if not t.optional):
        optional = []
    ledger = Ledger(_columns(tasks, specification), index, "model", optional)
    workers.fill(
        ledger,
        range(len(tasks)),
        _each_model,
        lambda some: ([tasks[row] for row in some], sample, seed),
    )
    frame = ledger.close()
    fitted = [(task.estimator.model, sample) for task in tasks]
    frame.attrs[MEANINGS] = dict(zip(map(str, entries), meanings(fitted), strict=True))
    return frame


def _common_sample(tasks: Mapping[Any, FitTask], data: Any) -> Sample:
    """The transitions that every row's likelihood is a density of."""
    if len({len(task.estimator.model.level_names) for task in tasks.values()}) > 1:
        raise ModelError(
            "The models describe different numbers of series, so their likelihoods do "
            "not compare. Give compare only models of the same columns."
        )
    samples = {
        repr(label): task.results.sample
        for label, task in tasks.items()
        if isinstance(task, GivenFit)
    }
    if data is not None:
        # One clock for all: it needs a dt unless every model has its eps.
        readers = [task for task in tasks.values() if not isinstance(task, GivenFit)]
        reader = min(readers, key=lambda task: "eps" in task.plan.known, default=None)
        model = next(iter(tasks.values())).estimator.model
        read = reader.read(data) if reader else read_for(model, data, None)
        samples = {"data": read} | samples
    if not samples:
        raise DataError("compare needs data, as in compare([Vasicek(), CIR()], data).")
    (first, sample), *others = samples.items()
    for label, other in others:
        check_same_transitions(sample, other, f"{first} and {label}")
    return sample


def _each_model(
    tasks: list[FitTask], sample: Sample, seed: int | None
) -> list[Iterator[Cells]]:
    def cells(task: FitTask) -> Iterator[Cells]:
        fit = yield from task.cells(sample)
        if cautions := _cautions(fit, task.alpha):
            yield {"warning": cautions}
        if seed is not None and has_known_law(fit.diffusion, sample):
            yield {"spec_pvalue": SpecificationTest(fit).run(rng=seed).pvalue}

    return [cells(task) for task in tasks]


def _cautions(fit: FitResults, alpha: float | None) -> str:
    """What makes a row's likelihood a poor guide to its rank."""
    notes = fit._notes if fit.observed == "points" else [_FILTERED]
    return " ".join(filter(None, [fit_note(fit, alpha), *notes]))


def _labelled(models: Any) -> dict[Any, Estimator | FitResults]:
    def entry(given: Any, key: Any) -> Any:
        if isinstance(given, FitResults):
            return given
        return as_estimator(given, f"models[{key!r}]", default=MaximumLikelihood)

    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ModelError(
            "models must be a list or a dict of at least one model, as in "
            f"compare([Vasicek(), CIR()], data); got a {type(models).__name__}."
        )
    if isinstance(models, Mapping):
        return {key: entry(given, key) for key, given in models.items()}
    entries = [entry(given, place) for place, given in enumerate(models)]
    used = [getattr(each, "estimator", each) for each in entries]
    maxima = {each.label for each in used if isinstance(each, MaximumLikelihood)}
    # Beside the same model's maximum, another estimator goes by its name.
    labels = numbered(
        f"{each.label}, {type(each).__name__}"
        if each.label in maxima and not isinstance(each, MaximumLikelihood)
        else each.label
        for each in used
    )
    return dict(zip(labels, entries, strict=True))


def _shared_out(
    argument: str, given: Any, estimators: Mapping[Any, Estimator]
) -> dict[Any, Any]:
    """Each model's part of an option that is given by parameter or by label."""
    if not isinstance(given, Mapping | pd.Series):
        raise ModelError(f"{argument} must be a dict by name, got {given!r}.")
    given = dict(given.items())
    if any(isinstance(value, Mapping | pd.Series) for value in given.values()):
        allowed = list(estimators)
        shares = {label: given.get(label) for label in estimators}
    else:
        names = {label: each.model.point_names for label, each in estimators.items()}
        allowed = list(dict.fromkeys(name for own in names.values() for name in own))
        shares = {
            label: {name: given[name] for name in own if name in given}
            for label, own in names.items()
        }
    if unknown := [key for key in given if key not in allowed]:
        raise ModelError(f"{argument} names {unknown}, but may only name {allowed}.")
    return shares


def _columns(tasks: list[FitTask], specification: bool) -> list[str]:
    columns = tasks[0].columns_for(eps_last(n for task in tasks for n in task.names))
    if specification:
        columns.insert(columns.index("observed"), "spec_pvalue")
    return columns


def _seed(rng: Any) -> int:
    """A whole number, since a generator's draws would depend on who shares it."""
    generator = as_generator(rng)
    return int(rng if isinstance(rng, Integral) else generator.integers(2**63))
