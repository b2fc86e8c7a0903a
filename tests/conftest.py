"""Fixtures for the real series, and seeded settings for the property tests."""

from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of providers' files, which is not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the providers' data files are absent")
    return folder


@pytest.fixture(scope="session")
def read_series(data_dir):
    def read(name, column="value"):
        return pd.read_csv(data_dir / name, index_col=0, parse_dates=True)[column]

    return read


@pytest.fixture(scope="session")
def tbill(read_series):
    return read_series("DTB3.csv").loc["1985":"2005"]


@pytest.fixture(scope="session")
def nok_per_gbp(read_series):
    cross = read_series("DEXNOUS.csv") * read_series("DEXUSUK.csv")
    return cross.dropna().loc["1985":"2005"]


@pytest.fixture(scope="session")
def vix(read_series):
    return read_series("raw/cboe_VIX_History.csv", "CLOSE")
