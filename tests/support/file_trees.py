"""Recording what lies on disk, to see that a command has left it alone."""

from pathlib import Path


def read_tree(root="."):
    """Return each path below `root` with its bytes, or with False for a folder."""
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in Path(root).rglob("*")}
