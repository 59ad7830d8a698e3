"""What `--explain` prints: each rewrite that fired, and each that declined."""

from collections.abc import Mapping, Sequence

from nnlib.common import printable
from nnlib.graph.rewrites import Event


def format_rewrites(events: Mapping[str, Sequence[Event]]) -> str:
    """List the rewrites of each script. `events` is keyed by the scripts' file names."""
    lines = []
    for script, entries in events.items():
        declined = sum(bool(event.declined) for event in entries)
        lines.append(f"Rewrites in {script}: {len(entries) - declined} fired, {declined} declined")
        width = max((len(event.rule) for event in entries), default=0)
        for event in entries:
            verdict = "declined" if event.declined else "fired"
            reason = f": {event.declined}" if event.declined else ""
            lines.append(f"  {verdict:10}{event.rule:{width + 2}}{event.layers}{reason}")
    return "\n".join(map(printable, lines))
