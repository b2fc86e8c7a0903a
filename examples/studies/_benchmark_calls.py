"""The public calls that the benchmark times, each beside its peers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import _benchmark_peers as peers
import numpy as np
import pandas as pd
from _benchmark_data import (
    CIR_POINT,
    DT,
    LOGNORMAL,
    SEASONAL,
    TYPED_CIR,
    TYPED_WELL,
    VAN_DER_POL,
    WELL_POINT,
)

import eigenmef as em
from eigenmef import EigenMEF, MaximumLikelihood, models
from eigenmef.models import CIR, CKLS, Vasicek

GEOMETRIC_POINT = (0.005, 0.1)
OU = "OrnsteinUhlenbeck"

#: Takes the data, does any set-up that is not timed, and returns the timed call.
Setup = Callable[[Any], Callable[[], Any]]


class Peer(NamedTuple):
    """Above ``quick_rows`` it runs only on request, and above ``most_rows`` never."""

    setup: Setup
    quick_rows: int = 10**6
    most_rows: int = 10**6


class Call(NamedTuple):
    name: str
    ours: Setup
    peers: dict[str, Peer] = {}
    data: str = "CIR"
    most_rows: int = 10**6
    fewest_rows: int = 0


def step(data: Any) -> float | None:
    return DT if isinstance(data, np.ndarray) else None


def direct(function: Callable[[Any], Any]) -> Setup:
    return lambda data: lambda: function(data)


def after(first: Callable[[Any], Any], then: Callable[[Any], Any]) -> Setup:
    """Time ``then`` alone, on a fresh result, so that nothing is cached."""
    return lambda data: direct(then)(first(data))


def peer(function: Callable[..., Any], *arguments: Any, **limits: int) -> Peer:
    """Peers get a bare array, whatever we get."""
    return Peer(after(np.array, lambda x: function(x, *arguments)), **limits)


def fit(model: Any, estimator: Any = EigenMEF, **options: Any) -> Callable[[Any], Any]:
    return lambda data: estimator(model).fit(data, dt=step(data), **options)


def errors(model: Any, estimator: Any = EigenMEF, **options: Any) -> Setup:
    return direct(lambda data: fit(model, estimator, **options)(data).bse)


def diffusion_test(data: Any, **options: Any) -> Any:
    return em.DiffusionHypothesisTest(data, step(data), **options).run()


def summary_text(result: Any) -> str:
    return str(result.summary())


def kernel_curves(bandwidth_share: float | None) -> Setup:
    def setup(data: Any) -> Callable[[], Any]:
        states = np.linspace(np.min(data), np.max(data), 200)
        width = bandwidth_share and bandwidth_share * np.ptp(states)

        def call() -> Any:
            kernel = em.KernelDiffusion(data, step(data), bandwidth=width).fit()
            return kernel.drift(states), kernel.volatility(states)

        return call

    return setup


def batch(function: Any, task: Any, *arguments: Any, **options: Any) -> Setup:
    return direct(
        lambda data: function(
            task, data, *arguments, dt=step(data), progress=False, **options
        )
    )


def pymle(name: str, ours: Any, density: str, quick_rows: int = 10**6) -> Any:
    """It starts at the regression's estimates, or 20% from them."""

    def starting_at(share: float) -> Peer:
        def setup(data: Any) -> Callable[[], Any]:
            x, start = np.array(data), share * fit(ours)(data).point
            return lambda: peers.pymle_fit(x, name, density, start)

        return Peer(setup, quick_rows)

    label = f"pymle {density}"
    return {label: starting_at(1.2), f"{label}, fair start": starting_at(1)}


