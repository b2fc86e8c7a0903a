"""The same frames and warnings from one process, several, threads and Dask."""

import warnings

import joblib
import numpy as np
import pytest
from _study import replicate
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

from eigenmef import (
    DiffusionHypothesisTest,
    EigenMEF,
    MarkovTest,
    backtest,
    by_column,
    compare,
    rolling,
)
from eigenmef.models import (
    CIR,
    Diffusion,
    Heston,
    JumpDiffusion,
    Merton,
    MultivariateOU,
    System,
    Vasicek,
)


def richer_models(n_jobs):
    """Jumps, a hidden variance, several series and time, with typed functions."""
    price = Heston().simulate([0, 3, 2, -0.5, 0.2], x0=1, nobs=260, dt=1 / 52, rng=0)
    line = Diffusion(lambda x, a: a * x, lambda x: x, support=(0, np.inf))
    system = System(lambda x, y, a: (y, -a * y - x), states=["x", "y"])
    pair = system.simulate({"a": 1}, eps=0.3, x0=[1, 0], nobs=220, dt=0.2, rng=0)
    seasonal = Diffusion(lambda x, t, a, b: a * np.sin(t) - b * x)
    frames = [
        compare([JumpDiffusion(line), Heston()], price, n_jobs=n_jobs),
        by_column(Merton(), np.exp(pair), n_jobs=n_jobs),
        backtest(Heston(), price, 240, horizon=2, step=10, n_jobs=n_jobs),
        compare([MultivariateOU(), system], pair, n_jobs=n_jobs),
        rolling(system, pair, 200, 20, n_jobs=n_jobs),
        backtest(seasonal, pair["x"], 200, step=10, n_jobs=n_jobs),
        by_column(MarkovTest, pair, n_jobs=n_jobs),
    ]
    assert all((getattr(f, "refits", f)["error"] == "").all() for f in frames)
    return frames


def everything(n_jobs, study=True):
    """Each batch call, with a typed model, failures and warnings among them."""
    scale = 2.0
    typed = Diffusion(
        lambda x, a, b: scale * a - b * x, lambda x: np.sqrt(x), support=(0, np.inf)
    )
    paths = CIR().simulate([3, 4, 0.5], x0=4, nobs=9000, dt=0.01, paths=4, rng=0)
    panel = paths[:4.0].assign(negative=-paths[0][:4.0])

    def trial(rng):
        path = CIR().simulate([3, 4, 0.5], x0=4, nobs=100, dt=0.1, rng=rng)
        return EigenMEF(CIR()).fit(path).eps + typed.drift(1.0, 1.0, 1.0)

    with warnings.catch_warnings(record=True, action="always") as caught:
        frames = [
            compare(
                [Vasicek(), typed],
                panel[0],
                rng=np.random.default_rng(0),
                n_jobs=n_jobs,
            ),
            by_column(typed, panel, n_jobs=n_jobs),
            by_column(DiffusionHypothesisTest, panel, n_jobs=n_jobs),
            rolling(typed, panel[0], 300, 50, n_jobs=n_jobs),
            backtest(typed, panel[0], 300, horizon=2, step=50, n_jobs=n_jobs),
            backtest(CIR(), panel[0], 300, step=10, n_jobs=n_jobs),
            rolling(CIR(), paths[0], 500, n_jobs=n_jobs),
            rolling(CIR(), panel[0], 100, 10, eps=0.62, n_jobs=n_jobs),
        ]
    ours = [(w.category, str(w.message)) for w in caught if w.filename == __file__]
    return frames, ours, replicate("parallel", trial, 60, n_jobs) if study else None


@pytest.fixture(scope="module")
def serial():
    frames, warned, trials = everything(1)
    assert len(warned) == 1
    assert (frames[1]["error"] != "").tolist() == [False] * 4 + [True]
    assert 0 < (frames[-1]["warning"] != "").mean() < 1
    assert len(set(trials)) == 60
    return frames, warned, trials


@pytest.fixture(scope="module")
def richer():
    return richer_models(1), None


def assert_same(got, expected):
    for ours, theirs in zip(got[0], expected[0], strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)
    assert got[1:] == expected[1:]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_any_number_of_jobs(backend, serial, richer):
    with joblib.parallel_config(backend):
        assert_same(everything(2), serial)
        assert_same((richer_models(2), None), richer)


def test_a_backend_that_cannot_stream_its_results(serial):
    with joblib.parallel_config("multiprocessing"):
        assert_same(everything(2, study=False)[:2], serial[:2])


def test_a_dask_cluster(serial, richer, tmp_path):
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            assert_same(everything(None), serial)
            assert_same((richer_models(None), None), richer)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(done.values()) >= 7
