"""A table of dsgp's times against the fastest peer's."""

from benchmarks.environments import REQUIREMENTS
from benchmarks.report import Table, timing

PEERS = tuple(REQUIREMENTS)


class Races(Table):
    def __init__(self):
        super().__init__("times as fast as the fastest peer")

    def race(self, work, found, target):
        """Add a row, from each library's timing."""
        ratio = min(found[p]["seconds"] for p in PEERS if p in found) / found["dsgp"]["seconds"]
        times = {name: timing(found[name]) if name in found else "" for name in ("dsgp", *PEERS)}
        met = target and ratio >= target
        self.add({"work": work, **times, "times as fast": f"{ratio:.2f}"}, target, met)
        self.bar(work.replace("`", ""), ratio, target)
