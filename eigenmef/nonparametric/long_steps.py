r"""From the changes over long steps to the generator, by a spectral logarithm.

A kernel estimate sees :math:`A = (e^{L \Delta} - I) / \Delta`, not the generator
:math:`L`. The two share their eigenfunctions, and one that decays at the rate :math:`k`
is understated by the factor :math:`(1 - e^{-k \Delta}) / (k \Delta)`. Dividing each
part of :math:`f` by its factor gives :math:`f + q`, for which :math:`A (f + q) = L f`.
So the change of :math:`q` is added to that of :math:`f` on every step.

The eigenpairs are those of a pilot diffusion with polynomial coefficients. Taken from
the transitions alone, as by Gobet, Hoffmann and Reiss (2004), the fast ones are noisy.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.nonparametric.operators import Function, evaluate

# Below this share of the distance to the mean, the volatility is off by under 0.5%.
LEAST_SHARE = 0.01
# Above this the levels are all but independent, and do not tell the rate.
MOST_SHARE = 0.9
# Dickey and Fuller's 1% point of the share's t statistic, for a random walk.
DICKEY_FULLER = 3.43
JACKKNIFE_GROUPS = 8
# The highest degrees of q, and of the pilot's drift and squared volatility.
DEGREE, DRIFT_DEGREE, VARIANCE_DEGREE = 6, 3, 2
MOST_ROUNDS = 30
# Differentiation, on the coefficients of a polynomial.
SLOPE = np.diag(np.arange(1.0, DEGREE + 1), 1)


@dataclass(frozen=True, eq=False)
class Pilot:
    """Transitions that each undo ``share`` of the distance to the mean.

    Polynomials take the state as ``(x - centre) / reach``, held within -1 and 1.
    """

    start: FloatArray
    end: FloatArray
    steps: FloatArray
    share: float
    centre: float
    reach: float

    @cached_property
    def jackknife(self) -> list["Pilot"]:
        """The pilot without each of some interleaved groups of its transitions."""
        groups = np.arange(len(self.start)) % JACKKNIFE_GROUPS
        return [
            replace(self, start=self.start[k], end=self.end[k], steps=self.steps[k])
            for k in groups != np.arange(JACKKNIFE_GROUPS)[:, None]
        ]

    def correction(self, f: Function, start: FloatArray, end: FloatArray) -> FloatArray:
        """What the ``q`` of this ``f`` gains over steps."""
        q = self._excess @ self._regress(evaluate(f, self.start) * self.steps)
        return _change(q, self._scaled(start), self._scaled(end))

    def moments(
        self, start: FloatArray, end: FloatArray, steps: Floats
    ) -> tuple[FloatArray, FloatArray]:
        """Moves and squares that average ``drift`` and ``volatility**2`` over time.

        The squares follow from ``volatility**2 = L x**2 - 2 x L x``, less their part
        that is linear in the shock, whose mean is 0.
        """
        u, v, (q1, q2) = self._scaled(start), self._scaled(end), self._excess[:, 1:3].T
        first = _change(q1, u, v)
        second = _change(q2, u, v) - 2 * u * first
        move = polyval(u, self._one_step_drift) * self._effective(steps)
        mean = u + move
        slope = polyval(mean, SLOPE @ q2) - 2 * u * polyval(mean, SLOPE @ q1)
        second -= (2 * move + slope) * (v - mean) * (np.abs(u) < 1)
        moves = end - start
        return moves + self.reach * first, moves**2 + self.reach**2 * second

    def _scaled(self, x: FloatArray) -> FloatArray:
        return np.clip((x - self.centre) / self.reach, -1, 1)

    @cached_property
    def _powers(self) -> FloatArray:
        """Of the starts, as far as the pilot's generator raises those of ``q``."""
        return np.asarray(
            polyvander(self._scaled(self.start), DEGREE + DRIFT_DEGREE), float
        )

    @cached_property
    def _weighted(self) -> FloatArray:
        """The powers over a line in the shocks' size, squared; a row a power.

        Unweighted, the wild states would decide the pilot at the calm ones.
        """
        centred, line = self.start - self.start.mean(), self._powers[:, :2]
        sizes = np.abs(self.end - self.start + self.share * centred) / self.reach
        scale = line @ np.linalg.lstsq(line, sizes / (sizes.mean() or 1.0))[0]
        return self._powers[:, : DEGREE + 1].T / np.maximum(scale, 0.25) ** 2

    @cached_property
    def _gram(self) -> FloatArray:
        return (self._weighted * self.steps) @ self._powers

    def _solve(self, products: FloatArray) -> FloatArray:
        size = len(products)
        return np.asarray(np.linalg.lstsq(self._gram[:size, :size], products)[0], float)

    def _regress(self, changes: FloatArray, degree: int = DEGREE) -> FloatArray:
        """The polynomial nearest to the mean change per unit of time."""
        return self._solve(self._weighted[: degree + 1] @ changes)

    def _schwarz(self, changes: FloatArray, degrees: range) -> FloatArray:
        """The polynomial of the degree that Schwarz's criterion picks."""
        count = len(changes)

        def criterion(fit: FloatArray) -> float:
            errors = self._residuals(changes, fit)
            return float(errors**2 @ self._weighted[0]) * count ** (len(fit) / count)

        return min((self._regress(changes, each) for each in degrees), key=criterion)

    def _residuals(self, changes: FloatArray, fit: FloatArray) -> FloatArray:
        return changes - self._powers[:, : len(fit)] @ fit * self.steps

    @cached_property
    def _one_step_drift(self) -> FloatArray:
        moves = (self.end - self.start) / self.reach
        return self._schwarz(moves, range(1, DRIFT_DEGREE + 1))

    @cached_property
    def _excess(self) -> FloatArray:
        """The matrix from the coefficients of ``f`` to those of ``q``.

        The pilot is fitted to the corrected moves, which depend on it, in turns.
        """
        powers = self._powers[:, : DEGREE + 1]
        changes = polyvander(self._scaled(self.end), DEGREE) - powers
        shocks = self._residuals(changes[:, 1], self._one_step_drift)
        drift_terms = len(self._one_step_drift)
        variance_terms = len(self._schwarz(shocks**2, range(VARIANCE_DEGREE + 1)))
        products = self._weighted @ changes
        to_drift = self._solve(products[:drift_terms])
        to_square = self._solve(products[:variance_terms])
        to_product = self._solve(products[1 : variance_terms + 1])
        # Multiplying by u**k, with the result brought back within DEGREE.
        nearest = self._solve(self._gram)
        times = [nearest[:, k : k + DEGREE + 1] for k in range(DRIFT_DEGREE + 1)]
        # What each term of the drift, then of the variance, adds to the generator.
        terms = [each @ SLOPE for each in times[:drift_terms]]
        terms += [each @ SLOPE @ SLOPE / 2 for each in times[:variance_terms]]
        generators, gain = np.stack(terms, axis=-1), np.eye(DEGREE + 1)
        for _ in range(MOST_ROUNDS):
            drift = to_drift @ gain[:, 1]
            variance = to_square @ gain[:, 2] - 2 * to_product @ gain[:, 1]
            last, gain = gain, self._gain(generators @ np.append(drift, variance))
            if np.abs(gain - last)[1:3, 1:3].max() < 1e-3:
                break
        return gain - np.eye(DEGREE + 1)

    def _gain(self, generator: FloatArray) -> FloatArray:
        """``L / A``. Constants do not change, so they play no part."""
        rates, vectors = np.linalg.eig(-generator[1:, 1:])
        fastest = -DEGREE * math.log1p(-MOST_SHARE) / self._mean_step
        rates = np.clip(rates.real, 1e-9 * fastest, fastest)
        gain = np.eye(DEGREE + 1)
        gain[1:, 1:] = (
            vectors * (rates / self._seen(rates)) @ np.linalg.pinv(vectors)
        ).real
        return gain

    def _seen(self, rates: Floats) -> Floats:
        """What ``A`` makes of rates of decay, at the sample's own steps."""
        lengths, counts = self._lengths
        return (
            -np.expm1(-np.multiply.outer(rates, lengths)) @ counts / (lengths @ counts)
        )

    @cached_property
    def _lengths(self) -> tuple[FloatArray, IntArray]:
        return np.unique(self.steps[:: 1 + len(self.steps) // 4096], return_counts=True)

    def _effective(self, steps: Floats) -> Floats:
        """The time that a step's mean move is worth: less than a long step's length."""
        rate = -math.log1p(-self.share) / self._mean_step
        return -np.expm1(-rate * steps) / self._seen(rate)

    @cached_property
    def _mean_step(self) -> float:
        return float(self.steps.mean())


def _change(q: FloatArray, u: FloatArray, v: FloatArray) -> FloatArray:
    return polyval(v, q) - polyval(u, q)


def reversion_share(start: FloatArray, end: FloatArray) -> float:
    """How much of the distance to the mean a step undoes; 0 if slight or chance."""
    centred = start - start.sum() / len(start)
    spread = float(centred @ centred)
    share = float(centred @ (start - end)) / spread if spread else 0.0
    if share <= LEAST_SHARE:
        return 0.0
    shocks = end - (1 - share) * start
    return share if share * spread**0.5 > DICKEY_FULLER * shocks.std() else 0.0
