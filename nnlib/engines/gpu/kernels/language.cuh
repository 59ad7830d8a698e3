// What all kernels are written in. launch.py puts these definitions before it:
//   Real    float or double
//   Index   int, or long long for a launch with a large array or number
//   Offset  an unsigned Index
//   LANES   how many neighbouring channels a thread computes
//   BLOCK   the threads of a block, unless the caller chooses them
//
// Most kernels' first two parameters are the count of threads, and the count of packs in a row of channels. No kernel
// adds atomically, so results repeat. A null pointer is an operand that was left out.

#define KERNEL extern "C" __global__ void
#define EACH(lane) for (int lane = 0; lane < LANES; ++lane)
// An array stays in registers only if all its indices are constants.
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// The alignment lets one instruction move all lanes.
template <class Value>
struct alignas(LANES > 1 ? 16 : sizeof(Value)) Lanes {
    Value values[LANES];

    __device__ Value& operator[](int lane) { return values[lane]; }
    __device__ Value operator[](int lane) const { return values[lane]; }
};
using Pack = Lanes<Real>;
using Word = unsigned long long;

template <class Value>
__device__ inline Lanes<Value> splat(Value value) {
    Lanes<Value> result;
    EACH(k) result[k] = value;
    return result;
}

__device__ inline Pack load_or(const Pack* array, Index i, Real absent) { return array ? array[i] : splat(absent); }

// A whole number from 0. A GPU has no division instruction, so it comes with what replaces one for 31 bits.
struct Size {
    long long value;
    unsigned multiplier, shift;

    __device__ operator Index() const { return (Index)value; }
};

__device__ inline Index quotient(Index n, const Size& divisor) {
    if (sizeof(Index) > 4) return (Index)(n / divisor.value);
    return (Index)((unsigned long long)(unsigned)n * divisor.multiplier >> divisor.shift);
}

// Return n % base, and divide n by base: one step of turning a flat index into coordinates.
__device__ inline Index pop_digit(Index& n, const Size& base) {
    Index rest = quotient(n, base), digit = n - rest * base;
    n = rest;
    return digit;
}

__device__ inline Index modulo(Index n, const Size& base) { return pop_digit(n, base); }
__device__ inline Index min_index(Index a, Index b) { return a < b ? a : b; }
__device__ inline Index max_index(Index a, Index b) { return a > b ? a : b; }
__device__ inline Index thread_index() { return (Index)blockIdx.x * (Index)blockDim.x + (Index)threadIdx.x; }

struct ReluParams {
    Real low, high, slope;
};

// By comparisons, because fmax and fmin would drop a NaN.
__device__ inline Real larger(Real a, Real b) { return a > b || a != a ? a : b; }
__device__ inline Real smaller(Real a, Real b) { return a < b || a != a ? a : b; }

__device__ inline Pack apply_relu(Pack y, const ReluParams& relu) {
    EACH(k) {
        Real raised = y[k] < relu.low ? relu.low : y[k];
        Real clipped = raised > relu.high ? relu.high : raised;
        y[k] = relu.slope != 0 && y[k] < 0 ? clipped + relu.slope * y[k] : clipped;
    }
    return y;
}

__device__ inline Pack plus(Pack y, const Pack* array, Index i) {
    if (!array) return y;
    Pack term = array[i];
    EACH(k) y[k] += term[k];
    return y;
}
