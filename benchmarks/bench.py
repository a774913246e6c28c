"""What a section measures with: the data, and a fresh process for each library."""

import pickle
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import zarr

from benchmarks import datasets
from benchmarks.environments import python_for
from benchmarks.report import Table

ROOT = Path(__file__).parents[1]


class Bench:
    """Calls run one at a time. In quick mode, every size is cut to the least that runs."""

    def __init__(self, data, peers, quick, rows=None):
        self.data, self.peers, self.quick, self.rows = data, peers, quick, rows
        #: Seconds of repeats for each timing.
        self.budget = 0.01 if quick else 2.0
        self.versions, self._processes = {}, {}

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="dsgp-benchmark-")
        self.scratch = Path(self._folder.name)
        return self

    def __exit__(self, failure, *_):
        for library, process in list(self._processes.items()):
            if failure:
                process.terminate()
            self.stop(library)
        self._folder.cleanup()

    def table(self, name, **options):
        return Table(name, self.versions, self.quick, **options)

    def wants(self, label, optional=False):
        """Whether to measure a row. An `optional` one is measured only if `--rows` names it."""
        if not self.rows:
            return not optional
        return any(str(label).strip("`").startswith(start) for start in self.rows)

    def python(self, library):
        return python_for(library, self.peers)

    def call(self, library, name, *arguments, **options):
        """The result of a function in `benchmarks.libraries.with_<library>`."""
        log = self.scratch / f"{library}.log"
        if library not in self._processes:
            command = [self.python(library), "-m", "benchmarks.libraries", library]
            with log.open("w") as errors:
                self._processes[library] = subprocess.Popen(
                    command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
                )
            self.versions[library] = self.call(library, "versions")
        process = self._processes[library]
        try:
            pickle.dump((name, arguments, options), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"{library} failed in {name}:\n{log.read_text()[-4000:]}") from None

    def stop(self, library):
        """End the library's process, so that its next call starts with no memory in use."""
        if process := self._processes.pop(library, None):
            process.communicate()

    def dgemm_rate(self):
        rate = self.call("dsgp", "dgemm_rate", self.budget)
        self.stop("dsgp")  # its thread limits should be its own
        return rate

    def evaluations(self, problem, peers, **where):
        """Each library's timing of one objective and gradient, once their objectives agree."""
        found = {"dsgp": self.call("dsgp", "evaluation", problem, self.budget, **where)}
        for peer in peers:
            found[peer] = self.call(peer, "evaluation", problem, self.budget)
            ours, theirs = found["dsgp"]["objective"], found[peer]["objective"]
            if not abs(ours - theirs) < 1e-3 * problem.rows:
                raise RuntimeError(f"{problem}: dsgp's objective is {ours}, {peer}'s is {theirs}")
        return found

    def sized(self, problem):
        if not self.quick:
            return problem
        return replace(problem, rows=min(problem.rows, 2000), size=self.size(problem.size))

    def size(self, size):
        return min(size, 16) if self.quick else size

    def split(self, name, rows=None):
        split = datasets.late_arrivals() if name == "flights" else datasets.load(self.data, name)
        return split.subset(300 if self.quick else rows)

    def shortened(self, split):
        if not self.quick:
            return split
        return split.subset(300)._replace(x_test=split.x_test[:100], y_test=split.y_test[:100])

    def file(self, split):
        """The split as a file, since arrays pickled by one NumPy may not load in another."""
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "split.npz"
        np.savez(path, **split._asdict())
        return str(path)

    def store(self, x, y):
        """A new zarr group, with zarr's default compression."""
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / "data.zarr"
        group = zarr.open_group(path, mode="w")
        for name, values in {"X": x, "y": y}.items():
            group.create_array(name, data=values, chunks=(50_000, *values.shape[1:]))
        return str(path)
