"""The runtime's own exception."""


class EngineError(RuntimeError):
    """An engine is not installed, cannot run this model, or failed. The message says which."""
