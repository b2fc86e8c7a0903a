"""A seasonal mean in the sea's temperature off Peru, and a forecast that follows it."""

import numpy as np
import pandas as pd
from statsmodels.datasets import elnino

from eigenmef import EigenMEF
from eigenmef.models import Diffusion, Vasicek

years = elnino.load_pandas().data.set_index("YEAR")
months = pd.date_range("1950-01-01", periods=years.size, freq="MS")
temperature = pd.Series(years.to_numpy().ravel(), months, name="degrees Celsius")

# t is in years, and sin(2 pi t) is zero on 1 January.
model = Diffusion(
    lambda x, t, kappa, mu, amplitude, phase: (
        kappa * (mu + amplitude * np.sin(2 * np.pi * t + phase) - x)
    )
)
# The rows are monthly means. Taken as points, they still give the seasonal curve,
# which follows the moving target late and swings less, but not kappa or eps.
fit = EigenMEF(model).fit(temperature[:"2009"], observed="points")
print(
    fit.delta_method(
        lambda p: {
            "mean": p.mu,
            "seasonal swing": p.amplitude * p.kappa / np.hypot(p.kappa, 2 * np.pi),
        }
    )
)
print(fit.forecast(12).assign(observed=temperature).round(1))

# Those two come from the anomalies, since a model without t allows for means.
anomalies = temperature - temperature.groupby(months.month).transform("mean")
print(EigenMEF(Vasicek()).fit(anomalies, observed="averages").summary())
