import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import dsgp
from dsgp.kernels import Matern12


def curves(*arguments, **options):
    ax = dsgp.plot.variogram(*arguments, **options)
    plt.close(ax.figure)
    data, model = ax.lines
    return ax.get_xlabel(), data.get_xdata(), data.get_ydata(), model.get_ydata()


def test_a_long_series_on_disk_shows_its_shortest_lags(store, client):
    rng, n, rho = np.random.default_rng(0), 200_000, np.exp(-1 / 5)
    f = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n))
    x, y = np.arange(n, dtype=float)[:, None], f + 0.5 * rng.normal(size=n)
    gp = dsgp.ExactGP(Matern12(5.0, 1.0), noise_variance=0.25, max_iter=0).fit(x[:50], y[:50])
    _, lag, data, model = curves(gp, store(x, y, chunk=50_000), client=client)
    assert lag[0] == 1 and lag[-1] > n / 2
    assert_allclose(model, 1.25 - np.exp(-lag / 5), atol=0.01)
    assert_allclose(data, model, rtol=0.12)


def test_lags_on_the_globe_are_in_kilometres():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"lon": rng.uniform(179, 181, 200), "lat": 0.0, "y": rng.normal(size=200)})
    rows["lon"] = (rows.lon + 180) % 360 - 180
    gp = dsgp.VecchiaGP(max_iter=0).fit(rows, "y")
    label, lag, _, _ = curves(gp, rows)
    assert label == "distance, km"
    assert 150 < lag[-1] < 223
    with pytest.raises(ValueError, match="too few rows in different places"):
        curves(gp, rows, columns="lat")
