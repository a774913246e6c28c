"""The sizes and magnitudes past which a model is refused. docs/api.md states them."""

from collections.abc import Sequence

import numpy as np

from dsgp.sums import Moments

MOST_INPUTS = 5000
MOST_DRAWS = 100_000
#: Sums of squares of values, and of their inverses, must fit in a float64 with room to spare.
LARGEST, LEAST_RANGE = 1e120, 1e-120


def check_inputs(n_inputs: int) -> None:
    if n_inputs > MOST_INPUTS:
        raise ValueError(
            f"there are {n_inputs:,} inputs, but the limit is {MOST_INPUTS:,}: choose some with "
            "x= (--x), or reduce them first, as to their principal components"
        )


def check_draws(count: int) -> None:
    if count > MOST_DRAWS:
        raise ValueError(
            f"n_samples is {count:,}, but the limit is {MOST_DRAWS:,}: draw more by calling again "
            "with another random_state"
        )


def check_magnitudes(moments: Moments, names: Sequence[str], *, spreads: bool = True) -> None:
    """Refuse an input or target that is too large or, if `spreads`, that varies too little."""
    labels = [*(f"input {name!r}" for name in names), "the target"]
    sizes = np.maximum(np.abs(moments.low), np.abs(moments.high))
    if sizes.max() > LARGEST:
        raise ValueError(
            f"{labels[sizes.argmax()]} has a value of size {sizes.max():.3g}, but the limit is "
            f"{LARGEST:g}: rescale it, or take its logarithm. If it is a code for a gap, name it "
            "with na_values= (--na-values)"
        )
    ranges = np.where(moments.high > moments.low, moments.high - moments.low, np.inf)
    if spreads and ranges.min() < LEAST_RANGE:
        raise ValueError(
            f"{labels[ranges.argmin()]} varies by only {ranges.min():.3g}, but the least that can "
            f"be fitted is {LEAST_RANGE:g}: rescale it"
        )
