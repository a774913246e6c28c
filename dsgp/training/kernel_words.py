"""A kernel's structure in plain words, for a fit's history and a model's summary."""

from dsgp.kernels import Kernel, Seasonal
from dsgp.training.cycles import PERIODS

_KERNEL_WORDS = {
    "SquaredExponential": "a very smooth kernel (squared exponential)",
    "Matern52": "a smooth kernel (Matern 5/2)",
    "Matern32": "a fairly rough kernel (Matern 3/2)",
    "Matern12": "a rough kernel (Matern 1/2)",
    "Anisotropic": "a full metric",
    "Warped": "warped inputs",
    "Sphere": "distance on the globe",
    "Periodic": "cycles",
}


def kernel_words(kernel: Kernel) -> list[str]:
    """A phrase for each kind of part that `kernel="auto"` may choose, the innermost first."""
    own = _KERNEL_WORDS.get(type(kernel).__name__)
    if isinstance(kernel, Seasonal):
        own = ", ".join(f"a {name} cycle" for name, p in PERIODS.items() if p in kernel.periods)
    inner = [words for _, part in kernel._parts() for words in kernel_words(part)]
    return list(dict.fromkeys([*inner, own] if own else inner))
