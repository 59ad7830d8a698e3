"""Translate Keras and Caffe models into readable scripts, with neither framework installed."""

from translator.api import Translation, VerificationError, export, sync, translate
from translator.common.errors import TranslationError
from translator.plugins import plugin

__all__ = ["Translation", "TranslationError", "VerificationError", "export", "plugin", "sync", "translate"]
