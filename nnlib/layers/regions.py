"""Pooling features over regions of interest.

x: (N, C, H, W). rois: (R, 5), each the index of an image and the corners left, top, right, bottom. The bins are placed
in float32, whose rounding decides where one ends and whether a sample lies inside.
"""

from collections.abc import Iterator

import numpy as np

from nnlib.common.arrays import Array, from_channels_last, namespace, on_host, to_channels_last, to_indices

__all__ = ["ps_roi_pool", "ps_roi_pool_backward", "roi_align", "roi_align_backward", "roi_pool", "roi_pool_backward"]

_MAX_SAMPLES = 4096
"""Along one side of a bin."""


def _read_rois(rois: Array, images: int, scale: float = 1.0) -> tuple[Array, Array]:
    """Return each region's image, and the corners (R, 4) times `scale`, in float32."""
    rows = on_host(rois).astype("float32").reshape(len(rois), 5)
    corners = rows[:, 1:] * np.float32(scale)
    if not np.isfinite(corners).all():
        raise ValueError("a region's corner is not finite")
    return to_indices("a region's image", np.trunc(rows[:, 0]), images), corners


def _roi_bins(first: Array, last: Array, bins: int, size: int) -> list[slice]:
    """Cut the cells `first` to `last` of an axis into bins."""
    edges = np.arange(bins + 1, dtype="float32") * (np.float32(max(last - first + 1, 1)) / np.float32(bins))
    starts = np.clip(first + np.floor(edges[:-1]).astype("float64"), 0, size).astype(int)
    stops = np.clip(first + np.ceil(edges[1:]).astype("float64"), 0, size).astype(int)
    return list(map(slice, starts.tolist(), stops.tolist()))


def _roi_regions(
    x: Array, rois: Array, height: int, width: int, scale: float
) -> Iterator[tuple[int, list[slice], list[slice]]]:
    """Yield for each region its image's index, and its bins along the rows and along the columns."""
    images, scaled = _read_rois(rois, len(x), scale)
    scaled = scaled.astype("float64")
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    for image, (left, top, right, bottom) in zip(images.tolist(), corners, strict=True):
        yield image, _roi_bins(top, bottom, height, x.shape[2]), _roi_bins(left, right, width, x.shape[3])


def roi_pool(x: Array, rois: Array, *, height: int, width: int, scale: float = 1.0) -> Array:
    """Max-pool each region of interest to `height` by `width` bins: (R, C, height, width). An empty bin gives 0.

    The corners are multiplied by `scale`, and rounded to the first and last cells of the region.
    """
    xp = namespace(x)
    images = xp.ascontiguousarray(to_channels_last(x, False))
    y = xp.zeros((len(rois), height, width, x.shape[1]), x.dtype)
    for region, (image, row_bins, column_bins) in enumerate(_roi_regions(x, rois, height, width, scale)):
        for i, rows in enumerate(row_bins):
            for j, columns in enumerate(column_bins):
                cells = images[image, rows, columns]
                if cells.size:
                    y[region, i, j] = cells.max(axis=(0, 1))
    return from_channels_last(y, False)


def roi_pool_backward(dout: Array, x: Array, rois: Array, *, height: int, width: int, scale: float = 1.0) -> Array:
    """Return dx, the gradient of `roi_pool`. Of equal maxima in a bin, the first takes the gradient."""
    xp = namespace(x)
    images = xp.ascontiguousarray(to_channels_last(x, False))
    dimages = xp.zeros_like(images)
    channel = xp.arange(x.shape[1])
    for region, (image, row_bins, column_bins) in enumerate(_roi_regions(x, rois, height, width, scale)):
        for i, rows in enumerate(row_bins):
            for j, columns in enumerate(column_bins):
                cells = images[image, rows, columns]
                if cells.size:
                    winner = cells.reshape(-1, len(channel)).argmax(axis=0)
                    row, column = winner // cells.shape[1], winner % cells.shape[1]
                    dimages[image, rows, columns][row, column, channel] += dout[region, :, i, j]
    return from_channels_last(dimages, False)


def _cut_into_bins(starts: Array, stops: Array, bins: int, size: int) -> tuple[Array, Array]:
    """Return each bin's first cell and its number of cells along an axis, both (R, bins)."""
    steps = np.maximum(stops - starts, np.float32(0.1)) / np.float32(bins)
    edges = np.clip(np.arange(bins + 1, dtype="float32") * steps[:, None] + starts[:, None], 0, size)
    first = np.floor(edges[:, :-1]).astype(int)
    return first, np.ceil(edges[:, 1:]).astype(int) - first


def _position_sensitive_bins(x: Array, rois: Array, bins: int, scale: float) -> tuple[Array, Array, Array]:
    """Return the first cell, height and width of the R * bins^2 bins. Cells are counted over (N, bins, bins, H, W)."""
    images, corners = _read_rois(rois, len(x))
    pixels = np.trunc(corners.astype("float64") + np.copysign(0.5, corners))
    pixels[:, 2:] += 1
    left, top, right, bottom = (pixels.astype("float32") * np.float32(scale)).T
    rows, heights = _cut_into_bins(top, bottom, bins, x.shape[2])
    columns, widths = _cut_into_bins(left, right, bins, x.shape[3])
    planes = images[:, None, None] * bins**2 + np.arange(bins**2).reshape(bins, bins)
    first = (planes * x.shape[2] + rows[:, :, None]) * x.shape[3] + columns[:, None, :]
    heights, widths = np.broadcast_arrays(heights[:, :, None], widths[:, None, :])
    return first.ravel(), heights.ravel(), widths.ravel()


