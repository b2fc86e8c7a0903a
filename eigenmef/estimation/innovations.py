"""The martingale differences of a model, and their conditional cumulants."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.problem import Problem
from eigenmef.models import Model
from eigenmef.models.coordinates import COORDINATES, IDENTITY, Coordinate
from eigenmef.models.grid import Cumulants, Grid, count_substeps, place_nodes

#: Maps (start, end, steps) to the differences, shaped (points, transitions), and
#: their cumulants from the second on, shaped (points, orders, transitions).
Differences = Callable[[FloatArray, FloatArray, Floats], tuple[FloatArray, FloatArray]]

_NODES = 33


class ExactInnovations:
    """``Z(y) - E Z(y)`` and its variance, from the model's Pearson structure."""

    def __init__(self, model: Model) -> None:
        self.model, self.coordinate = model, model.coordinate

    def at(self, points: FloatArray) -> Differences:
        structures: Floats = [self.model.pearson(point) for point in points]

        def differences(x: FloatArray, y: FloatArray, steps: Floats) -> Floats:
            z = self.coordinate.value(x)
            means = np.array([s.mean_change(z, steps) for s in structures])
            variances = np.array([s.variance(z, steps) for s in structures])
            return self.coordinate.value(y) - z - means, variances[:, None]

        return differences


class GridInnovations:
    """The same with conditional expectations from a grid, for any model."""

    def __init__(
        self, problem: Problem, point: FloatArray, coordinate: Coordinate | None
    ) -> None:
        self.model, sample = problem.model, problem.sample
        self.order = 2 * problem.order
        states = place_nodes(
            lambda x: self.model.sigma(x, point),
            min(sample.start.min(), sample.end.min()),
            max(sample.start.max(), sample.end.max()),
            _NODES,
        )
        self.coordinate = (
            coordinate or linearizing_coordinate(self.model, states, point) or IDENTITY
        )
        nodes, order = np.unique(self.coordinate.value(states), return_index=True)
        self.states = states[order]
        # At uneven steps, a cubic in time needs four even slices.
        substeps = 6 if np.ndim(sample.steps) else 2
        self.grid = Grid(nodes, float(np.max(sample.steps)), substeps)

    def _cumulants(self, points: FloatArray, terminal: FloatArray) -> Cumulants:
        grid, (drift, variance) = self.grid, self._coefficients(points)
        needed = count_substeps(grid.nodes, np.nan_to_num(drift[0]), grid.horizon)
        # The count only grows, so that a search cannot cycle between two of them.
        grid.substeps = max(grid.substeps, needed)
        return grid.cumulants(drift, variance, terminal, self.order)

    def _coefficients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The drift and variance rate of ``Z`` at the nodes, a row a point."""
        drift, variance = np.empty((2, len(points), len(self.states)))
        for row, point in enumerate(points):
            drift[row] = self.model.b(self.states, point)
            variance[row] = (point[-1] * self.model.sigma(self.states, point)) ** 2
        return self.coordinate.ito(self.states, drift, variance)

    def at(self, points: FloatArray) -> Differences:
        cumulants = self._cumulants(points, self.grid.nodes)

        def differences(x: FloatArray, y: FloatArray, steps: Floats) -> Floats:
            z = self.coordinate.value(x)
            values = cumulants(z, steps)
            return self.coordinate.value(y) - z - values[:, 0], values[:, 1:]

        return differences


class EigenpairInnovations(GridInnovations):
    """``phi(y) - exp(-lambda dt) phi(x)`` for a user's pair; its variance on a grid."""

    def __init__(self, problem: Problem, point: FloatArray, pair: Floats) -> None:
        super().__init__(problem, point, IDENTITY)
        self.pair = pair
        pair.check(self.states, point)

    def at(self, points: FloatArray) -> Differences:
        phi, rates = self.pair.function, [self.pair.rate(point) for point in points]
        terminal = np.array([phi(self.states, point) for point in points])
        cumulants = self._cumulants(points, terminal)

        def differences(x: FloatArray, y: FloatArray, steps: Floats) -> Floats:
            residuals = [
                phi(y, point) - np.exp(-rate * steps) * phi(x, point)
                for point, rate in zip(points, rates, strict=True)
            ]
            return np.array(residuals), cumulants(x, steps)[:, 1:]

        return differences


Innovations = ExactInnovations | GridInnovations


def choose_innovations(problem: Problem, point: FloatArray) -> Innovations:
    pair = getattr(problem.model, "eigenpair", None)
    if pair is not None:
        innovations = EigenpairInnovations(problem, point, pair)
        if problem.weights == "uchida":
            return innovations
    if problem.model.pearson(point) is None:
        return GridInnovations(problem, point, None)
    if problem.order > 1:
        return GridInnovations(problem, point, problem.model.coordinate)
    return ExactInnovations(problem.model)


def linearizing_coordinate(
    model: Model, states: FloatArray, point: FloatArray
) -> Coordinate | None:
    """The known coordinate in which the drift is linear over ``states``, if any.

    It is an eigenfunction, so a model gets one estimator however it is written.
    """
    x = states[:: max(len(states) // 8, 1)]
    drift, variance = model.b(x, point), (point[-1] * model.sigma(x, point)) ** 2
    for coordinate in COORDINATES:
        z = coordinate.value(x)
        widths = np.diff(z)
        if not (np.all(widths > 0) or np.all(widths < 0)):
            continue
        pull = np.broadcast_to(coordinate.ito(x, drift, variance)[0], z.shape)
        chord = pull[0] + (pull[-1] - pull[0]) * (z - z[0]) / (z[-1] - z[0])
        if np.abs(pull - chord).max() <= 1e-10 * np.abs(pull).max():
            return coordinate
    return None
