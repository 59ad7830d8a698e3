"""Output sizes and padding of sliding windows, reshapes and splits. The graph's shape rules use these too."""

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
        """The cells that one window covers, with its dilation."""
        return _dilated_extent(self.window, self.dilation)

    @property
    def padded_size(self) -> int:
        """Cells from the start of the padding to the end of the input or the last window, whichever is further."""
        return max(self.before + self.size, (self.count - 1) * self.stride + self.span)

    @property
    def interior(self) -> slice:
        """Where the input lies in the padded axis."""
        return slice(self.before, self.before + self.size)

    def tap(self, index: int) -> slice:
        """Return the padded cells that the window's cell `index` visits."""
        start = index * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def _dilated_extent(window: int, dilation: int) -> int:
    return dilation * (window - 1) + 1


def per_axis(name: str, value: int | Sequence[Item], rank: int) -> Sequence[int | Item]:
    """Return one value for each of `rank` spatial axes. `name` is the option's, for the error."""
    if not isinstance(value, Sequence):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(f"{name} is {value}, but there are {rank} spatial axes")
    return value


def positive_per_axis(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    """Return one Python integer of at least 1 for each spatial axis."""
    values = tuple(map(operator.index, per_axis(name, value, rank)))  # NumPy's narrow integers would overflow
    if min(values, default=1) < 1:
        raise ValueError(f"{name} is {value}, but must be at least 1")
    return values


def margin_pairs(name: str, value: Padding, rank: int) -> list[tuple[int, int]]:
    """Spell out a (before, after) pair for each axis."""
    if isinstance(value, str):
        raise ValueError(f"{name} is {value!r}, but must be a number or one entry per axis")
    given = (m if isinstance(m, Sequence) else (m, m) for m in per_axis(name, value, rank))
    pairs = [(operator.index(pair[0]), operator.index(pair[1])) for pair in given]
    if any(min(pair) < 0 for pair in pairs):
        raise ValueError(f"{name} is {value}, but cannot be negative")
    return pairs


def _split_padding(cells: int) -> tuple[int, int]:
    """Split padding into (before, after). An odd cell goes to the end."""
    cells = max(cells, 0)
    return cells // 2, cells - cells // 2


def sweeps(
    sizes: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis = 1, ceil: bool = False
) -> tuple[Sweep, ...]:
    """Return the sliding window's geometry along each axis. With `ceil`, the last window may overhang the padding."""
    try:
        return _cached_sweeps(sizes, window, stride, padding, dilation, ceil)
    except TypeError:  # a list cannot be a key
        return _compute_sweeps(sizes, window, stride, padding, dilation, ceil)


def _compute_sweeps(
    sizes: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis, ceil: bool
) -> tuple[Sweep, ...]:
    rank = len(sizes)
    windows = positive_per_axis("window", window, rank)
    strides = positive_per_axis("stride", stride, rank)
    dilations = positive_per_axis("dilation", dilation, rank)
    spans = list(map(_dilated_extent, windows, dilations))
    if padding == "same":
        pads = [_split_padding((n - 1) // s * s + span - n) for n, s, span in zip(sizes, strides, spans, strict=True)]
    else:
        pads = margin_pairs("padding", padding, rank)
    result = []
    for axis, (size, axis_stride, (before, after)) in enumerate(zip(sizes, strides, pads, strict=True)):
        slack = size + before + after - spans[axis]
        count = (-(-slack // axis_stride) if ceil else slack // axis_stride) + 1
        if ceil and (count - 1) * axis_stride >= size + before:
            if not any(map(any, pads)):
                raise ValueError(
                    f"with stride {axis_stride}, the last window lies wholly outside an axis of size {size}"
                )
            count -= 1
        if count < 1:
            raise ValueError(f"a window that spans {spans[axis]} does not fit an axis of size {size}")
        result.append(Sweep(size, windows[axis], axis_stride, dilations[axis], before, after, count))
    return tuple(result)


_cached_sweeps: Callable[..., tuple[Sweep, ...]] = functools.lru_cache(1024, typed=True)(_compute_sweeps)


def transposed_sweeps(
    counts: Sequence[int], window: PerAxis, stride: PerAxis, padding: Padding, dilation: PerAxis, extra: PerAxis
) -> tuple[Sweep, ...]:
    """Describe the convolution whose output has the sizes `counts`; `extra` cells extend its input."""
    rank = len(counts)
    windows = positive_per_axis("window", window, rank)
    strides = positive_per_axis("stride", stride, rank)
    dilations = positive_per_axis("dilation", dilation, rank)
    extras = tuple(map(operator.index, per_axis("output_padding", extra, rank)))
    result = []
    for axis, (count, axis_stride) in enumerate(zip(counts, strides, strict=True)):
        span = _dilated_extent(windows[axis], dilations[axis])
        if padding == "same":
            before, after = _split_padding(span - axis_stride)
            size = count * axis_stride + extras[axis]
        else:
            before, after = margin_pairs("padding", padding, rank)[axis]
            size = (count - 1) * axis_stride + span - before - after + extras[axis]
        if size < 1:
            raise ValueError(f"padding {padding} leaves nothing of an axis of size {count}")
        result.append(Sweep(size, windows[axis], axis_stride, dilations[axis], before, after, count))
    return tuple(result)


def resolve_shape(old: Sequence[int], new: Sequence[int]) -> tuple[int, ...]:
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
