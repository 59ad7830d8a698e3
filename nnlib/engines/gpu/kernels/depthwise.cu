// Convolution with one filter for each channel. weights: (taps, channels).

KERNEL depthwise(Size threads, Size packs, const Pack* x, const Pack* weights, const Pack* bias, const Pack* addend,
                 Pack* y, Windows w, ReluParams relu) {
    Index i = thread_index(), position = i;
    if (i >= threads) return;
    Index pack = pop_digit(position, packs);
    Pack sum = splat<Real>(0);
    for_cells(position, w, [&](Index pixel, Index tap) {
        Pack input_value = x[pixel * packs + pack], weight = weights[tap * packs + pack];
        EACH(k) sum[k] += input_value[k] * weight[k];
    });
    y[i] = apply_relu(plus(plus(sum, bias, pack), addend, i), relu);
}

KERNEL depthwise_backward_data(Size threads, Size packs, const Pack* dy, const Pack* weights, const Pack* bias,
                               Pack* dx, Windows w) {
    Index i = thread_index(), pixel = i;
    if (i >= threads) return;
    Index pack = pop_digit(pixel, packs);
    Pack sum = splat<Real>(0);
    for_windows(pixel, w, [&](Index position, Index tap) {
        Pack gradient = dy[position * packs + pack], weight = weights[tap * packs + pack];
        EACH(k) sum[k] += gradient[k] * weight[k];
    });
    dx[i] = plus(sum, bias, pack);
}

// Chunk c sums the positions c, c + chunks and so on, which are few enough for Reals: (chunks, taps, channels).
KERNEL depthwise_backward_kernel(Size threads, Size packs, const Pack* dy, const Pack* x, Pack* partial, Windows w,
                                 Size positions, Size chunks, Size taps) {
    Index i = thread_index(), chunk = i;
    if (i >= threads) return;
    Index pack = pop_digit(chunk, packs), tap = pop_digit(chunk, taps);
    Pack sum = splat<Real>(0);
    for (Index position = chunk; position < positions; position += chunks) {
        Index pixel = pixel_at(position, tap, w);
        if (pixel < 0) continue;
        Pack gradient = dy[position * packs + pack], input_value = x[pixel * packs + pack];
        EACH(k) sum[k] += gradient[k] * input_value[k];
    }
    partial[i] = sum;
}

// A strip is so many neighbouring positions along x. Its windows overlap, so one thread takes them all, and reads each
// cell once. A line of positions has `across` strips.
constexpr int STRIP = 4;

template <int WINDOW_CELLS, int STRIDE_CELLS>
struct StripSweep {
    static constexpr int WINDOW = WINDOW_CELLS, STRIDE = STRIDE_CELLS, CELLS = (STRIP - 1) * STRIDE + WINDOW;
};

// Call visit(sweep) with the sweep along x as constants. tuned/depthwise.py sends no other.
template <class Visit>
__device__ inline void with_sweep(const Axis& x, Visit visit) {
    if (x.window == 3) x.stride == 1 ? visit(StripSweep<3, 1>()) : visit(StripSweep<3, 2>());
    else if (x.window == 5) x.stride == 1 ? visit(StripSweep<5, 1>()) : visit(StripSweep<5, 2>());
    else x.stride == 1 ? visit(StripSweep<7, 1>()) : visit(StripSweep<7, 2>());
}

// Call visit(position in the strip, tap along x, value) for the cells of an input's line that the strip's windows hold.
template <class Sweep, class Visit>
__device__ inline void for_strip_cells(const Pack* line, Index first, const Axis& x, Index packs, Visit visit) {
    Index first_cell = first * Sweep::STRIDE - x.before;
    UNROLLED(cell, Sweep::CELLS) {
        bool is_cell = first_cell + cell >= 0 && first_cell + cell < x.size;
        Pack value = is_cell ? line[(first_cell + cell) * packs] : splat<Real>(0);
        UNROLLED(j, STRIP) {
            int tap = cell - j * Sweep::STRIDE;
            if (tap >= 0 && tap < Sweep::WINDOW) visit(j, tap, value);
        }
    }
}

KERNEL depthwise_strips(Size threads, Size packs, const Pack* __restrict__ x, const Pack* __restrict__ weights,
                        const Pack* bias, const Pack* addend, Pack* y, Windows w, Size across, ReluParams relu) {
    Index i = thread_index(), line = i;
    if (i >= threads) return;
    Index pack = pop_digit(line, packs), first = pop_digit(line, across) * STRIP;
    Index sample = line, down = pop_digit(sample, w.y.count), deep = pop_digit(sample, w.z.count);
    Pack sums[STRIP] = {};
    with_sweep(w.x, [&](auto sweep) {
        using Sweep = decltype(sweep);
        cells_along(w.z, deep, sample, 0, [&](Index plane, Index plane_tap) {
            cells_along(w.y, down, plane, plane_tap, [&](Index source, Index line_tap) {
                Pack taps[Sweep::WINDOW];
                UNROLLED(tap, Sweep::WINDOW) taps[tap] = weights[(line_tap * Sweep::WINDOW + tap) * packs + pack];
                auto add = [&](int j, int tap, Pack value) { EACH(k) sums[j][k] += value[k] * taps[tap][k]; };
                for_strip_cells<Sweep>(x + source * w.x.size * packs + pack, first, w.x, packs, add);
            });
        });
    });
    UNROLLED(j, STRIP) {
        Index place = (line * w.x.count + first + j) * packs + pack;
        if (first + j < w.x.count) y[place] = apply_relu(plus(plus(sums[j], bias, pack), addend, place), relu);
    }
}

// As depthwise_backward_kernel, but a thread sums strips, for one of the window's `lines` of taps.
KERNEL depthwise_strips_backward_kernel(Size threads, Size packs, const Pack* __restrict__ dy,
                                        const Pack* __restrict__ x, Pack* partial, Windows w, Size strips, Size chunks,
                                        Size lines, Size across) {
    Index i = thread_index(), chunk = i;
    if (i >= threads) return;
    Index pack = pop_digit(chunk, packs), line_tap = pop_digit(chunk, lines);
    Index z_tap = line_tap, y_tap = pop_digit(z_tap, w.y.window);
    with_sweep(w.x, [&](auto sweep) {
        using Sweep = decltype(sweep);
        Pack sums[Sweep::WINDOW] = {};
        for (Index strip = chunk; strip < strips; strip += chunks) {
            Index line = strip, first = pop_digit(line, across) * STRIP, sample = line;
            Index down = cell_at(pop_digit(sample, w.y.count), y_tap, w.y);
            Index deep = cell_at(pop_digit(sample, w.z.count), z_tap, w.z);
            if (down < 0 || deep < 0) continue;
            Index count = w.x.count - first, source = (sample * w.z.size + deep) * w.y.size + down;
            Pack gradients[STRIP] = {};
            UNROLLED(j, STRIP) if (j < count) gradients[j] = dy[(line * w.x.count + first + j) * packs + pack];
            auto add = [&](int j, int tap, Pack value) {
                if (j < count) EACH(k) sums[tap][k] += value[k] * gradients[j][k];
            };
            for_strip_cells<Sweep>(x + source * w.x.size * packs + pack, first, w.x, packs, add);
        }
        Index first_tap = (chunk * lines + line_tap) * Sweep::WINDOW;
        UNROLLED(tap, Sweep::WINDOW) partial[(first_tap + tap) * packs + pack] = sums[tap];
    });
}
