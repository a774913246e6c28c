"""A section's results as a Markdown table and a plot, and their place in the docs."""

import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import drawing

PAGE = drawing.IMAGES.parent / "benchmarks.md"


@dataclass
class Table:
    """Rows of cells by column name. A table that has `bars` is also plotted."""

    #: What the bars measure.
    axis: str = ""
    note: str = ""
    rows: list[dict] = field(default_factory=list)
    bars: list[tuple] = field(default_factory=list)

    def add(self, cells, target=None, met=None):
        if target:
            cells = cells | {"target": target, "met": "yes" if met else "**no**"}
        self.rows.append(cells)
        print(*cells.values(), sep=" | ", flush=True)

    def bar(self, label, value, target=None):
        self.bars.append((label, value, target))

    def markdown(self):
        columns = list(max(self.rows, key=len))
        lines = [columns, ["---"] * len(columns)]
        lines += [[row.get(column, "") for column in columns] for row in self.rows]
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines).replace(
            " * ", " x "
        )

    def plot(self, path):
        labels, values, targets = zip(*self.bars, strict=True)
        figure, axes = drawing.figure(width=9, height=0.9 + 0.25 * len(labels))
        short = [target is not None and value < target for _, value, target in self.bars]
        colours = [drawing.ORANGE if missed else drawing.BLUE for missed in short]
        axes.barh(range(len(labels)), values, color=colours, tick_label=labels)
        if any(targets):
            marks = [(target, row) for row, target in enumerate(targets) if target]
            axes.plot(*zip(*marks, strict=True), "k|", markersize=13, mew=2, label="target")
            figure.legend(loc="outside lower left")
        axes.set(xlabel=self.axis, ylim=(len(labels) - 0.4, -0.6))
        drawing.save(figure, path)


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds:.2g} s"


def timing(found):
    """A library's time, with the mode that it was fastest in."""
    return duration(found["seconds"]) + (f" ({found['mode']})" if "mode" in found else "")


def hardware():
    name, listing = platform.processor(), Path("/proc/cpuinfo")
    if listing.exists() and (found := re.search(r"model name\s*: (.*)", listing.read_text())):
        name = found[1]
    memory = psutil.virtual_memory().total / 2**30
    return f"{name}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"


def text(name, table, versions):
    setting = f"Measured on {hardware()}, with {'; '.join(versions.values())}."
    image = f"![{table.axis}](images/benchmark-{name}.png)" if table.bars else ""
    return "\n\n".join(filter(None, [table.markdown(), table.note, image, setting]))


def replace_between_markers(page, name, content):
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n{content}\n{end}{rest.split(end)[1]}", encoding="utf-8")


class SavedTable(Table):
    """A table of the page, rewritten after each row, so that a run cut short keeps its rows.

    It starts with the page's rows, and a new row replaces the one that has the same first cell.
    A `trial` only prints.
    """

    def __init__(self, name, versions, trial=False):
        super().__init__()
        self.name, self.versions, self.trial = name, versions, trial
        if not trial:
            block = PAGE.read_text("utf-8").split(f"<!-- {name} -->")[1].split("<!--")[0]
            lines = [line[2:-2].split(" | ") for line in block.splitlines() if line[:1] == "|"]
            self.rows = [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]

    def add(self, cells):
        print(*(f"{column}: {cell}" for column, cell in cells.items()), sep=" | ", flush=True)
        self.rows = list({next(iter(row.values())): row for row in [*self.rows, cells]}.values())
        if not self.trial:
            replace_between_markers(PAGE, self.name, text(self.name, self, self.versions))
