"""What every result tells of its data."""

from typing import TYPE_CHECKING

import pandas as pd

from eigenmef.sample.record import Sample


class SampleResults:
    """Gives a results class the ``dt``, ``nobs`` and ``dropped`` of its sample."""

    if TYPE_CHECKING:

        @property
        def sample(self) -> Sample: ...

    @property
    def dt(self) -> float:
        """The length of the ordinary step."""
        return self.sample.dt

    @property
    def nobs(self) -> int:
        """The number of transitions used."""
        return self.sample.nobs

    @property
    def dropped(self) -> pd.DataFrame:
        """The rows and transitions left out, and why."""
        return self.sample.dropped
