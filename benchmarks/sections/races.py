"""A table of dsgp's times against the fastest peer's."""

from benchmarks.environments import REQUIREMENTS
from benchmarks.report import timing

PEERS = tuple(REQUIREMENTS)


def race(work, found):
    """A row, from each library's timing."""
    ratio = min(found[p]["seconds"] for p in PEERS if p in found) / found["dsgp"]["seconds"]
    times = {name: timing(found[name]) if name in found else "" for name in ("dsgp", *PEERS)}
    return {"work": work, **times, "times as fast": f"{ratio:.2f}"}
