"""A seasonal mean in the sea's temperature off Peru, and a forecast that follows it."""

import numpy as np
import pandas as pd
from statsmodels.datasets import elnino

from eigenmef import EigenMEF
from eigenmef.models import Diffusion

years = elnino.load_pandas().data.set_index("YEAR")
months = pd.date_range("1950-01-01", periods=years.size, freq="MS")
temperature = pd.Series(years.to_numpy().ravel(), months, name="degrees Celsius")

# t is in years, and sin(2 pi t) is zero on 1 January. The season is no pure wave, and
# what the mean left out would pass for noise, so it has a half-yearly one too.
model = Diffusion(
    lambda x, t, kappa, mu, amplitude, phase, amplitude_2, phase_2: (
        kappa * (mu + amplitude * np.sin(2 * np.pi * t + phase) - x)
        + kappa * amplitude_2 * np.sin(4 * np.pi * t + phase_2)
    )
)
# The rows are monthly means, which the fit finds and allows for.
fit = EigenMEF(model).fit(temperature[:"2009"])
print(fit.summary())

# The temperature follows the moving target late, and swings less.
print(
    fit.delta_method(
        lambda p: {
            "seasonal swing": p.amplitude * p.kappa / np.hypot(p.kappa, 2 * np.pi)
        }
    )
)
print(fit.forecast(12).assign(observed=temperature).round(1))
