"""The average of the function over each group of rows, with the correlations counted.

The mean, and each row's own share of the variance, are sums over all rows. The covariance of the
pairs of rows comes from all the rows of a small group, and from a sample of a large one's. That
sample grows as the root of the group's size, so its pairs grow in proportion to the rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from dsgp import blas
from dsgp.approximations.base import require_rows
from dsgp.data import Column, Data
from dsgp.data.select.beside import columns_beside, with_columns
from dsgp.durations import as_times
from dsgp.model.fitted import Model
from dsgp.model.outputs import Outputs
from dsgp.model.several import Several, stacked
from dsgp.passes import Passes
from dsgp.passes.reductions import random_keys
from dsgp.rows import Rows

#: A group of up to this many rows has its whole covariance computed.
_DENSE_ROWS = 2048
#: The sample of n rows has this many times root n of them, and at least this many.
_SAMPLE_PER_ROOT, _LEAST_SAMPLE = 32, 8192
#: One pass gathers the samples of as many groups as have about this many values.
_GATHERED_VALUES = 2**23
#: Above this, two whole numbers can be the same float64.
_LARGEST_GROUP = 2**53


@dataclass(frozen=True)
class _Totals:
    """For each group, in order: the sums of 1, w, w mean, w std and (w std)^2 over its rows."""

    groups: np.ndarray  # (G,)
    sums: np.ndarray  # (5, G)

    @classmethod
    def of(cls, groups: np.ndarray, terms: Iterable[np.ndarray]) -> Self:
        groups, places = np.unique(groups, return_inverse=True)
        return cls(groups, np.array([np.bincount(places, term) for term in terms]))

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.groups, other.groups), np.hstack([self.sums, other.sums]))


def average(
    model: Model | Several, X: Any, groups: Any, weights: Any, client: Any, missing: str
) -> dict[str, np.ndarray]:
    if isinstance(model, Several):
        each = [average(one, X, groups, weights, client, missing) for one in model.models]
        return each[0] | {key: stacked([one[key] for one in each]) for key in ("mean", "std")}
    source = model.source(Data.of(X), target=False, noisy=False)
    columns = {}
    for field, argument, given in ("group", "groups", groups), ("weight", "weights", weights):
        if given is not None:
            refs = columns[field] = columns_beside(source, given, argument)
            if len(refs) != 1 or (field == "weight" and refs[0].column.kind != "number"):
                raise ValueError(f"{argument} must be one column, and weights must be numbers")
    passes = model.passes(with_columns(source, **columns), client, missing)
    found = passes.reduce(partial(_totals, model.outputs), cost=2)
    require_rows(len(found), passes)
    totals: _Totals = sum(found[1:], found[0])
    if np.abs(totals.groups).max() >= _LARGEST_GROUP:
        raise ValueError("groups holds numbers too long to tell apart: give them as text")

    n, weight, mean, _, variance = totals.sums
    with blas.one_thread:
        variance = np.maximum(variance + _pairs(model.outputs, passes, totals), 0)
    labels = totals.groups if groups is None else _labels(columns["group"][0].column, totals.groups)
    order = np.argsort(labels)
    result = {"mean": mean / weight, "std": np.sqrt(variance) / weight}
    result |= {"group": labels, "n": n.astype(int)}
    return {name: values[order] for name, values in result.items()}


def _members(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """The rows that count in some group's average, each with a group and a weight."""
    for rows in blocks:
        group = np.zeros(len(rows)) if rows.group is None else rows.group
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        if (counted := np.isfinite(group) & (weight > 0)).any():
            yield Rows(rows.x, weight=weight, number=rows.number, group=group).take(counted)


def _totals(outputs: Outputs, blocks: Iterable[Rows]) -> list[_Totals]:
    """Their totals as a list of one, or of none if there is no row."""
    found: list[_Totals] = []
    for rows in _members(blocks):
        moments = outputs.predict(False, Rows(rows.x))
        weight, mean, std = np.column_stack([np.ones(len(rows)), moments]).T * rows.weight
        totals = _Totals.of(rows.group, [np.ones(len(rows)), weight, mean, std, std**2])
        found = [sum(found, totals)]
    return found


def _pairs(outputs: Outputs, passes: Passes, totals: _Totals) -> np.ndarray:
    """For each group, the sum of w_i w_j cov(f_i, f_j) over i != j."""
    n, _, _, spread, _ = totals.sums
    size = np.minimum(n, np.maximum(_SAMPLE_PER_ROOT * np.sqrt(n), _LEAST_SAMPLE))
    rate = np.divide(size, spread, out=np.full(len(n), np.inf), where=(size < n) & (spread > 0))
    found, wanted = np.zeros(len(n)), np.flatnonzero((n > 1) & (spread > 0))
    values = np.cumsum(size[wanted]) * (outputs.trend.origin.size + 3)
    for turn in np.unique(turns := values // _GATHERED_VALUES):
        some = wanted[turns == turn]
        job = partial(_sample, outputs, totals.groups[some], rate[some])
        rows = Rows.join(passes.reduce(job, cost=2 * np.isfinite(rate[some]).any()))
        order = np.argsort(rows.group, kind="stable")
        ends = np.searchsorted(rows.group[order], totals.groups[some[1:]])
        for i, members in zip(some, np.split(order, ends), strict=True):
            group: Any = rows.take(members)
            found[i] = _covariance_of_pairs(outputs, Rows(group.x), group.weight)
            if size[i] < n[i]:
                # The sample's sum of w std is known to be `spread` on average, which corrects it.
                found[i] *= (spread[i] / (group.weight @ np.sqrt(group.variance))) ** 2
    return found


def _sample(
    outputs: Outputs, groups: np.ndarray, rate: np.ndarray, blocks: Iterable[Rows]
) -> list[Rows]:
    """Rows of these groups, each kept with the chance rate * w * std, and its w divided by that.

    Where the rate is finite, `variance` is the function's.
    """
    found = []
    for rows in _members(blocks):
        rows = rows.take(np.isin(rows.group, groups))
        chance, std = rate[np.searchsorted(groups, rows.group)] * rows.weight, np.ones(len(rows))
        if (thinned := np.isfinite(chance)).any():
            std[thinned] = outputs.predict(False, Rows(rows.x[thinned]))[:, 1]
        chance = np.minimum(chance * std, 1)
        kept = random_keys(rows.number, 0) < chance
        found.append(rows.replace(weight=rows.weight / chance, variance=std**2).take(kept))
    return found


def _covariance_of_pairs(outputs: Outputs, rows: Rows, weights: Any) -> float:
    if len(rows) > _DENSE_ROWS:
        return outputs.covariance_of_pairs(rows, weights)
    covariance = outputs.covariance(rows, False)
    np.fill_diagonal(covariance, 0)
    return float(weights @ covariance @ weights)


def _labels(column: Column, codes: np.ndarray) -> np.ndarray:
    if column.kind == "text":
        return np.array(column.levels)[codes.astype(int)]
    if column.kind == "time":
        return as_times(codes)
    return codes if (codes % 1).any() else codes.astype(int)
