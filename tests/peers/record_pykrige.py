"""Write pykrige.json. Run it with PyKrige: python -m tests.peers.record_pykrige"""

import json
from pathlib import Path

import numpy as np
from pykrige import OrdinaryKriging, UniversalKriging

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    # A third of the rows are clustered where the field is high, which pulls the plain mean up.
    x = np.vstack([rng.uniform(0, 10, (30, 2)), rng.uniform(8, 9, (15, 2))]).round(3)
    y = (5 + x[:, 0] - 0.3 * x[:, 1] + np.sin(x[:, 1]) + 0.2 * rng.normal(size=45)).round(3)
    x_new = rng.uniform(-5, 15, (8, 2)).round(3)
    found = {"x": x.tolist(), "y": y.tolist(), "x_new": x_new.tolist()}
    # PyKrige's range is three lengthscales.
    variogram = {"psill": 2.0, "range": 3 * 1.5, "nugget": 0.1}
    options = {"variogram_model": "exponential", "variogram_parameters": variogram}
    for trend, kriging in {
        "constant": OrdinaryKriging(*x.T, y, **options),
        "linear": UniversalKriging(*x.T, y, drift_terms=["regional_linear"], **options),
    }.items():
        mean, variance = kriging.execute("points", *x_new.T)
        found[trend] = {"mean": mean.tolist(), "variance": variance.tolist()}
    Path(__file__).with_name("pykrige.json").write_text(json.dumps(found) + "\n")
