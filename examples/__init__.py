"""Runnable examples: `python -m examples.demo`, and likewise `resnet` and `finetune`."""
