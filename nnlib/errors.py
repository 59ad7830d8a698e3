"""The runtime's own exceptions."""


class EngineError(RuntimeError):
    """An engine is not installed, cannot run this model, or failed. The message says which."""


class NewerFormatError(ValueError):
    """A later version of nn2dml wrote this file."""
