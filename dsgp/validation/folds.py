"""Validation on held-out rows, or on held-out blocks of space or time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dsgp.data.select.beside import keys_of
from dsgp.data.subset import RowNumbers
from dsgp.passes import Passes
from dsgp.passes.reductions import distinct_rows, random_keys
from dsgp.rows import Rows
from dsgp.training.settings import at_least, seed_of
from dsgp.validation.splits import Validation

#: The blocks are cut to hold equal shares of a sample of about this many rows.
_SAMPLE_ROWS = 2**16


def cross_validate(
    estimator: Any,
    data: Any,
    y: Any = None,
    *,
    n_splits: int = 5,
    blocks: Any = None,
    n_blocks: int | None = None,
    random_state: Any = 0,
    client: Any = None,
) -> list[dict[str, Any]]:
    """Score a clone on each of `n_splits` folds, after fitting it on all the others.

    Nothing that a fold's model uses comes from that fold, a text column's levels included.

    Parameters
    ----------
    estimator
        A dsgp estimator or, for data in memory, a pipeline or any scikit-learn estimator. It is
        left as it is.
    data, y
        What `fit` takes as X and y.
    blocks
        The names or positions of the columns in whose space whole blocks are held out, or an
        array of them. They need not be inputs.
        Rows with equal values are never parted. By default, rows are
        held out at random.
    n_blocks
        How many blocks the folds share. By default `n_splits` for one column, and its square for
        more.

    Returns
    -------
    list of dict
        For each fold, `n_train` and what `evaluate` gives.
    """
    at_least("n_splits", n_splits, Integral, 2)
    validation, seed = Validation(estimator, data, y, client), seed_of(random_state)
    if (n_rows := validation.source.n_rows) < n_splits:
        raise ValueError(f"{n_rows} rows cannot make {n_splits} folds")
    if blocks is None:
        if n_blocks is not None:
            raise ValueError("n_blocks needs blocks, the columns in whose space they lie")
        keys: Any = RowNumbers(n_rows)
        fold_of = partial(_random_fold, n_splits, seed)
    else:
        keys = keys_of(validation.source, blocks, "blocks")
        if n_blocks is None:
            n_blocks = n_splits ** min(len(keys.schema.columns), 2)
        at_least("n_blocks", n_blocks, Integral, n_splits)
        fold_of = partial(_block_fold, _blocks(validation.passes(keys), n_blocks, n_splits, seed))
    picks = [partial(_picked, fold_of, i, held) for i in range(n_splits) for held in (False, True)]
    # Every row is in some fold's fit, so a real blank is still refused.
    return list(validation.scores(keys, picks, impute=True))


def _picked(fold_of: Callable[..., Any], fold: int, held_out: bool, keys: np.ndarray) -> np.ndarray:
    return (fold_of(keys) == fold) == held_out


def _random_fold(n_splits: int, seed: int, numbers: np.ndarray) -> np.ndarray:
    """Each run of `n_splits` rows is dealt to the folds from a random start, so they are equal."""
    run, place = np.divmod(numbers[:, 0].astype(int), n_splits)
    return (place + (n_splits * random_keys(run, seed)).astype(int)) % n_splits


class _Cut(NamedTuple):
    """A node of a k-d tree. Each side is another, or the fold of a block."""

    column: int
    value: float
    below: "_Cut | int"
    above: "_Cut | int"


def _block_fold(tree: _Cut | int, keys: np.ndarray) -> np.ndarray:
    folds = np.full(len(keys), -1 if isinstance(tree, _Cut) else tree)
    if isinstance(tree, _Cut):
        below = keys[:, tree.column] < tree.value
        folds[below] = _block_fold(tree.below, keys[below])
        folds[~below] = _block_fold(tree.above, keys[~below])
    return folds


def _blocks(passes: Passes, n_blocks: int, n_splits: int, seed: int) -> _Cut | int:
    """Blocks with about equal numbers of rows, dealt to the folds in turn."""
    n_columns = len(passes.source.schema.columns)
    # Some distinct rows are added, in case the sample misses one of a few groups.
    distinct = passes.reduce(partial(distinct_rows, n_columns, n_blocks), cost=0).values
    if len(distinct) < n_splits:
        raise ValueError(
            f"blocks has {len(distinct)} distinct values, too few for {n_splits} folds"
        )
    sample = passes.reduce(partial(_sample, _SAMPLE_ROWS / passes.n_rows, seed), cost=0)
    points, counts = np.unique(np.vstack([distinct, *sample]), axis=0, return_counts=True)
    folds = (i % n_splits for i in count())
    return _tree(points, counts, len(distinct), points.std(axis=0), folds)


def _sample(share: float, seed: int, blocks: Iterable[Rows]) -> list[np.ndarray]:
    return [rows.x[random_keys(rows.number, seed) < share] for rows in blocks]


def _tree(
    points: np.ndarray, counts: np.ndarray, n_blocks: int, std: np.ndarray, folds: Iterator[int]
) -> _Cut | int:
    """Cut at least `n_blocks` distinct points across the column in which they are widest."""
    if n_blocks == 1:
        return next(folds)
    column = int(np.argmax(np.ptp(points, axis=0) / np.where(std > 0, std, 1)))
    values, places = np.unique(points[:, column], return_inverse=True)
    shares = np.cumsum(np.bincount(places, counts))[:-1] / counts.sum()
    last = int(np.argmin(np.abs(shares - n_blocks // 2 / n_blocks)))
    below = places <= last
    least, most = max(n_blocks - int(np.sum(~below)), 1), min(n_blocks - 1, int(np.sum(below)))
    n_below = min(max(round(n_blocks * shares[last]), least), most)
    return _Cut(
        column,
        float(values[last + 1]),
        _tree(points[below], counts[below], n_below, std, folds),
        _tree(points[~below], counts[~below], n_blocks - n_below, std, folds),
    )