def simulations(label: str, paths: int | None, most_rows: int) -> list[Call]:
    def call(title: str, model: Any, point: Any, name: str, **others: Peer) -> Call:
        def ours(data: Any) -> Any:
            return model.simulate(
                point, x0=point[1], nobs=len(data), dt=DT, paths=paths, rng=0
            )

        theirs = peer(peers.pymle_paths, name, point, paths or 1, quick_rows=5000)
        rivals = {"pymle": theirs, **others}
        return Call(
            f"simulate {title}, {label}", direct(ours), rivals, "well", most_rows
        )

    def one_step(x: Any) -> Any:
        return peers.pymle_paths(x, OU, CIR_POINT, paths or 1, sub_step=1)

    euler = {"pymle, no sub-steps": peer(one_step, quick_rows=5000)}
    sdepy = peer(peers.sdepy_paths, paths or 1, quick_rows=5000)
    geometric = models.GeometricBrownianMotion()
    return [
        call("Vasicek", Vasicek(), CIR_POINT, OU, **euler),
        call("CIR", CIR(), CIR_POINT, "CIR", sdepy=sdepy),
        call("geometric", geometric, GEOMETRIC_POINT, "GeometricBM"),
        call("double well", models.DoubleWell(), WELL_POINT, "well"),
    ]


def windows(model: Any, window: int, expanding: bool = False) -> Call:
    return Call(
        f"{'expanding' if expanding else 'rolling'} {model.name}, window {window:,}",
        batch(em.rolling, model, window, expanding=expanding),
        {"RollingOLS": peer(peers.rolling_ols, window, expanding, quick_rows=10**5)},
        most_rows=5000 if expanding else 10**6,
        fewest_rows=window + 1,
    )


def latent(kind: str, model: Any, rivals: dict[str, Peer]) -> Call:
    return Call(f"likelihood, {kind}", errors(model, MaximumLikelihood), rivals, kind)


def jump_peer(sizes: str) -> dict[str, Peer]:
    timed = peer(peers.jump_estimator, sizes, quick_rows=10**5)
    return {"jump-diffusion-estimation": timed}


def slow(function: Callable[[Any], Any]) -> Peer:
    return peer(function, quick_rows=0, most_rows=5000)


def passage(**options: Any) -> Setup:
    """Vasicek's, over the distance and the horizon that the peer solves."""
    return after(
        fit(Vasicek(), **options),
        lambda result: result.first_passage(
            result.params["mu"],
            1 / result.params["kappa"],
            x0=result.params["mu"] - result.eps / result.params["kappa"] ** 0.5,
        ),
    )


AUTOREG = {"AutoReg": peer(lambda x: peers.autoreg(x).bse)}
AUTOREG_SUMMARY = {"AutoReg": Peer(after(peers.autoreg, summary_text))}
KRAMERS_MOYAL = {"kramersmoyal": peer(peers.kramers_moyal)}
PYDDM, VAR = {"PyDDM": peer(peers.ddm_passage)}, {"VAR": peer(peers.var)}

