"""From a model file back to the estimator that saved it."""

import copy
import os

from dsgp.estimators.base import Estimator
from dsgp.estimators.exact import ExactGP
from dsgp.estimators.non_gaussian import NON_GAUSSIAN
from dsgp.estimators.sparse import SparseGP
from dsgp.estimators.vecchia import VecchiaGP
from dsgp.model import file


def load(path: str | os.PathLike[str]) -> Estimator:
    """The fitted estimator in a file that `save` wrote. Loading runs no code from the file."""
    model = file.load(path)
    gaussian = {"exact": ExactGP, "vecchia": VecchiaGP}.get(model.settings.method, SparseGP)
    estimator = NON_GAUSSIAN.get(model.settings.likelihood, gaussian)()
    names = estimator.get_params(deep=False)
    estimator.set_params(**{name: copy.deepcopy(getattr(model.settings, name)) for name in names})
    return estimator._adopt(model)
