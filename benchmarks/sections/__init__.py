"""One module for each table of docs/benchmarks.md. Each has `measure(bench)`."""
