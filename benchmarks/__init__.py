"""Measurements of dsgp. docs/benchmarks.md and docs/paper.md say how to run them."""
