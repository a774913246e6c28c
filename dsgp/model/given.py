"""Start values that come from the user, or from an earlier fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from dsgp.data import Rows, Schema, as_source
from dsgp.model.fitted import Model
from dsgp.preparation import Encoding, Preparation
from dsgp.training.settings import Settings


def warm_started(settings: Settings, previous: Model) -> Settings:
    """The settings with the last fit's parameters as the start."""
    found = previous.posterior.parameters
    before, now = previous.settings.identity(), settings.identity()

    def kept(*names: str) -> bool:
        """Whether these arguments are as in the last fit. One that was changed is used as given."""
        return all(before[name] == now[name] for name in names)

    start: dict[str, Any] = {}
    if kept("kernel"):
        start["kernel"] = found.kernel
    if kept("noise_variance") and "noise_variance" in found.likelihood.learned:
        start["noise_variance"] = found.noise_variance
    noise_is_learned = settings.noise != "gaussian" and not previous.posterior.uses_neighbors
    if kept("noise", "noise_variance") and noise_is_learned:
        start["noise"] = found.likelihood
    sizes = "auto", len(found.inducing)
    capped = isinstance(settings.inducing, str) and settings.n_inducing not in sizes
    if kept("inducing", "n_inducing") and settings.approximation.has_inducing and not capped:
        start["inducing"] = previous.inducing
    return replace(settings, **start)


def with_last_dispersion(preparation: Preparation, previous: Model) -> Preparation:
    """A dispersion that is to be learned starts where the last fit left it."""
    likelihood = preparation.likelihood
    if "dispersion" in likelihood.steps():
        likelihood = likelihood.with_values(previous.likelihood.values())
    return replace(preparation, likelihood=likelihood)


def given_inducing(given: Any, schema: Schema, encoding: Encoding) -> np.ndarray | str:
    """A strategy's name, or inducing inputs given as numbers like `inducing_` or as data like X."""
    if isinstance(given, str):
        return given
    n_inputs = len(encoding.names)
    if hasattr(given, "columns") or np.asarray(given).dtype.kind == "M":
        source = as_source(given, target=False, schema=schema)
        given = encoding(Rows.join(list(source.read(0, source.n_rows)))).x
    z = np.array(given, dtype=float, order="C")
    if z.ndim != 2 or z.shape[1] != n_inputs or not len(z) or not np.isfinite(z).all():
        raise ValueError(
            f"inducing must be a finite array of shape (M, {n_inputs}), but has shape {z.shape}"
        )
    return z
