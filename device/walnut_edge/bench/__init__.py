"""Measures speed on the machine at hand. docs/benchmarks.md gives the method."""
