"""Time every public call beside its peers, in one run. Needs the benchmark extra.

Set OMP_NUM_THREADS=1 for one thread. A ratio is the peer's best time over ours. A peer
that is not installed is skipped.
"""

import argparse
import copy
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from _benchmark_calls import CALLS, FAMILIES, FOLLOWING, Call, Setup, after, direct
from _benchmark_data import real, simulated
from _benchmark_peers import Seconds
from _study import print_table
from tqdm import tqdm

from eigenmef.exceptions import ModelError

INPUTS = ("simulated", "real", "array")
PARTS = ("speed", "after", "growth", "first")
SECONDS_A_CALL = 0.2
PRELUDE = """
import numpy as np
from eigenmef import *
from eigenmef.models import CIR, Diffusion
x = 5 + 0.01 * np.random.default_rng(0).normal(size=5000).cumsum()
"""
FIRST_RESULTS = {
    "import statsmodels.api": "import statsmodels.api",
    "import eigenmef": "import eigenmef",
    "fit and summary": PRELUDE + "str(EigenMEF(CIR()).fit(x, dt=0.004))",
    "test and summary": PRELUDE + "str(DiffusionHypothesisTest(x).run())",
    "typed fit": PRELUDE + "EigenMEF(Diffusion(lambda x, a: -a * x**3)).fit(x, dt=1)",
    "kernel": PRELUDE + "KernelDiffusion(x).fit().drift(5)",
    "simulate": PRELUDE + "CIR().simulate([1, 1, 0.1], x0=1, nobs=5000, dt=0.004)",
}


def inputs(kind: str, rows: int, wanted: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if "simulated" in wanted:
        yield "simulated", simulated(kind, rows)
    if "array" in wanted:
        yield "array", simulated(kind, rows).to_numpy()
    if "real" in wanted and (series := real(kind, rows)) is not None:
        yield "real", series


def best_time(setup: Setup, data: Any, clock: Any = time.process_time) -> float:
    """The shortest of the runs that fit in the budget; a quick call gets three."""
    times, began = [], clock()
    while True:
        call = setup(data)
        plt.close("all")
        start = clock()
        result = call()
        times.append(result if isinstance(result, Seconds) else clock() - start)
        spent = max(clock() - began, sum(times))
        if spent >= (SECONDS_A_CALL if len(times) >= 3 else 10 * SECONDS_A_CALL):
            return min(times)


def peak_over_input(setup: Setup, data: Any) -> float:
    call = setup(data)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / np.asarray(data).nbytes


def peer_times(call: Call, data: Any, slow: bool) -> Iterator[tuple[str, float]]:
    for name, peer in call.peers.items():
        if len(data) <= peer.most_rows and (slow or len(data) <= peer.quick_rows):
            with (
                suppress(ModuleNotFoundError),
                warnings.catch_warnings(action="ignore"),
            ):
                yield name, best_time(peer.setup, data)


def speed(
    calls: Sequence[Call], sizes: Sequence[int], wanted: Sequence[str], peers: str
) -> pd.DataFrame:
    rows = []
    cases = [(c, n) for c in calls for n in sizes if c.fewest_rows <= n <= c.most_rows]
    for call, size in tqdm(cases, leave=False, disable=None):
        for kind, data in inputs(call.data, size, wanted):
            seconds = best_time(call.ours, data)
            row = {"call": call.name, "rows": size, "input": kind, "ms": 1e3 * seconds}
            theirs = () if peers == "none" else peer_times(call, data, peers == "all")
            rows += [row | {"peer": k, "ratio": t / seconds} for k, t in theirs] or [
                row
            ]
    return pd.DataFrame(rows).set_index(["call", "rows", "input"])


def after_a_fit(
    families: Sequence[str], size: int, wanted: Sequence[str]
) -> pd.DataFrame:
    """Milliseconds. Each call gets its own copy of a fit that has cached nothing."""
    rows = {}
    for family in tqdm(families, leave=False, disable=None):
        fit, design = FAMILIES[family]
        for kind, data in inputs(design, size, wanted):
            row, fresh = {"fit": best_time(direct(fit), data)}, fit(data)
            for name, call in FOLLOWING.items():
                with suppress(AttributeError, ModelError):
                    row[name] = best_time(after(copy.deepcopy, call), fresh)
            rows[family, kind] = row
    return 1e3 * pd.DataFrame(rows, ["fit", *FOLLOWING]).T


def growth(calls: Sequence[Call], small: int, large: int) -> pd.DataFrame:
    """Time and memory at two sizes. The input is the values alone, 8 bytes each."""
    rows = {}
    for call in tqdm(
        [c for c in calls if c.most_rows >= 10**6], leave=False, disable=None
    ):
        data = [simulated(call.data, size) for size in (small, large)]
        times = [best_time(call.ours, series) for series in data]
        peaks = [peak_over_input(call.ours, series) for series in data]
        rows[call.name] = {
            "seconds": times[1],
            "time growth": times[1] / times[0],
            "memory growth": peaks[1] / peaks[0] * large / small,
            "peak / input": peaks[1],
        }
    return pd.DataFrame(rows).T


def first_results() -> pd.DataFrame:
    def in_new_process(code: str) -> Any:
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    seconds = pd.Series(
        {
            name: best_time(in_new_process, code, time.perf_counter)
            for name, code in FIRST_RESULTS.items()
        }
    )
    return pd.DataFrame({"seconds": seconds, "ratio": seconds.iloc[0] / seconds})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="text in a call's name")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, nargs="+", default=[250, 5000, 10**6])
    parser.add_argument("--growth", type=int, nargs=2, default=[10**5, 10**6])
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS[:2])
    parser.add_argument(
        "--peers",
        choices=["none", "quick", "all"],
        default="quick",
        help="all adds those that take from seconds to minutes",
    )
    options = parser.parse_args(argv)

    def is_chosen(name: str) -> bool:
        return any(text in name for text in options.only)

    calls = [call for call in CALLS if is_chosen(call.name)]
    families = list(filter(is_chosen, FAMILIES))
    if "speed" in options.parts and calls:
        table = speed(calls, options.rows, options.inputs, options.peers)
        print_table("Warm calls", table, digits=2)
    if "after" in options.parts and families:
        table = after_a_fit(families, 5000, options.inputs)
        print_table("Milliseconds after a fit of 5,000 rows", table, digits=1)
    if "growth" in options.parts and calls:
        title = "From {:,} to {:,} rows".format(*options.growth)
        print_table(title, growth(calls, *options.growth), digits=2)
    if "first" in options.parts:
        print_table(
            "Import and first result, in a new process", first_results(), digits=2
        )


if __name__ == "__main__":
    main()
