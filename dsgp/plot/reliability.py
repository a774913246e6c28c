"""Whether a model's stated probabilities come true."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsgp.model.outputs import Outputs
from dsgp.passes.reductions import random_keys
from dsgp.plot.canvas import axes
from dsgp.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsgp.estimators.base import Estimator

_INTERVAL_BINS, _CLASS_BINS = 100, 10


def calibration(
    gp: "Estimator",
    X: Any,
    y: Any = None,
    *,
    ax: "Axes | None" = None,
    y_variance: Any = None,
    exposure: Any = None,
    client: Any = None,
) -> "Axes":
    """Draw what happened against what the model said, from one pass over held-out rows.

    For a regressor, that is the share of rows inside each central interval: a curve below the
    diagonal means intervals that are too narrow. For a classifier, it is the share of the second
    class among rows that were given about the same probability of it. With more than two classes,
    each row counts once for every class.
    """
    model, passes = gp._single_model, gp._targets(X, y, y_variance, client, exposure=exposure)
    classes = model.likelihood.target == "class"
    ax = axes(ax, (4.8, 4.8))
    tally = _count_classes if classes else _count_covered
    counts = passes.reduce(partial(tally, model.outputs), cost=2)
    if not counts.any():
        raise ValueError(f"there is no usable row to plot, of {passes.n_rows}")

    if classes:
        rows, stated, seen = counts[:, counts[0] > 0]
        binary = not model.likelihood.latent_shape
        words = f"{rows.sum():,.0f} {'rows' if binary else 'probabilities'}, ± 2 sd of chance"
        p = stated / rows
        ax.errorbar(p, seen / rows, 2 * np.sqrt(p * (1 - p) / rows), fmt="o", lw=1, label=words)
        ax.set(
            xlabel="predicted probability",
            ylabel=f"share in {'the second' if binary else 'that'} class",
        )
    else:
        covered = np.append(0, counts.cumsum()) / counts.sum()
        words = f"{counts.sum():,} rows: {covered[95]:.1%} inside the 95% interval"
        ax.plot(np.linspace(0, 1, _INTERVAL_BINS + 1), covered, label=words)
        ax.set(xlabel="probability of the central interval", ylabel="share of rows inside it")
    ax.axline((0, 0), (1, 1), color="0.6", ls="--", lw=1, zorder=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.legend(loc="lower right", fontsize="small")
    return ax


def _count_classes(outputs: Outputs, blocks: Iterable[Rows]) -> np.ndarray:
    """For each bin of probability: their count, their sum, and how many came true."""
    counts = np.zeros((3, _CLASS_BINS))
    for block in blocks:
        p = outputs.probabilities(block)
        classes = [1] if p.shape[1] == 2 else range(p.shape[1])
        p, true = p[:, classes], (block.y[:, None] == classes).astype(float)
        counts += [np.histogram(p, _CLASS_BINS, (0, 1), weights=w)[0] for w in (None, p, true)]
    return counts


def _count_covered(outputs: Outputs, blocks: Iterable[Rows]) -> np.ndarray:
    """A histogram of the probability of the narrowest central interval that holds each row."""
    counts = np.zeros(_INTERVAL_BINS, int)
    for block in blocks:
        predictive = outputs.predictive(block, True)
        rank = predictive.rank(outputs.targets(block), random_keys(block.number, 0))
        counts += np.histogram(np.abs(2 * rank - 1), _INTERVAL_BINS, (0, 1))[0]
    return counts
