"""Clocks and memory gauges. The peers' environments import this too."""

import sys
from pathlib import Path
from time import perf_counter


def timed(work):
    """The seconds that a call takes, and its result."""
    start = perf_counter()
    result = work()
    return perf_counter() - start, result


def best_of(work, budget, warm=False):
    """The shortest of the calls that fit in `budget` seconds, and the last result.

    There are at least two calls, or one if it takes three times the budget. Unless the work is
    `warm` already, an earlier call compiles it and is not counted.
    """
    if not warm:
        work()
    times = []
    while not times or sum(times) + min(times) < (6 if len(times) == 1 else 1) * budget:
        seconds, result = timed(work)
        times.append(seconds)
    return min(times), result


def peak_mib():
    """The most resident memory that this process has had."""
    if sys.platform == "linux":  # where getrusage would count the parent's memory too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
