"""A whole study, from FRED's downloads to LaTeX tables and figures.

Download DTB3, DEXNOUS and DEXUSUK as CSV from https://fred.stlouisfed.org, then:

    python examples/full_study.py FOLDER_OF_DOWNLOADS FOLDER_FOR_RESULTS
"""

import argparse
from pathlib import Path

import pandas as pd

import eigenmef as em
from eigenmef.models import CIR, CKLS, ExponentialOU, Model, Vasicek


def read(file: Path) -> pd.Series:
    frame = pd.read_csv(file, index_col=0, parse_dates=True, na_values=".")
    return frame.iloc[:, 0].sort_index().loc["1985":"2005"]


def study(series: pd.Series, models: list[Model], prefix: Path) -> None:
    test = em.DiffusionHypothesisTest(series).run()
    fits = em.compare(models, series, intervals=True)
    Path(f"{prefix}.tex").write_text(em.estimates_table(fits).as_latex())

    best = models[fits["bic"].argmin()]
    fit = test.refit(em.EigenMEF(best).fit(series))  # without the jumps
    check = em.SpecificationTest(fit).run()
    print(
        test, em.estimates_table(fits), fit, check, em.BreakTest(fit).run(), sep="\n\n"
    )

    kernel = em.KernelDiffusion(series, exclude_jumps=True).fit()
    test.plot().savefig(f"{prefix}-jumps.png")
    test.plot_bandwidth().savefig(f"{prefix}-bandwidth.png")
    kernel.plot(fit).savefig(f"{prefix}-kernel.png")
    fit.plot_diagnostics().savefig(f"{prefix}-residuals.png")
    fit.plot_forecast(252).savefig(f"{prefix}-forecast.png")


def main(downloads: Path, results: Path) -> None:
    results.mkdir(parents=True, exist_ok=True)
    bill = read(downloads / "DTB3.csv").rename("3-month T-bill")
    study(bill, [Vasicek(), CIR(), CKLS()], results / "tbill")
    krone = read(downloads / "DEXNOUS.csv") * read(downloads / "DEXUSUK.csv")
    study(krone.rename("NOK per GBP"), [Vasicek(), ExponentialOU()], results / "fx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    parser.add_argument("results", type=Path)
    main(**vars(parser.parse_args()))
