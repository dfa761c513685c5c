"""Timing the product, on synthetic workloads or on a run and its data."""