CALLS = [
    Call("fit Vasicek", errors(Vasicek()), pymle(OU, Vasicek(), "Euler") | AUTOREG),
    Call(
        "fit CIR",
        errors(CIR()),
        pymle("CIR", CIR(), "Euler") | pymle("CIR", CIR(), "Exact", 10**5) | AUTOREG,
    ),
    Call("fit typed CIR", errors(TYPED_CIR), pymle("CIR", CIR(), "Kessler")),
    Call(
        "fit typed double well",
        errors(TYPED_WELL),
        pymle("well", TYPED_WELL, "Kessler", 10**5),
        "well",
    ),
    Call("fit CKLS", errors(CKLS())),
    Call(
        "fit CIR, optimal order 2",
        errors(CIR(), lambda model: EigenMEF(model, weights="optimal", order=2)),
    ),
    Call(
        "fit noisy Vasicek",
        errors(Vasicek(), observed="noisy"),
        {"SARIMAX": peer(peers.sarimax, quick_rows=5000)},
        "noisy",
    ),
    Call("fit two series", errors(models.MultivariateOU()), VAR, "two series"),
    Call("fit ten series", errors(models.MultivariateOU()), VAR, "ten series"),
    Call(
        "fit Van der Pol",
        direct(
            lambda data: EigenMEF(VAN_DER_POL).fit(data, dt=peers.VAN_DER_POL_STEP).bse
        ),
        {"StochasticForceInference": slow(peers.force_inference)},
        "Van der Pol",
    ),
    Call("fit seasonal", errors(SEASONAL), data="seasonal"),
    Call(
        "likelihood, CIR",
        errors(CIR(), MaximumLikelihood),
        pymle("CIR", CIR(), "Exact", 10**5),
    ),
    Call(
        "likelihood, typed CIR",
        errors(TYPED_CIR, MaximumLikelihood),
        pymle("CIR", CIR(), "AitSahalia", 10**5) | pymle("CIR", CIR(), "chain"),
    ),
    latent("Merton", models.Merton(), jump_peer("NormalJump")),
    latent("Kou", models.Kou(), jump_peer("KouJump")),
    latent("Heston", models.Heston(), {"svolfit": slow(peers.svolfit)}),
    latent("lognormal", LOGNORMAL, {"stochvol": slow(peers.stochvol)}),
    latent("Bates", models.Bates(), {}),
    Call(
        "first passage, known parameters",
        passage(fixed={"kappa": 1, "mu": 1, "eps": 1}),
        PYDDM,
        most_rows=5000,
    ),
    Call("first passage, with intervals", passage(), PYDDM, "noisy", most_rows=5000),
    Call(
        "diffusion test",
        direct(lambda data: diffusion_test(data).pvalue),
        {"q_ratio": peer(peers.q_ratio)},
    ),
    Call(
        "diffusion test, Kanaya",
        direct(lambda data: diffusion_test(data, method="kanaya").pvalue),
        {"direct sum": peer(peers.kanaya_direct, most_rows=5000)},
    ),
    Call("Markov test", direct(lambda d: em.MarkovTest(d, step(d)).run().pvalue)),
    Call("kernel, given bandwidth", kernel_curves(0.03), KRAMERS_MOYAL),
    Call("kernel, default bandwidth", kernel_curves(None), KRAMERS_MOYAL),
    *simulations("one path", None, 10**6),
    *simulations("1,000 paths", 1000, 5000),
    windows(Vasicek(), 200),
    windows(CIR(), 200),
    windows(CIR(), 1000),
    windows(CIR(), 200, expanding=True),
    Call(
        "backtest CIR, refitted 20 times",
        lambda data: batch(em.backtest, CIR(), len(data) // 5, step=len(data) // 25)(
            data
        ),
    ),
    Call("compare three models", batch(em.compare, [Vasicek(), CIR(), CKLS()])),
    Call(
        "by_column, ten columns",
        after(
            lambda data: pd.DataFrame(dict.fromkeys(range(10), data)),
            lambda frame: em.by_column(CIR(), frame, dt=DT, progress=False),
        ),
    ),
    Call("summary of a fit", after(fit(CIR()), summary_text), AUTOREG_SUMMARY),
    Call("summary of a test", after(diffusion_test, summary_text), AUTOREG_SUMMARY),
]

#: A fit of each family, and its data.
FAMILIES = {
    "CIR": (fit(CIR()), "CIR"),
    "CKLS, by likelihood": (fit(CKLS(), MaximumLikelihood), "CIR"),
    "noisy Vasicek": (fit(Vasicek(), observed="noisy"), "noisy"),
    "typed double well": (fit(TYPED_WELL), "well"),
    "Kou": (fit(models.Kou(), MaximumLikelihood), "Kou"),
    "Heston": (fit(models.Heston(), MaximumLikelihood), "Heston"),
    "Bates": (fit(models.Bates(), MaximumLikelihood), "Bates"),
    "two series": (fit(models.MultivariateOU()), "two series"),
    "ten series": (fit(models.MultivariateOU()), "ten series"),
    "Van der Pol": (fit(VAN_DER_POL), "Van der Pol"),
    "seasonal": (fit(SEASONAL), "seasonal"),
}

#: What follows a fit. A call that a family lacks or refuses is left blank.
FOLLOWING: dict[str, Callable[[Any], Any]] = {
    "summary": summary_text,
    "conf_int": lambda result: result.conf_int(),
    "forecast": lambda result: result.forecast(252),
    "plot_forecast": lambda result: result.plot_forecast(252).canvas.draw(),
    "plot_diagnostics": lambda result: result.plot_diagnostics().canvas.draw(),
    "plot_jumps": lambda result: result.plot_jumps().canvas.draw(),
    "plot_volatility": lambda result: result.plot_volatility().canvas.draw(),
    "SpecificationTest": lambda result: summary_text(
        em.SpecificationTest(result).run()
    ),
    "BreakTest": lambda result: summary_text(em.BreakTest(result).run()),
}
