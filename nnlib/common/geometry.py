"""Where windows fall on an axis, and what a reshape gives. The translator's shape rules use these too."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

PerAxis: TypeAlias = int | Sequence[int]
"""One value for every spatial axis, or one each."""

Margins: TypeAlias = int | Sequence[int | Sequence[int]]
"""As `PerAxis`; an axis may also have a (before, after) pair."""

Padding: TypeAlias = Margins | str
"""Margins, or "same": ceil(size / stride) windows, with an odd cell of padding at the end."""

Item = TypeVar("Item")


class Sweep(NamedTuple):
    """A window's `count` positions along one axis of `size` cells, padded by `before` and `after`."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]  # a tuple, because those hash fast

    @property
    def span(self) -> int:
        return _span(self.window, self.dilation)

    @property
    def padded_size(self) -> int:
        """Cells from the start of the padding to the end of the input or the last window, whichever is further."""
        return max(self.before + self.size, (self.count - 1) * self.stride + self.span)

    @property
    def interior(self) -> slice:
        return slice(self.before, self.before + self.size)

    def tap(self, index: int) -> slice:
        """Return the padded cells that the window's cell `index` visits."""
        start = index * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def _span(window: int, dilation: int) -> int:
    return dilation * (window - 1) + 1


def per_axis(name: str, value: int | Sequence[Item], rank: int) -> Sequence[int | Item]:
    if not isinstance(value, Sequence):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(f"{name} is {value}, but there are {rank} spatial axes")
    return value


def positive(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    values = tuple(map(operator.index, per_axis(name, value, rank)))  # NumPy's narrow integers would overflow
    if min(values, default=1) < 1:
        raise ValueError(f"{name} is {value}, but must be at least 1")
    return values


def margins(name: str, value: Padding, rank: int) -> list[tuple[int, int]]:
    """Spell out a (before, after) pair for each axis."""
    if isinstance(value, str):
        raise ValueError(f"{name} is {value!r}, but must be a number or one entry per axis")
    given = (m if isinstance(m, Sequence) else (m, m) for m in per_axis(name, value, rank))
    pairs = [(operator.index(pair[0]), operator.index(pair[1])) for pair in given]
    if any(min(pair) < 0 for pair in pairs):
        raise ValueError(f"{name} is {value}, but cannot be negative")
    return pairs


def _halves(cells: int) -> tuple[int, int]:
    cells = max(cells, 0)
    return cells // 2, cells - cells // 2


def sweeps(
    sizes: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis = 1, ceil: bool = False
) -> tuple[Sweep, ...]:
    """Lay windows over an input. With `ceil`, the last one may hang over the padded input's end."""
    try:
        return _remembered_sweeps(sizes, window, stride, padding, dilation, ceil)
    except TypeError:  # a list cannot be a key
        return _sweeps(sizes, window, stride, padding, dilation, ceil)


def _sweeps(
    sizes: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis, ceil: bool
) -> tuple[Sweep, ...]:
    rank = len(sizes)
    windows, strides = positive("window", window, rank), positive("stride", stride, rank)
    dilations = positive("dilation", dilation, rank)
    spans = list(map(_span, windows, dilations))
    if padding == "same":
        pads = [_halves((n - 1) // s * s + span - n) for n, s, span in zip(sizes, strides, spans, strict=True)]
    else:
        pads = margins("padding", padding, rank)
    result = []
    for axis, (size, step, (before, after)) in enumerate(zip(sizes, strides, pads, strict=True)):
        room = size + before + after - spans[axis]
        count = (-(-room // step) if ceil else room // step) + 1
        if ceil and (count - 1) * step >= size + before:
            if not any(map(any, pads)):
                raise ValueError(f"with stride {step}, the last window lies wholly outside an axis of size {size}")
            count -= 1
        if count < 1:
            raise ValueError(f"a window that spans {spans[axis]} does not fit an axis of size {size}")
        result.append(Sweep(size, windows[axis], step, dilations[axis], before, after, count))
    return tuple(result)


_remembered_sweeps: Callable[..., tuple[Sweep, ...]] = functools.lru_cache(1024, typed=True)(_sweeps)


def transposed_sweeps(
    counts: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis, extra: PerAxis
) -> tuple[Sweep, ...]:
    """Describe the convolution whose output has the sizes `counts`; `extra` cells extend its input."""
    rank = len(counts)
    windows, strides = positive("window", window, rank), positive("stride", stride, rank)
    dilations = positive("dilation", dilation, rank)
    extras = tuple(map(operator.index, per_axis("output_padding", extra, rank)))
    result = []
    for axis, (count, step) in enumerate(zip(counts, strides, strict=True)):
        span = _span(windows[axis], dilations[axis])
        if padding == "same":
            before, after = _halves(span - step)
            size = count * step + extras[axis]
        else:
            before, after = margins("padding", padding, rank)[axis]
            size = (count - 1) * step + span - before - after + extras[axis]
        if size < 1:
            raise ValueError(f"padding {padding} leaves nothing of an axis of size {count}")
        result.append(Sweep(size, windows[axis], step, dilations[axis], before, after, count))
    return tuple(result)


def reshaped(old: Sequence[int], new: Sequence[int]) -> tuple[int, ...]:
    """Resolve `new`, in which 0 copies the size of `old` at that position and -1 takes what is left."""
    if 0 in new[len(old) :] or list(new).count(-1) > 1 or min(new, default=0) < -1:
        raise ValueError(f"{tuple(new)} is not a valid shape for {len(old)} axes")
    sizes = [size or old[axis] for axis, size in enumerate(new)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = math.prod(old) // -math.prod(sizes)
    if math.prod(sizes) != math.prod(old):
        raise ValueError(f"{tuple(old)} cannot be reshaped to {tuple(new)}")
    return tuple(sizes)


def cut_points(size: int, at: int | Sequence[int]) -> list[int]:
    """Return the bounds of `at` equal parts, or of the parts between the positions `at`."""
    if not isinstance(at, Sequence):
        if at < 1 or size % at:
            raise ValueError(f"an axis of size {size} does not divide into {at} equal parts")
        return list(range(0, size + 1, size // at))
    bounds = [0, *at, size]
    if bounds != sorted(set(bounds)):
        raise ValueError(f"the positions {tuple(at)} must rise and lie inside an axis of size {size}")
    return bounds
