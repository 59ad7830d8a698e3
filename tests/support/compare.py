"""Comparing arrays, and running the product as a user does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnlib
from translator import TranslationError, translate


def assert_close(got, want, tolerance=1e-4, what="the result", floor=1e-6):
    """The tolerance is relative to the largest expected value, or to `floor` if that is larger."""
    want = np.asarray(want)
    assert got.shape == want.shape, what
    error = np.abs(got - want).max() / max(np.abs(want).max(), floor)
    assert error <= tolerance, f"{what} is off by {error:.2g} of its largest value"


def are_equal(a, b):
    return all(np.array_equal(a[name], b[name]) for name in a) and a.keys() == b.keys()


def assert_names(message, *words):
    assert [word for word in words if word not in message] == [], message


def assert_clean(path):
    for arguments in ["check"], ["check", "--select", "E,F,W,I,B", "--line-length", "120"], ["format", "--check"]:
        done = subprocess.run(
            [sys.executable, "-m", "ruff", *arguments, "--isolated", path], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout


def slow_after(count, cases):
    """Leave all but the first `count` to `make test-all`."""
    return [pytest.param(case, marks=pytest.mark.slow if i >= count else ()) for i, case in enumerate(cases)]


def as_list(values):
    return list(values) if isinstance(values, list | tuple) else [values]


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def translated(model, output="out", **options):
    return nnlib.load(translate(model, output, force=True, target="python", **options))


def refusal(model, **options):
    """Return the message, having checked that nothing is left behind."""
    before = set(Path().iterdir())
    with pytest.raises(TranslationError) as caught:
        translate(model, "refused", **options)
    assert set(Path().iterdir()) == before
    return str(caught.value)
