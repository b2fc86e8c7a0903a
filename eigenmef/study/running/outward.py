"""Running sums of features, and of their products, away from a pivot."""

import numpy as np

from eigenmef._types import FloatArray, IntArray

# The transitions between two running sums of products; those between are summed.
_TILE = 24


def outward_sums(features: FloatArray, pivot: int) -> FloatArray:
    """``sums[stop] - sums[first]`` is the sum of the columns ``first:stop``.

    Row ``pivot`` is zero, so a range that holds it is touched by no other column.
    """
    sums = np.zeros((features.shape[1] + 1, len(features)))
    np.cumsum(features.T[pivot:], axis=0, out=sums[pivot + 1 :])
    np.cumsum(-features.T[:pivot][::-1], axis=0, out=sums[:pivot][::-1])
    return sums


def outward_forms(
    coefficients: FloatArray, left: FloatArray, right: FloatArray, counts: IntArray
) -> FloatArray:
    """``(c @ left[:, :n]) @ (c @ right[:, :n]).T`` for each matrix c and count n.

    The counts do not decrease. The product of ``left`` and ``right`` is carried
    forward a tile at a time, which matrix products do far faster than running sums.
    """
    windows, terms, features = coefficients.shape
    base = left[:, : counts[0]] @ right[:, : counts[0]].T
    if counts[0] == counts[-1]:
        return coefficients @ base @ coefficients.mT
    # The windows that share a tile; the last tile is filled up with repeats.
    share = max(_TILE * (windows - 1) // (counts[-1] - counts[0]), 1)
    share = min(share, _TILE)
    members = np.minimum(np.arange(-(-windows // share) * share), windows - 1)
    tiled = coefficients[members].reshape(
        len(members) // share, share * terms, features
    )
    starts = counts[::share]
    lengths = np.diff(starts, append=counts[-1])
    offsets = np.arange(lengths.max())
    columns = np.minimum(starts[:, None] + offsets, counts[-1] - 1)
    lefts = left.T[columns] * (offsets < lengths[:, None])[..., None]
    rights = right.T[columns]

    carried = np.concatenate([base[None], lefts[:-1].mT @ rights[:-1]]).cumsum(axis=0)
    whole = (tiled @ carried).reshape(len(members), terms, features)[:windows]
    left_values, right_values = (
        (tiled @ tiles.mT).reshape(len(members), terms, -1)[:windows]
        for tiles in (lefts, rights)
    )
    past_tile_start = counts - starts.repeat(share)[:windows]
    left_values *= offsets < past_tile_start[:, None, None]
    return np.vecdot(whole[:, :, None], coefficients[:, None]) + np.vecdot(
        left_values[:, :, None], right_values[:, None]
    )
