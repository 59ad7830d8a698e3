"""Convolution, and its kernel's gradient, that visit only the stored cells of images in compressed rows."""

from nnlib.engines.cpu.kernels.copying import clear
from nnlib.engines.cpu.kernels.language import Floats, Ints, kernel, unsigned_divmod
from nnlib.engines.cpu.kernels.vectors import WIDTH, load, multiply_add, splat, store


@kernel
def sparse_convolution(
    task: int, worker: int, ends: Ints, cells: Ints, values: Floats, weights: Floats, images: Floats, to_weights: int,
    starts: Ints, taps: Ints, lines: int, columns: int, filters: int,
    image_size: int, window_size: int, kernel_size: int,
) -> None:  # fmt: skip
    """A task is a sample, whose cells are (channels, lines, columns). The tables, as in `windows`, say what each feeds.

    Weights are (channels, ...window, filters). Fill images[task] from them or, `to_weights`, weights[task] from it.
    """
    image = images + task * image_size
    if to_weights:
        weights += task * kernel_size
        clear(weights, kernel_size)
    else:
        clear(image, image_size)
    for entry in range(ends[task], ends[task + 1]):
        channel, position = unsigned_divmod(cells[entry], lines * columns)
        line, column = unsigned_divmod(position, columns)
        value = splat(values[entry])
        for i in range(starts[line], starts[line + 1]):
            for j in range(starts[lines + column], starts[lines + column + 1]):
                pixel = image + (taps[2 * i] + taps[2 * j])
                tap = weights + (channel * window_size + taps[2 * i + 1] + taps[2 * j + 1])
                source, target = (pixel, tap) if to_weights else (tap, pixel)
                for k in range(0, filters, WIDTH):
                    remaining = filters - k
                    total = multiply_add(value, load(source + k, remaining), load(target + k, remaining))
                    store(target + k, total, remaining)
