"""LightGBM with early stopping, and its own handling of text and blanks."""

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.datasets import held_out
from benchmarks.libraries.common import installed
from benchmarks.timing import timed

SETTINGS = {"num_leaves": 63, "learning_rate": 0.05, "n_estimators": 3000, "verbose": -1}
#: Training stops after this many trees with no gain on a tenth of the rows.
PATIENCE = 50


def versions():
    return installed("LightGBM", "NumPy")


def _fitted(model, split):
    """The model after its fit, and the test rows as it takes them."""
    x = pd.concat(map(pd.DataFrame, (split.x, split.x_test)), ignore_index=True)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category"))
    n = len(split.y)
    # Not `held_out`'s own draw, whose seed has already chosen the test rows.
    inner = held_out(x[:n], split.y, np.random.default_rng(1).random(n) < 0.1)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    model.fit(inner.x, inner.y, eval_set=[(inner.x_test, inner.y_test)], callbacks=[stop])
    return model, x[n:]


def _predict(split, **objective):
    """Predictions for the test rows, and the mean squared error on the rows that stopped it."""
    model, x = _fitted(lightgbm.LGBMRegressor(**SETTINGS, **objective), split)
    return model.predict(x), model.best_score_["valid_0"].get("l2")


def fit(split):
    """Held-out scores, with normal errors of one variance."""
    seconds, (mean, variance) = timed(lambda: _predict(split))
    coverage = np.mean(np.abs(split.y_test - mean) < 1.96 * np.sqrt(variance))
    return split.scores(mean, variance) | {"seconds": seconds, "coverage95": coverage}


def quantile_regression(split, quantiles):
    return [_predict(split, objective="quantile", alpha=q)[0] for q in quantiles]


def classify(split):
    """The seconds taken, and each class's probability at the test rows."""

    def probabilities():
        model, x = _fitted(lightgbm.LGBMClassifier(**SETTINGS), split)
        return model.predict_proba(x)

    return timed(probabilities)


def count(split):
    """The mean and the Poisson standard deviation of each test count."""
    mean = _predict(split, objective="poisson")[0]
    return mean, np.sqrt(mean)
