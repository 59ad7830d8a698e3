"""The runtime's own exceptions."""


class EngineError(RuntimeError):
    """An engine is not installed, cannot run this model, or failed. The message says which."""


class NewerFormatError(ValueError):
    """A later version of nn2dml wrote this file."""


class OtherRunError(ValueError):
    """A checkpoint belongs to another run than the one that would resume from it."""
