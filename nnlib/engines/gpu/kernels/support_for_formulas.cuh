// What the kernels of formula_source.py are written in.

template <int Count>
struct Constants {
    Real values[Count];
};

// Where each input's present row starts, and how far apart its columns are.
template <int Inputs>
struct RowStarts {
    Index starts[Inputs], steps[Inputs];

    // A pack's values are neighbours, or all the same one.
    __device__ Pack load(const Real* x, int input, Index column) const {
        const Real* first = x + (starts[input] + column * steps[input]);
        return LANES == 1 || steps[input] ? *(const Pack*)first : splat(*first);
    }
};

// The result's sizes, and each input's strides along them. A stride of 0 broadcasts. The last axis counts packs.
template <int Inputs, int Axes>
struct Layout {
    Size sizes[Axes];
    long long strides[Inputs][Axes];

    __device__ Index columns() const { return sizes[Axes - 1]; }

    __device__ RowStarts<Inputs> locate(Index row) const {
        RowStarts<Inputs> at = {};
#pragma unroll
        for (int axis = Axes - 2; axis >= 0; --axis) {
            Index coordinate = axis ? pop_digit(row, sizes[axis]) : row;
#pragma unroll
            for (int k = 0; k < Inputs; ++k) at.starts[k] += coordinate * (Index)strides[k][axis];
        }
#pragma unroll
        for (int k = 0; k < Inputs; ++k) at.steps[k] = (Index)strides[k][Axes - 1];
        return at;
    }
};

__device__ inline Real sign(Real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

// Each lane adds its own columns. The lanes then exchange their totals in a fixed order, and all get the row's.
struct RowSum {
    double total = 0;

    __device__ void add(Real value) { total += value; }

    __device__ Real join_lanes() {
        for (int distance = 16; distance; distance /= 2) total += __shfl_xor_sync(~0u, total, distance);
        return (Real)total;
    }
};

struct RowMax {
    Real total = 0;
    bool is_empty = true;

    __device__ void add(Real value) {
        total = is_empty ? value : larger(total, value);
        is_empty = false;
    }

    __device__ Real join_lanes() {
        for (int distance = 16; distance; distance /= 2) {
            Real other = __shfl_xor_sync(~0u, total, distance);
            if (!__shfl_xor_sync(~0u, (int)is_empty, distance)) add(other);
        }
        return total;
    }
};
