"""Is a series the sample of a continuous path?"""

from typing import Any

from eigenmef.hypothesis.diffusion.results import DiffusionTestResults
from eigenmef.nonparametric.bandwidth import checked_bandwidth
from eigenmef.nonparametric.standardized_moves import FEWEST_MOVES, standardize
from eigenmef.sample import one_series

METHODS = ("standardized", "kanaya")


class DiffusionHypothesisTest:
    """Test that a series has continuous paths, against jumps.

    Let ``z`` be the normal scores of the ``n`` moves over their local volatility.
    The default method has three components: a kernel quadratic form in ``z**3 - 3 z``
    over the level, the mean of ``z**4 - 6 z**2 + 3``, and the largest move. Their
    p-values ``p`` have weights ``w`` = 0.2, 0.3 and 0.5 in Tippett's rule::

        pvalue = 1 - exp(-min(-log(1 - p) / w) / (1 + 40 / n)),
        statistic = -log(pvalue).

    In daily data, weekends, weekdays and days without a row have their own variance.
    After a rejection, the moves that stand out are dated as jumps.

    Parameters
    ----------
    data : Series, DataFrame, array or list
        The levels of one series, with at least 50 transitions.
    dt : float, optional
        The ordinary step in years. By default it comes from the dates; undated data
        counts time in steps. The default method's p-value does not depend on it.
    bandwidth : float, optional
        The kernel's width in the unit of the data; by default ``4 sd(X) n**(-1/5)``.
    method : {"standardized", "kanaya"}
        The default asks Kanaya's question of the moves in units of their local
        volatility. ``"kanaya"`` is the paper's own procedure, for replication: it
        rejects true nulls far too often, and depends on the unit.

    References
    ----------
    Kanaya, S. (2008). Non-parametric specification testing for continuous-time
    Markov processes: do the processes follow diffusions?

    Lee, S. S. and Mykland, P. A. (2008). Jumps in financial markets: a new
    nonparametric test and jump dynamics. Review of Financial Studies 21, 2535-2563.

    Examples
    --------
    >>> import numpy as np
    >>> path = np.random.default_rng(1).standard_normal(1000).cumsum()
    >>> DiffusionHypothesisTest(path).run().pvalue > 0.05
    True
    >>> path[600:] += 10
    >>> results = DiffusionHypothesisTest(path).run()
    >>> results.pvalue < 0.001, list(results.jumps.index)
    (True, [600])
    """

    def __init__(
        self,
        data: Any,
        dt: float | None = None,
        *,
        bandwidth: float | None = None,
        method: str = "standardized",
    ) -> None:
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(
                f"method={method!r} is unknown. Use 'standardized', the default, or "
                "'kanaya' to replicate the paper."
            )
        self.method = method
        self.bandwidth = None if bandwidth is None else checked_bandwidth(bandwidth)
        self.sample = one_series(data, dt)
        self.sample.require(FEWEST_MOVES, "the diffusion test")

    def run(self) -> DiffusionTestResults:
        """Run the test. The same data gives the same results on every call.

        Returns
        -------
        DiffusionTestResults
        """
        moves = standardize(self.sample) if self.method == "standardized" else None
        sample = moves.even.sample if moves else self.sample
        results = DiffusionTestResults(sample, self.method, self.bandwidth, moves)
        _ = results.pvalue  # data that cannot be tested is refused here, not on use
        return results
