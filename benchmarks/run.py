"""Run dsgp beside GPflow, GPyTorch, GPy and GPJax, and write the results to docs/benchmarks.md."""

import sys
import traceback
from importlib import import_module
from time import perf_counter

from benchmarks import drawing, report
from benchmarks.bench import Bench
from benchmarks.command import parser_for

SECTIONS = (
    "cluster",
    "evaluation",
    "floor",
    "prediction",
    "fits",
    "quality",
    "sweep",
    "features",
    "forecast",
)


def run(name, options):
    with Bench(options.data, options.peers, options.quick) as bench:
        table = import_module(f"benchmarks.sections.{name}").measure(bench)
        if table.bars:
            table.plot((bench.scratch if bench.quick else drawing.IMAGES) / f"benchmark-{name}.png")
    text = report.text(name, table, bench.versions)
    if not options.quick:
        report.replace_between_markers(report.PAGE, name, text)


def main():
    parser = parser_for(__doc__, SECTIONS)
    parser.add_argument("--peers", required=True, help="where the peers are, or are to be put")
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes; the docs stay as they are"
    )
    options, failed = parser.parse_args(), []
    for name in options.only:
        print(f"\n## {name}", flush=True)
        start = perf_counter()
        try:
            run(name, options)
        except Exception:  # the other sections' minutes need not be lost
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {perf_counter() - start:.0f} s", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
