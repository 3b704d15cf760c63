"""Benchmarks against other libraries. Run `python -m bench --help` in a checkout."""
