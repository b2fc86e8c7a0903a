"""What a user would call instead of eigenmef. Each imports its package when it runs."""

import contextlib
import io
import shutil
import subprocess
from typing import Any

import numpy as np
from _benchmark_data import CIR_POINT, DT, TYPED_WELL, VAN_DER_POL_STEP

STOCHVOL = """
returns <- scan(file("stdin"), quiet = TRUE)
library(stochvol)
cat(sum(system.time(svsample(returns, draws = 10000, quiet = TRUE))[1:2]))
"""


class Seconds(float):
    """The CPU time that another process reports, which leaves out its start."""


def pymle_model(name: str) -> Any:
    import _pymle
    from pymle import models

    return _pymle.Bridged(TYPED_WELL) if name == "well" else getattr(models, name)()


def pymle_fit(x: Any, name: str, density: str, start: Any) -> Any:
    """The exact and Ait-Sahalia densities get its default minimizer."""
    import _pymle

    if density == "chain":
        return _pymle.fit_chain(pymle_model(name), x, DT, start)
    fast = density not in ("Exact", "AitSahalia")
    return _pymle.fit(pymle_model(name), density, x, DT, start, fast)


def pymle_paths(x: Any, name: str, point: Any, paths: int, **options: Any) -> Any:
    from pymle.sim.Simulator1D import Simulator1D

    model = pymle_model(name)
    model.params = np.array(point)
    return Simulator1D(point[1], len(x), DT, model, **options).sim_path(paths)


def sdepy_paths(x: Any, paths: int) -> Any:
    import sdepy

    kappa, mu, eps = CIR_POINT
    process = sdepy.cox_ingersoll_ross_process(
        paths=paths, x0=mu, theta=mu, k=kappa, xi=eps
    )
    return process(DT * np.arange(len(x) + 1))


def autoreg(x: Any) -> Any:
    from statsmodels.tsa.ar_model import AutoReg

    return AutoReg(np.asarray(x), 1).fit()


def sarimax(x: Any) -> Any:
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    model = SARIMAX(x, order=(1, 0, 0), trend="c", measurement_error=True)
    return model.fit(disp=False).bse


def var(x: Any) -> Any:
    from statsmodels.tsa.api import VAR

    return VAR(x).fit(1).bse


def rolling_ols(x: Any, window: int, expanding: bool = False) -> Any:
    from statsmodels.regression.rolling import RollingOLS

    design = np.column_stack([np.ones(len(x) - 1), x[:-1]])
    length = len(design) if expanding else window
    model = RollingOLS(x[1:], design, length, min_nobs=window, expanding=expanding)
    return model.fit().bse


def q_ratio(x: Any) -> Any:
    import jumpdiff

    return jumpdiff.q_ratio(np.arange(1, 11), x)


def kramers_moyal(x: Any) -> Any:
    import kramersmoyal

    return kramersmoyal.km(x, bins=[200], powers=2, bw=0.03 * np.ptp(x))


def kanaya_direct(x: Any) -> Any:
    from _kanaya_direct import direct_statistics

    return direct_statistics(x, DT, 4 * x.std() * len(x) ** -0.2)


def jump_estimator(prices: Any, sizes: str) -> Any:
    from jump_diffusion import JumpDiffusionEstimator, distributions

    returns, law = np.diff(np.log(prices)), getattr(distributions, sizes)()
    return JumpDiffusionEstimator(returns, DT, jump_distribution=law).estimate()


def svolfit(prices: Any) -> Any:
    from svolfit import svolfit

    with contextlib.redirect_stdout(io.StringIO()):
        return svolfit(prices, DT, model="Heston", method="grid")


def stochvol(prices: Any) -> Seconds:
    text = "\n".join(map(str, np.diff(np.log(prices))))
    command = ["Rscript", "-e", STOCHVOL]
    if shutil.which("Rscript"):
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if "no package called" not in done.stderr:
            done.check_returncode()
            return Seconds(done.stdout)
    raise ModuleNotFoundError("R's stochvol is not installed.")


def force_inference(x: Any) -> Any:
    import jax.numpy as jnp
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.statefunc import make_psf

    def force(x: Any, *, params: Any) -> Any:
        return jnp.array([x[1], params["a"] * (1 - x[0] ** 2) * x[1] - x[0]])

    paths = TrajectoryCollection.from_arrays(X=x, dt=VAN_DER_POL_STEP)
    typed = make_psf(force, dim=2, rank=1, params={"a": ()})
    return OverdampedLangevinInference(paths).infer_force(typed)


def ddm_passage(_: Any) -> Any:
    """Vasicek (1, 1, 1) from 0 to 1, on the quickest of six grids that reach 1e-4."""
    import pyddm

    model = pyddm.gddm(
        drift=lambda x: 2.5 - x,
        noise=1,
        bound=2.5,
        starting_position=0.6,
        mixture_coef=0,
        dx=0.005,
        dt=0.0002,
        T_dur=1,
    )
    return model.solve().prob("correct")
