// Implicit-GEMM convolution: the product of an image's windows and a matrix, with no im2col buffer.
//
//   convolve                  (positions, taps * channels) x (taps * channels, filters)
//   convolve_backward_kernel  (taps * channels, positions) x (positions, filters)
//
// A block computes one tile of one group's result, over one slice of the depth that the product sums over. Its threads
// bring TILE_DEPTH of both factors at a time into shared memory, and each keeps THREAD_ROWS x THREAD_COLUMNS sums in
// registers. tuned/tiles.py defines these sizes.

constexpr int ACROSS = TILE_COLUMNS / THREAD_COLUMNS, DOWN = TILE_ROWS / THREAD_ROWS, THREADS = ACROSS * DOWN;
#define TILED __launch_bounds__(THREADS, RESIDENT_BLOCKS)

// All but `groups` are of one group.
struct ProductSizes {
    Size rows, columns, depth, channels, groups, row_tiles, column_tiles, slice_depth;
};

// A window's first cell, or the way from there to one channel of a tap. Their sum is a place in the image.
struct Displacement {
    Offset offset;  // unsigned, since that of padding may wrap around
    Index z, y, x;
};

__device__ inline Offset offset_of(Index sample, Index z, Index y, Index x, const Windows& w, const ProductSizes& n) {
    Offset pixel = (((Offset)sample * (Index)w.z.size + z) * (Index)w.y.size + y) * (Index)w.x.size + x;
    return pixel * (Offset)(n.groups * n.channels);
}

__device__ inline Displacement locate_window(Index position, const Windows& w, const ProductSizes& n) {
    Index x = pop_digit(position, w.x.count) * w.x.stride - w.x.before;
    Index y = pop_digit(position, w.y.count) * w.y.stride - w.y.before;
    Index z = pop_digit(position, w.z.count) * w.z.stride - w.z.before;
    return {offset_of(position, z, y, x, w, n), z, y, x};
}

__device__ inline Displacement locate_tap(Index tap, const Windows& w, const ProductSizes& n) {
    Index channel = pop_digit(tap, n.channels);
    Index x = pop_digit(tap, w.x.window) * w.x.dilation, y = pop_digit(tap, w.y.window) * w.y.dilation;
    Index z = tap * w.z.dilation;
    return {offset_of(0, z, y, x, w, n) + channel, z, y, x};
}

__device__ inline bool is_within(Index cell, const Axis& axis) { return (Offset)cell < (Offset)(Index)axis.size; }

// One thread's share of the left factor: LOADS packs at one depth. A pack holds neighbouring channels, which lie
// along the depth, or if TRANSPOSED along the rows.
template <bool TRANSPOSED>
struct WindowReader {
    static constexpr int DEPTHS = TRANSPOSED ? TILE_DEPTH : TILE_DEPTH / LANES, PER_DEPTH = THREADS / DEPTHS;
    static constexpr int ROW_STEP = TRANSPOSED ? PER_DEPTH * LANES : PER_DEPTH, LOADS = TILE_ROWS / ROW_STEP;
    static_assert(LOADS * ROW_STEP == TILE_ROWS, "the threads must share a tile evenly");

    int depth, row;
    Displacement row_places[LOADS];
    Pack packs[LOADS];

    __device__ WindowReader(Index first_row, Index group, const Windows& w, const ProductSizes& n) {
        depth = TRANSPOSED ? threadIdx.x / PER_DEPTH : threadIdx.x % DEPTHS * LANES;
        row = TRANSPOSED ? threadIdx.x % PER_DEPTH * LANES : threadIdx.x / DEPTHS;
        UNROLLED(j, LOADS) {
            // A row past the end repeats the last, and its sums are not written.
            Index own = min_index(first_row + row + j * ROW_STEP, n.rows - (TRANSPOSED ? LANES : 1));
            row_places[j] = TRANSPOSED ? locate_tap(own, w, n) : locate_window(own, w, n);
            row_places[j].offset += group * n.channels;
        }
    }

    __device__ void load(const Pack* x, Index start, Index stop, const Windows& w, const ProductSizes& n) {
        Displacement a = TRANSPOSED ? locate_window(start + depth, w, n) : locate_tap(start + depth, w, n);
        UNROLLED(j, LOADS) {
            Displacement b = row_places[j];
            bool is_cell = is_within(a.z + b.z, w.z) & is_within(a.y + b.y, w.y) & is_within(a.x + b.x, w.x);
            packs[j] = splat<Real>(0);
            if (is_cell & (start + depth < stop)) packs[j] = *(const Pack*)((const Real*)x + (a.offset + b.offset));
        }
    }

    template <class Tile>
    __device__ void store(Tile& tile) const {
        UNROLLED(j, LOADS) {
            if (TRANSPOSED) *(Pack*)&tile[depth][row + j * ROW_STEP] = packs[j];
            else EACH(k) tile[depth + k][row + j * ROW_STEP] = packs[j][k];
        }
    }
};

// One thread's share of the right factor, (depth, groups, columns). A narrow tile leaves some threads without one.
struct MatrixReader {
    static constexpr int WIDTH = TILE_COLUMNS / LANES, DEPTH_STEP = THREADS / WIDTH;
    static constexpr int LOADS = (TILE_DEPTH + DEPTH_STEP - 1) / DEPTH_STEP;

    int depth, column;
    Index place;
    Pack packs[LOADS];

