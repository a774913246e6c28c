"""Scales that a few far values, such as a mistyped 999999, do not inflate."""

import numpy as np

#: The bulk of a column leaves out this share of its distinct values at each end, and at least one.
_TAIL = 0.05
#: A value is far if it lies this many times the bulk's width outside it. At most this share are.
_FAR, _MOST_FAR = 5.0, 0.1
#: An ordinary scale is replaced when it is this many times that of the values that are not far.
_INFLATED = 3.0
#: Scales are judged on this many rows.
_ROWS = 512


def inliers(values: np.ndarray) -> np.ndarray:
    """Those of the (n,) values that are not far from the rest."""
    levels = np.unique(values)
    if len(levels) < 4:
        return values
    tail = max(int(_TAIL * len(levels)), 1)
    low, high = levels[tail], levels[-1 - tail]
    near = (values >= low - _FAR * (high - low)) & (values <= high + _FAR * (high - low))
    return values[near] if np.count_nonzero(~near) <= max(_MOST_FAR * len(values), 1) else values


def robust_std(sample: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The (D,) `std` of some columns, mended where an (n, D) sample shows it to be inflated."""
    columns, found = np.sort(sample[:: len(sample) // _ROWS + 1].T), std.copy()
    cut = int(_MOST_FAR * columns.shape[1]) + 1
    core = columns[:, cut:-cut] if columns.shape[1] > 2 * cut else columns
    # The core varies no more than the inliers do, so this quickly rules out most columns.
    for d in np.flatnonzero(std > _INFLATED * (core - core[:, :1]).std(axis=1)):
        kept = inliers(columns[d])
        if 0 < _INFLATED * (without_far := np.std(kept - kept[0])) < std[d]:
            found[d] = without_far
    return found


def robust_mean_square(sample: np.ndarray, mean_square: float) -> float:
    """As `robust_std`, for the mean square of one column with an (n,) sample."""
    without_far = np.mean(inliers(sample[:: len(sample) // _ROWS + 1]) ** 2)
    return mean_square if not 0 < _INFLATED**2 * without_far < mean_square else float(without_far)
