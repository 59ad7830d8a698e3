"""Reads TensorFlow 2's SavedModel folders: Keras's metadata where there is any, and the traced functions."""

from pathlib import Path

GRAPH_FILE = "saved_model.pb"
TEXT_GRAPH_FILE = "saved_model.pbtxt"
METADATA_FILE = "keras_metadata.pb"


def find_folder(path: Path) -> Path | None:
    """Return the SavedModel's folder, if `path` is one or is a .pb file."""
    if path.is_dir():
        return path if any((path / name).exists() for name in (GRAPH_FILE, TEXT_GRAPH_FILE, METADATA_FILE)) else None
    return path.parent if path.suffix in (".pb", ".pbtxt") and path.exists() else None
