"""The twins of `nnlib.reference` for CuPy arrays, module for module.

A kernel reads wherever it is told to, so each twin first checks all shapes, and returns NotImplemented if one differs.
"""
