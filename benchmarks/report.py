"""A section's results as a Markdown table and a plot, and their place in the docs."""

import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean

import psutil

from benchmarks import drawing

PAGE = drawing.IMAGES.parent / "benchmarks.md"


class Table:
    """A table of the page, rewritten after each row, so that a run cut short keeps its rows.

    It starts with the page's rows, and a new row replaces the one that has the same first cell.
    A `trial` starts empty, and only prints. The column `ratio` has its geometric mean under the
    table, and the column `bars` is plotted.
    """

    def __init__(self, name, versions, trial=False, *, ratio="", bars=""):
        self.name, self.versions, self.trial = name, versions, trial
        self.ratio, self.bars, self.note, self.rows = ratio, bars, "", []
        if not trial:
            block = PAGE.read_text("utf-8").split(f"<!-- {name} -->")[1].split("<!--")[0]
            lines = [line[2:-2].split(" | ") for line in block.splitlines() if line[:1] == "|"]
            self.rows = [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]

    def add(self, cells):
        cells = {column: str(cell).replace(" * ", " x ") for column, cell in cells.items()}
        print(*(f"{column}: {cell}" for column, cell in cells.items()), sep=" | ", flush=True)
        self.rows = list({_label(row): row for row in [*self.rows, cells]}.values())
        if not self.trial:
            replace_between_markers(PAGE, self.name, self.markdown())
            if self.bars:
                self.plot()

    def numbers(self, column):
        return [float(row[column].rstrip("%")) for row in self.rows if row.get(column)]

    def markdown(self):
        columns = list(max(self.rows, key=len))
        lines = [columns, ["---"] * len(columns)]
        lines += [[row.get(column, "") for column in columns] for row in self.rows]
        parts = ["\n".join(f"| {' | '.join(line)} |" for line in lines), self.note]
        if ratios := self.numbers(self.ratio):
            parts.append(f'The geometric mean of "{self.ratio}" is {geometric_mean(ratios):.3g}.')
        if self.bars:
            parts.append(f"![{self.bars}](images/benchmark-{self.name}.png)")
        parts.append(
            f"Measured on {hardware()}, with {'; '.join(dict.fromkeys(self.versions.values()))}."
        )
        return "\n\n".join(filter(None, parts))

    def plot(self):
        labels = [_label(row).replace("`", "") for row in self.rows]
        figure, axes = drawing.figure(width=9, height=0.9 + 0.25 * len(labels))
        axes.barh(
            range(len(labels)), self.numbers(self.bars), color=drawing.BLUE, tick_label=labels
        )
        axes.set(xlabel=self.bars, ylim=(len(labels) - 0.4, -0.6))
        drawing.save(figure, drawing.IMAGES / f"benchmark-{self.name}.png")


def _label(row):
    return next(iter(row.values()))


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


def replace_between_markers(page, name, content):
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n{content}\n{end}{rest.split(end)[1]}", encoding="utf-8")
