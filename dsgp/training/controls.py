"""How the caller watches and limits a fit, and what a fit hands back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsgp.approximations import Posterior
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.data import TrainingData

#: One iteration, as in `history_`.
Record = dict[str, Any]


class Status(NamedTuple):
    """Where a fit has got to."""

    stage: str
    rows: int = 0
    objective_per_row: float | None = None
    #: A guess at the share of the time that has passed.
    fraction: float = 0.0
    seconds_left: float | None = None


@dataclass
class Controls:
    max_time: float | None = None
    checkpoint: Checkpoint | None = None
    callback: Callable[[Record], Any] | None = None
    show: Callable[[Status], None] = lambda status: None
    began: float = field(default_factory=time.monotonic)
    #: Seconds that it takes to read all rows.
    reading: float = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def for_trials(self) -> "Controls":
        """For the small fits that make a choice before training, which nobody watches.

        They have half of any time limit, unless the fit must be able to repeat them.
        """
        limit = None if self.checkpoint or self.max_time is None else self.max_time / 2
        return Controls(limit, began=self.began)

    def out_of_time(self, needed: float = 0.0) -> bool:
        """Whether the time is too short for work of `needed` seconds and one more read."""
        return self.max_time is not None and self.elapsed + needed + self.reading > self.max_time


class Result(NamedTuple):
    posterior: Posterior
    stop_reason: str
    n_iter: int
    history: list[Record]
    #: The rows as the posterior saw them, if the trainer chose their transform or their noise.
    data: TrainingData | None = None


def iteration_record(
    stage: str, start: str, rows: int, iteration: int, score: float, seconds: float
) -> Record:
    """An entry of `history_`. `score` is the objective per row."""
    return {
        "stage": stage,
        "start": start,
        "rows": rows,
        "iteration": iteration,
        "objective": score * rows,
        "objective_per_row": score,
        "seconds": seconds,
    }