def ps_roi_pool(x: Array, rois: Array, *, bins: int, scale: float = 1.0) -> Array:
    """Position-sensitive average pooling, as in R-FCN: (R, C / bins^2, bins, bins). An empty bin gives 0.

    Bin (i, j) of channel c averages the channel (c * bins + i) * bins + j of `x`. The corners are rounded to whole
    pixels, which the region includes, and then multiplied by `scale`.
    """
    xp = namespace(x)
    channels = x.shape[1] // bins**2
    cells = xp.ascontiguousarray(x.reshape(len(x), channels, -1).transpose(0, 2, 1)).reshape(-1, channels)
    first, heights, widths = _position_sensitive_bins(x, rois, bins, scale)
    sums = xp.zeros((len(first), channels), x.dtype)
    # Bins are many and small, so each step adds one cell to all the bins that are large enough to have it.
    for row, column in np.ndindex(heights.max(initial=0), widths.max(initial=0)):
        large = np.flatnonzero((heights > row) & (widths > column))
        sums[xp.asarray(large)] += cells[xp.asarray(first[large] + row * x.shape[3] + column)]
    y = sums / xp.asarray(np.maximum(heights * widths, 1)[:, None], x.dtype)
    return from_channels_last(y.reshape(len(rois), bins, bins, channels), False)


def ps_roi_pool_backward(dout: Array, x: Array, rois: Array, *, bins: int, scale: float = 1.0) -> Array:
    """Return dx, the gradient of `ps_roi_pool`. Only the shape of `x` is read."""
    channels = dout.shape[1]
    dbins = to_channels_last(dout, False).reshape(-1, channels)
    drows = namespace(x).zeros((len(x) * bins**2 * x.shape[2], x.shape[3], channels), dout.dtype)
    first, heights, widths = _position_sensitive_bins(x, rois, bins, scale)
    for index in np.flatnonzero(heights * widths).tolist():
        row, column = divmod(int(first[index]), x.shape[3])
        height = int(heights[index])
        width = int(widths[index])
        drows[row : row + height, column : column + width] += dbins[index] / (height * width)
    return drows.reshape(len(x), -1, channels).transpose(0, 2, 1).reshape(x.shape)


def _sampling_weights(start: Array, stop: Array, bins: int, samples: int | None, size: int) -> tuple[slice, Array]:
    """Return the cells of an axis that a region reads, and each bin's weights for them: (bins, cells)."""
    step = np.maximum(stop - start, np.float32(1)) / np.float32(bins)
    count = samples or np.ceil(step)
    if count > _MAX_SAMPLES:
        raise ValueError(f"a region's bin takes {count:.0f} samples a side, but the limit is {_MAX_SAMPLES}")
    offsets = (np.arange(count, dtype="float32") + np.float32(0.5)) * step / np.float32(count)
    points = ((start + np.arange(bins, dtype="float32") * step)[:, None] + offsets).ravel().astype("float64")
    is_inside = (points >= -1) & (points <= size)
    points = points.clip(0, size - 1)
    cells = np.arange(int(points[0]), int(np.ceil(points[-1])) + 1)
    weights = np.maximum(1 - np.abs(points[:, None] - cells), 0) * is_inside[:, None]
    return slice(int(cells[0]), int(cells[-1]) + 1), weights.reshape(bins, -1, len(cells)).mean(axis=1)


def _aligned_regions(
    x: Array, rois: Array, height: int, width: int, scale: float, samples: int | None
) -> Iterator[tuple[tuple[int, slice, slice], Array, Array]]:
    """Yield for each region its index into (N, H, W), and its weights along the rows and along the columns."""
    xp = namespace(x)
    images, corners = _read_rois(rois, len(x), scale)
    for image, (left, top, right, bottom) in zip(images.tolist(), corners, strict=True):
        rows, row_weights = _sampling_weights(top, bottom, height, samples, x.shape[2])
        columns, column_weights = _sampling_weights(left, right, width, samples, x.shape[3])
        yield (image, rows, columns), xp.asarray(row_weights, x.dtype), xp.asarray(column_weights, x.dtype)


def roi_align(
    x: Array, rois: Array, *, height: int, width: int, scale: float = 1.0, samples: int | None = None
) -> Array:
    """Average bilinear samples in each bin of each region, as Mask R-CNN's RoIAlign does: (R, C, height, width).

    The corners are multiplied by `scale`, and neither rounded nor shifted by half a cell. A region is at least one cell
    wide and high. A bin has `samples` points a side, or by default one for each cell that it spans. A point more than
    one cell outside `x` counts as 0.
    """
    xp = namespace(x)
    images = xp.ascontiguousarray(to_channels_last(x, False))
    y = xp.zeros((len(rois), height, width, x.shape[1]), x.dtype)
    for region, (cells, rows, columns) in enumerate(_aligned_regions(x, rois, height, width, scale, samples)):
        patch = images[cells]
        y[region] = columns @ (rows @ patch.reshape(len(patch), -1)).reshape(height, -1, x.shape[1])
    return from_channels_last(y, False)


def roi_align_backward(
    dout: Array, x: Array, rois: Array, *, height: int, width: int, scale: float = 1.0, samples: int | None = None
) -> Array:
    """Return dx, the gradient of `roi_align`. Only the shape of `x` is read, and the regions get no gradient."""
    dy = to_channels_last(dout, False)
    dimages = namespace(x).zeros((len(x), *x.shape[2:], x.shape[1]), dout.dtype)
    for region, (cells, rows, columns) in enumerate(_aligned_regions(x, rois, height, width, scale, samples)):
        dpatch = rows.T @ (columns.T @ dy[region]).reshape(height, -1)
        dimages[cells] += dpatch.reshape(len(dpatch), -1, x.shape[1])
    return from_channels_last(dimages, False)
