"""Log scores and value at risk on real series, against arch's GARCH-t.

Each model is fitted once, on 4,000 days, and scored a day ahead on the next 4,000.
The arguments are FRED's CSV files: DEXUSUK, DEXJPUS, DEXSZUS, DEXNOUS and DTB3, from
https://fred.stlouisfed.org. A series that is always positive is modelled in logs.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from _study import print_table
from arch import arch_model
from scipy import stats

import eigenmef as em
from eigenmef.models import (
    BrownianMotion,
    GeometricBrownianMotion,
    JumpDiffusion,
    StochasticVolatility,
)

DAYS = 4000


def garch_t(series: pd.Series, in_logs: bool, days: int) -> tuple[pd.Series, pd.Series]:
    """Each later day's log density of the level, and its distribution function."""
    moves = (np.log(series) if in_logs else series).diff().dropna()
    scale = 1 / moves.iloc[:days].std()
    model = arch_model(scale * moves, dist="t")
    params = model.fit(last_obs=days, disp="off").params
    sd = model.fix(params).conditional_volatility.iloc[days:]
    nu, later = params["nu"], moves.iloc[days:]
    law = stats.t(nu, params["mu"] / scale, sd * np.sqrt(1 - 2 / nu) / scale)
    slope = np.log(series[later.index]) if in_logs else 0 * later
    return law.logpdf(later) - slope, pd.Series(law.cdf(later), later.index)


def scores(series: pd.Series, in_logs: bool, days: int = DAYS) -> dict[str, float]:
    """Each model's mean log score less GARCH-t's, and the last one's breaches."""
    base = GeometricBrownianMotion() if in_logs else BrownianMotion()
    models = {
        "diffusion": base,
        "jumps": JumpDiffusion(base),
        "volatility": StochasticVolatility(base),
        "both": JumpDiffusion(StochasticVolatility(base)),
    }
    theirs, their_pit = garch_t(series, in_logs, days)
    row = {}
    for name, model in models.items():
        task = em.MaximumLikelihood(model)
        test = em.backtest(task, series, window=days + 1, step=days, progress=False)
        gains = test["log_score"] - theirs[test.index]
        row[name] = gains.mean()
    return row | {
        "its error": gains.sem(),
        "breaches, %": 100 * np.mean(test["pit"] < 0.01),
        "above 99%, %": 100 * np.mean(test["pit"] > 0.99),
        "GARCH-t's breaches, %": 100 * np.mean(their_pit < 0.01),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    files, tables = parser.parse_args(argv).files, {"last": {}, "first": {}}
    for file in files:
        series = pd.read_csv(file, index_col=0, parse_dates=True, na_values=".")
        series = series.iloc[:, 0].dropna()
        rows = {
            "last": series.iloc[-2 * DAYS - 1 :],
            "first": series.iloc[: 2 * DAYS + 1],
        }
        for which, some in rows.items():
            name = f"{file.stem}, {some.index[0].year} to {some.index[-1].year}"
            tables[which][name] = scores(some, series.min() > 0)
    for which, table in tables.items():
        title = f"The {which} {2 * DAYS:,} days: log score a day, less GARCH-t's"
        print_table(title, pd.DataFrame(table).T, 4)


if __name__ == "__main__":
    main()
