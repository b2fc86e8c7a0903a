import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def walk():
    """A seeded random walk with unit shocks, on an index or of a length."""

    def make(index, seed=0):
        count = index if isinstance(index, int) else len(index)
        values = 500 + np.random.default_rng(seed).normal(size=count).cumsum()
        return values if isinstance(index, int) else pd.Series(values, index=index)

    return make


@pytest.fixture(scope="session")
def trading_days():
    """Eight years of weekdays, less the US federal holidays."""
    from pandas.tseries.holiday import USFederalHolidayCalendar

    days = pd.bdate_range("2010-01-04", "2017-12-29")
    return days.difference(USFederalHolidayCalendar().holidays(days[0], days[-1]))
