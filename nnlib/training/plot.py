"""A run's history as one HTML page of SVG charts, which needs no network and no script."""

import html
import itertools
import math
from collections.abc import Mapping, Sequence

_WIDTH, _HEIGHT = 460, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 16, 12, 40
_MOST_DOTS = 100
_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2em; color: #222; background: #fff; }
figure { display: inline-block; margin: 0 2em 1.5em 0; }
figcaption b { margin-right: 1em; }
svg text { font-size: 12px; fill: #555; }
line { stroke: #ddd; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
circle { fill: currentColor; }
.training { color: #0072b2; }
.validation { color: #d55e00; }
.validation polyline { stroke-dasharray: 6 3; }
"""


def render_history(title: str, unit: str, positions: Sequence[int], history: Sequence[Mapping[str, float]]) -> str:
    """Draw a chart for each measure, with training and validation together. `unit` names the positions."""
    curves: dict[str, dict[str, list[float]]] = {}
    for name in history[0]:
        kind = "validation" if name.startswith("val_") else "training"
        curves.setdefault(name.removeprefix("val_"), {})[kind] = [entry[name] for entry in history]
    heading = html.escape(f"Training of {title}")
    figures = [_render_figure(name, unit, positions, each) for name, each in curves.items()]
    head = f'<meta charset="utf-8"><title>{heading}</title><style>{_STYLE}</style>'
    return "\n".join(["<!DOCTYPE html>", '<html lang="en">', head, f"<h1>{heading}</h1>", *figures, "</html>\n"])


def _choose_ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """Return a few round numbers that span the range."""
    span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = max(next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5 >= span), least_step)
    first = math.floor(low / step)
    return [step * number for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _render_figure(name: str, unit: str, positions: Sequence[int], curves: Mapping[str, Sequence[float]]) -> str:
    finite = list(filter(math.isfinite, itertools.chain(*curves.values()))) or [0]
    x_ticks = _choose_ticks(positions[0], positions[-1], least_step=1)
    y_ticks = _choose_ticks(min(finite), max(finite))

    def x_of(position: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (position - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1)

    def y_of(value: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (y_ticks[-1] - value) / (y_ticks[-1] - y_ticks[0]), 1)

    shapes = [f'<text x="{(_LEFT + _WIDTH - _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{unit}</text>']
    for tick in x_ticks:
        shapes.append(f'<text x="{x_of(tick)}" y="{_HEIGHT - _BOTTOM + 18}" text-anchor="middle">{tick:g}</text>')
    for tick in y_ticks:
        shapes.append(f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y_of(tick)}" y2="{y_of(tick)}"/>')
        shapes.append(f'<text x="{_LEFT - 8}" y="{y_of(tick) + 4:g}" text-anchor="end">{tick:g}</text>')
    for kind, values in curves.items():
        points = [(at, value) for at, value in zip(positions, values, strict=True) if math.isfinite(value)]
        line = " ".join(f"{x_of(at)},{y_of(value)}" for at, value in points)
        dots = [
            f'<circle cx="{x_of(at)}" cy="{y_of(value)}" r="3"><title>{unit} {at}: {value:.6g}</title></circle>'
            for at, value in (points if len(points) <= _MOST_DOTS else [])
        ]
        shapes.append(f'<g class="{kind}"><polyline points="{line}"/>{"".join(dots)}</g>')
    legend = " ".join(f'<span class="{kind}">{kind} {values[-1]:.4g}</span>' for kind, values in curves.items())
    label = html.escape(name)
    chart = f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="{label}">{"".join(shapes)}</svg>'
    return f"<figure><figcaption><b>{label}</b> {legend}</figcaption>{chart}</figure>"
