"""Run dsgp beside other libraries, and write the results to docs/benchmarks.md."""

import sys
import traceback
from importlib import import_module
from time import perf_counter

from benchmarks.bench import Bench
from benchmarks.command import parser_for

SECTIONS = (
    "accuracy",
    "density",
    "untuned",
    "options",
    "classes",
    "targets",
    "gpboost",
    "neighbours",
    "cluster",
    "evaluation",
    "fitc",
    "floor",
    "prediction",
    "fits",
    "quality",
    "sweep",
    "features",
    "forecast",
    "series",
)


def run(name, options):
    with Bench(options.data, options.peers, options.quick, options.rows) as bench:
        import_module(f"benchmarks.sections.{name}").measure(bench)


def main():
    parser = parser_for(__doc__, SECTIONS)
    parser.add_argument("--peers", help="where the peers' environments are, or are to be put")
    parser.add_argument("--rows", nargs="+", help="only the rows whose first cell starts so")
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
