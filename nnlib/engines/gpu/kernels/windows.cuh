// Windows over three axes; fewer come padded with axes of size 1. A `pixel` counts the input's cells, a `position`
// the windows, both through all samples, and a `tap` the cells of one window.

struct Axis {  // as nnlib.common.geometry.Sweep
    Size size, window, stride, dilation, before, after, count;
};

struct Windows {
    Axis z, y, x;
};

// Return -1 for padding.
__device__ inline Index cell_at(Index position, Index tap, const Axis& axis) {
    Index cell = position * axis.stride + tap * axis.dilation - axis.before;
    return cell >= 0 && cell < axis.size ? cell : -1;
}

// Return -1 for padding.
__device__ inline Index pixel_at(Index position, Index tap, const Windows& w) {
    Index x = cell_at(pop_digit(position, w.x.count), pop_digit(tap, w.x.window), w.x);
    Index y = cell_at(pop_digit(position, w.y.count), pop_digit(tap, w.y.window), w.y);
    Index z = cell_at(pop_digit(position, w.z.count), tap, w.z);
    return x < 0 || y < 0 || z < 0 ? -1 : ((position * w.z.size + z) * w.y.size + y) * w.x.size + x;
}

// Extend a pixel and a tap, which are settled for the axes before, by each cell of the window along this one.
template <class Visit>
__device__ inline void cells_along(const Axis& axis, Index position, Index pixel, Index tap, Visit visit) {
    for (Index i = 0; i < axis.window; ++i) {
        Index cell = cell_at(position, i, axis);
        if (cell >= 0) visit(pixel * axis.size + cell, tap * axis.window + i);
    }
}

// Call visit(pixel, tap) for the cells of a window that are not padding, in row-major order.
template <class Visit>
__device__ inline void for_cells(Index position, const Windows& w, Visit visit) {
    Index x = pop_digit(position, w.x.count), y = pop_digit(position, w.y.count), z = pop_digit(position, w.z.count);
    cells_along(w.z, z, position, 0, [&](Index plane, Index plane_tap) {
        cells_along(w.y, y, plane, plane_tap, [&](Index line, Index line_tap) {
            cells_along(w.x, x, line, line_tap, visit);
        });
    });
}

// Extend a position and a tap, which are settled for the axes before, by each window over the cell along this one.
template <class Visit>
__device__ inline void windows_along(const Axis& axis, Index cell, Index position, Index tap, Visit visit) {
    Index padded = cell + axis.before, reach = (axis.window - 1) * axis.dilation;
    Index first = padded > reach ? quotient(padded - reach - 1, axis.stride) + 1 : 0;
    Index stop = min_index(quotient(padded, axis.stride) + 1, axis.count);
    for (Index i = first; i < stop; ++i) {
        Index offset = padded - i * axis.stride;
        if (pop_digit(offset, axis.dilation) == 0) visit(position * axis.count + i, tap * axis.window + offset);
    }
}

// Call visit(position, tap) for the windows that hold a pixel.
template <class Visit>
__device__ inline void for_windows(Index pixel, const Windows& w, Visit visit) {
    Index x = pop_digit(pixel, w.x.size), y = pop_digit(pixel, w.y.size), z = pop_digit(pixel, w.z.size);
    windows_along(w.z, z, pixel, 0, [&](Index plane, Index plane_tap) {
        windows_along(w.y, y, plane, plane_tap, [&](Index line, Index line_tap) {
            windows_along(w.x, x, line, line_tap, visit);
        });
    });
}
