"""Runnable examples: `python -m examples.demo` and `python -m examples.resnet`."""
