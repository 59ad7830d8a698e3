"""Putting new versions of the derived functions into a script, and leaving all its other lines as they are."""

from collections import defaultdict
from collections.abc import Iterable

from nnlib.storage import edits
from translator.emit.python.script import Derived


def splice_functions(script: bytes, derived: Derived, outdated: Iterable[str]) -> bytes:
    """Return the script with `derived` in place of their namesakes, and without the other `outdated` functions."""
    lines = script.splitlines(keepends=True)
    spans = edits.locate_functions(script)
    newline = b"\r\n" if lines[0].endswith(b"\r\n") else b"\n"
    removed: set[int] = set()
    inserted: dict[int, bytes] = defaultdict(bytes)  # behind each line

    for leader, function in derived:
        text = f"{function.text}\n".encode().replace(b"\n", newline)
        if function.name in spans:
            removed.update(spans[function.name])
            inserted[spans[function.name][-1]] = text + inserted[spans[function.name][-1]]
        else:
            last = spans[leader if leader in spans else "forward"][-1]
            inserted[last] += newline * (2 if lines[last].endswith(newline) else 3) + text

    written = {function.name for _, function in derived}
    for span in (spans[name] for name in outdated if name in spans and name not in written):
        start = span.start
        while start and not lines[start - 1].strip():
            start -= 1
        removed.update(range(start, span.stop))
    return b"".join((b"" if number in removed else line) + inserted[number] for number, line in enumerate(lines))
