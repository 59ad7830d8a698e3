"""Running --verify, and planting faults for it to find."""

import pytest

import nnlib
from translator import VerificationError, translate


def verified(model, **options):
    """Return what --verify prints, having checked that it passed."""
    return translate(model, "out", **{"force": True, "target": "python", "verify": True, **options}).verification


def unverified(model, **options):
    """Return the verdict, having checked that the folder runs and holds no data for `check`."""
    with pytest.raises(VerificationError) as caught:
        verified(model, **options)
    with pytest.raises(ValueError, match="Translate with --verify"):
        nnlib.load(caught.value.translation).check()
    assert str(caught.value).startswith("NOT verified")
    return str(caught.value)


def plant(monkeypatch, function, spoil=lambda y: y * 1.01):
    """Make a function of nnlib give a wrong result."""
    right = getattr(nnlib, function)

    def wrong(*arguments, **options):
        return spoil(right(*arguments, **options))

    wrong.__wrapped__ = right  # the emitter reads its signature
    monkeypatch.setattr(nnlib, function, wrong)
