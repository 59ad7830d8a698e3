"""The names of a graph's tensors and layers."""

from collections import Counter


class UniqueNames:
    """Gives a name back as it is the first time, and with a rising suffix after that."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._suffixes: Counter[str] = Counter()

    def __contains__(self, name: object) -> bool:
        return name in self._taken

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted] + 1}"
        self._taken.add(name)
        return name


def shortened(name: str) -> str:
    """Truncate a very long layer name, for the names that are derived from it."""
    return name if len(name) <= 500 else f"{name[:497]}..."