    __device__ MatrixReader(Index first_column, Index group, const ProductSizes& n) {
        depth = threadIdx.x / WIDTH;
        column = threadIdx.x % WIDTH * LANES;
        place = group * n.columns + min_index(first_column + column, n.columns - LANES);
    }

    __device__ bool has_share() const { return DEPTH_STEP <= TILE_DEPTH || depth < TILE_DEPTH; }

    __device__ void load(const Pack* matrix, Index start, Index stop, const ProductSizes& n) {
        UNROLLED(j, LOADS) {
            Index own = start + depth + j * DEPTH_STEP;
            packs[j] = splat<Real>(0);
            if (has_share() && own < stop)
                packs[j] = *(const Pack*)((const Real*)matrix + (own * (n.groups * n.columns) + place));
        }
    }

    template <class Tile>
    __device__ void store(Tile& tile) const {
        if (has_share()) UNROLLED(j, LOADS) *(Pack*)&tile[depth + j * DEPTH_STEP][column] = packs[j];
    }
};

// A thread's rows and columns come in runs of four, each of which is one load from shared memory.
struct alignas(16) Run {
    Real values[4];
};

__device__ inline int place_in_tile(int thread, int threads, int i) { return (i / 4 * threads + thread) * 4 + i % 4; }

template <int COUNT>
__device__ inline void read_runs(const Real* line, int thread, int threads, Real (&values)[COUNT]) {
    UNROLLED(run, COUNT / 4) {
        Run four = *(const Run*)(line + place_in_tile(thread, threads, 4 * run));
        UNROLLED(k, 4) values[4 * run + k] = four.values[k];
    }
}

// y: (slices, rows, groups, columns).
template <bool TRANSPOSED>
__device__ inline void multiply_tile(const Pack* x, const Pack* matrix, const Pack* bias, const Pack* addend, Pack* y,
                                     const Windows& w, const ProductSizes& n, const ReluParams& relu) {
    // Two of each, so that one barrier a step is enough. The padding spreads a transposing store over the banks.
    __shared__ __align__(16) Real left[2][TILE_DEPTH][TILE_ROWS + 4];
    __shared__ __align__(16) Real right[2][TILE_DEPTH][TILE_COLUMNS];

    Index slice = blockIdx.x;
    Index first_column = pop_digit(slice, n.column_tiles) * TILE_COLUMNS;
    Index first_row = pop_digit(slice, n.row_tiles) * TILE_ROWS, group = pop_digit(slice, n.groups);
    Index start = slice * n.slice_depth, stop = min_index(start + n.slice_depth, n.depth);
    // Pairs of threads read the same columns, and every other one the same rows, which halves the cost of both loads.
    int across = threadIdx.x / 2 % ACROSS, down = threadIdx.x / (2 * ACROSS) * 2 + threadIdx.x % 2;

    WindowReader<TRANSPOSED> windows(first_row, group, w, n);
    MatrixReader weights(first_column, group, n);
    windows.load(x, start, stop, w, n);
    weights.load(matrix, start, stop, n);
    Pack sums[THREAD_ROWS][THREAD_COLUMNS / LANES] = {};
    for (int side = 0; start < stop; side ^= 1) {
        windows.store(left[side]);
        weights.store(right[side]);
        // Before the barrier, and not __restrict__, or the compiler would put these loads off until their use.
        start += TILE_DEPTH;
        windows.load(x, start, stop, w, n);
        weights.load(matrix, start, stop, n);
        __syncthreads();
        UNROLLED(depth, TILE_DEPTH) {
            Real a[THREAD_ROWS], b[THREAD_COLUMNS];
            read_runs(left[side][depth], down, DOWN, a);
            read_runs(right[side][depth], across, ACROSS, b);
            UNROLLED(i, THREAD_ROWS) UNROLLED(j, THREAD_COLUMNS) sums[i][j / LANES][j % LANES] += a[i] * b[j];
        }
    }

    // Each part of the epilogue is a loop of its own, so that its loads are under way together.
    auto for_results = [&](auto visit) {
        UNROLLED(i, THREAD_ROWS) UNROLLED(j, THREAD_COLUMNS / LANES) {
            Index row = first_row + place_in_tile(down, DOWN, i);
            Index column = first_column + place_in_tile(across, ACROSS, j * LANES);
            bool is_result = row < n.rows && column < n.columns;
            Index filter = group * n.columns + min_index(column, n.columns - LANES);
            Index line = (slice * n.rows + min_index(row, n.rows - 1)) * (n.groups * n.columns);
            visit(sums[i][j], (Offset)filter / LANES, (Offset)(line + filter) / LANES, is_result);
        }
    };
    if (bias) for_results([&](Pack& sum, Index filter, Index, bool) { sum = plus(sum, bias, filter); });
    if (addend) for_results([&](Pack& sum, Index, Index place, bool) { sum = plus(sum, addend, place); });
    for_results([&](Pack& sum, Index, Index place, bool is_result) {
        if (is_result) y[place] = apply_relu(sum, relu);
    });
}

KERNEL TILED convolve(const Pack* x, const Pack* weights, const Pack* __restrict__ bias,
                      const Pack* __restrict__ addend, Pack* y, Windows w, ReluParams relu, ProductSizes n) {
    multiply_tile<false>(x, weights, bias, addend, y, w, n, relu);
}

KERNEL TILED convolve_backward_kernel(const Pack* x, const Pack* dy, Pack* dweights, Windows w, ReluParams relu,
                                      ProductSizes n) {
    multiply_tile<true>(x, dy, nullptr, nullptr, dweights, w, n, relu);
}
