"""The options that `benchmarks.run` and `benchmarks.paper` share."""

import argparse
from pathlib import Path


def parser_for(description, names):
    def chosen(text):
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(names)}")
        return text.split(",")

    def folder(text):
        if not Path(text).is_dir():
            raise argparse.ArgumentTypeError(f"{text} is not a folder")
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=folder, required=True, help="the folder of .npz data sets")
    parser.add_argument("--only", type=chosen, default=names, help=f"any of {','.join(names)}")
    return parser
