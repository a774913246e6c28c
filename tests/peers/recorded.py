"""GPflow's recorded numbers, and dsgp's arguments for the same problems."""

import json
from pathlib import Path

import numpy as np

from dsgp import kernels
from tests.peers.problems import JITTER, build

GPFLOW = json.loads(Path(__file__).with_name("gpflow.json").read_text())
X, X_NEW = np.array(GPFLOW["x"]), np.array(GPFLOW["x_new"])
SPARSE = {"inducing": np.array(GPFLOW["z"]), "jitter": JITTER}


def untrained(name):
    """The arguments that condition on the data with the named kernel, as it is."""
    kernel = build(name, lambda kind, values: getattr(kernels, kind)(**values))
    return {"kernel": kernel, "trend": "zero", "max_iter": 0}
