"""Tests of blocks of regressors, from the Gram matrices of two regressions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from eigenmef._types import BoolArray, FloatArray

# A function of the state is tested unless the parameters explain this share of it.
_ABSORBED = 0.5
# The p-value below which a fault is taken out before the others are judged.
_CLEAR = 1e-3


@dataclass(frozen=True, eq=False)
class Regression:
    """One regression's Gram matrix; ``own`` marks the gradients that belong to it."""

    gram: FloatArray
    own: BoolArray
    degree: int
    nobs: int

    @property
    def state(self) -> slice:
        return slice(len(self.own), len(self.own) + self.degree + 1)

    @property
    def lags(self) -> int:
        return len(self.gram) - 1 - self.state.stop

    @cached_property
    def coefficients(self) -> FloatArray:
        root = whitener(self.gram[:-1, :-1])
        return root @ (self.gram[-1, :-1] @ root)

    def scoring_step(self) -> tuple[FloatArray, float]:
        """The move of its own parameters that fits best, and its squared length."""
        own = np.flatnonzero(self.own)
        root, step = whitener(self.gram[np.ix_(own, own)]), np.zeros(len(self.own))
        scores = self.gram[-1, own] @ root
        step[own] = root @ scores
        return step, float(scores @ scores * self.nobs / (self.gram[-1, -1] + 1e-100))

    @cached_property
    def _frame(self) -> tuple[FloatArray, FloatArray, int]:
        """Orthonormal powers, their turn that puts the absorbed first, how many are."""
        powers = self.gram[self.state, self.state]
        # The ridge serves data with fewer distinct levels than there are powers.
        ridge = np.diag(1e-9 * powers.diagonal() + 1e-18 * powers[0, 0])
        orthonormal = np.linalg.inv(np.linalg.cholesky(powers + ridge)).T
        own = np.flatnonzero(self.own)
        gradients = self.gram[self.state, own] @ whitener(self.gram[np.ix_(own, own)])
        overlap = orthonormal.T @ gradients
        shares, turn = np.linalg.eigh(overlap @ overlap.T)
        return orthonormal, turn[:, ::-1], int((shares > _ABSORBED).sum())

    @property
    def turn(self) -> FloatArray:
        """Directions among the orthonormal powers: the absorbed, then the tested."""
        return self._frame[1]

    @property
    def tested(self) -> int:
        """How many functions of the state are tested."""
        return self.degree + 1 - self._frame[2]

    @cached_property
    def reduced(self) -> FloatArray:
        """The Gram matrix with only the tested functions, over the error variance."""
        orthonormal, turn, absorbed = self._frame
        identity = np.eye(len(self.gram))
        tested = identity[:, self.state] @ orthonormal @ turn[:, absorbed:]
        kept = np.hstack(
            [identity[:, : self.state.start], tested, identity[:, self.state.stop :]]
        )
        gram = kept.T @ self.gram @ kept
        used = np.append(self.own, np.ones(self.tested + self.lags, bool))
        explained = gram[-1, :-1][used] @ whitener(gram[:-1, :-1][np.ix_(used, used)])
        left = max(gram[-1, -1] - explained @ explained, 1e-12 * gram[-1, -1], 1e-100)
        return gram * (self.dof / left)

    @property
    def dof(self) -> int:
        return self.nobs - int(self.own.sum()) - self.tested - self.lags


def whitener(gram: FloatArray) -> FloatArray:
    """The combinations of columns that are orthonormal; repeats are left out."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    kept = values > 1e-11
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def block_scores(mean: Regression, sizes: Regression) -> list[FloatArray]:
    """Standard normal scores of the mean's state and lags, then of the sizes'.

    The two regressions share the gradients, as one parameter may move both. Once a
    block clearly matters, the rest are scored given it, so that it takes the blame.
    """
    shared = len(mean.own)
    edges = np.cumsum([shared, mean.tested, mean.lags, sizes.tested, sizes.lags])
    gram = np.zeros((edges[-1] + 1,) * 2)
    for part, first, stop in ((mean, edges[0], edges[2]), (sizes, edges[2], edges[4])):
        places = np.array([*range(shared), *range(first, stop), -1])
        gram[places[:, None], places] += part.reduced
    waiting = dict(enumerate(slice(*ends) for ends in pairwise(edges)))
    given = slice(shared)
    found: dict[int, FloatArray] = {}
    while waiting:
        explained = whitener(gram[given, given]).T @ gram[given]
        gram -= explained.T @ explained
        found |= {k: _standardized(gram, block) for k, block in waiting.items()}
        clearest = max(waiting, key=lambda k: found[k] @ found[k] - len(found[k]))
        if not is_clear(found[clearest]):
            break
        given = waiting.pop(clearest)
    return list(found.values())


def is_clear(scores: FloatArray) -> bool:
    return bool(chdtrc(len(scores), scores @ scores) < _CLEAR)


def _standardized(gram: FloatArray, block: slice) -> FloatArray:
    """The symmetric root keeps each score in the direction of its column."""
    values, vectors = np.linalg.eigh(gram[block, block])
    roots = np.sqrt(np.where(values > 1e-9 * values[-1] + 1e-100, values, np.inf))
    return vectors @ (gram[-1, block] @ vectors / roots)
