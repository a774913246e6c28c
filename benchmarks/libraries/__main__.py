"""Answer pickled calls to one library's module, from the benchmark that started this process."""

import os
import pickle
import sys
from importlib import import_module


def serve(library):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the library prints goes to the log
    module = import_module(f"benchmarks.libraries.with_{library.lower()}")
    while sys.stdin.buffer.peek(1):
        name, arguments, options = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(module, name)(*arguments, **options), answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
