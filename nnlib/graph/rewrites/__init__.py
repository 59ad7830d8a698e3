"""Rewrites from one layer graph to another that computes the same."""
