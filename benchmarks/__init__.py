"""Measurements, each of which prints ratios from one run."""
