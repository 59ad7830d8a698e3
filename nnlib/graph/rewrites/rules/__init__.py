"""The rewrites of `predict`, a file per family."""
