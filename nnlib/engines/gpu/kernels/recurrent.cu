// A recurrent layer through time, and its gradient. nnlib/layers/cells.py has the mathematics.
//
// A block takes one sample through some stages. A stage is element-wise work, and then a product with the recurrent
// kernel. Each step is one stage, or two in a GRU that resets first, and one more stage ends the last step. Without
// `weights` the product is left to the caller, who then launches one stage at a time.
//
// The states h and c are (samples, units), and change in place. `mask` and `carry` are (steps, samples), and x is
// (steps, samples, gates, units). Of each step that is kept, there is a record:
//   gates     the recurrent product, and then the activated gates
//   dropped   the state h as the recurrent kernel meets it
//   previous  an LSTM's c before the step, or a GRU's h
//   extra     an LSTM's activated c; the candidate's product of a GRU that resets after it, or else that one's input

constexpr int MOST_THREADS = 512;
#define ONE_SAMPLE __launch_bounds__(MOST_THREADS, 1)
#define EACH_UNIT(unit) for (Index unit = threadIdx.x; unit < s.units; unit += blockDim.x)

struct Cell {
    Real kind, slope, is_relu;

    // As in nnlib/layers/plain_cells.py.
    __device__ bool is_simple() const { return kind == 0; }
    __device__ bool is_lstm() const { return kind == 1; }
    __device__ bool resets_after() const { return kind == 2; }
    __device__ bool resets_first() const { return kind == 3; }
    __device__ Index gates() const { return is_simple() ? 1 : is_lstm() ? 4 : 3; }

    __device__ Real gate(Real x) const {
        return slope != 0 ? smaller(larger(slope * x + Real(0.5), 0), 1) : 1 / (1 + exp(-x));
    }
    __device__ Real gate_backward(Real dout, Real y) const {
        return slope == 0 ? dout * y * (1 - y) : y > 0 && y < 1 ? slope * dout : 0;
    }
    __device__ Real activate(Real x) const { return is_relu != 0 ? larger(x, 0) : tanh(x); }
    __device__ Real activate_backward(Real dout, Real y) const {
        return is_relu == 0 ? dout * (1 - y * y) : y > 0 ? dout : 0;
    }
};

struct Stages {
    Size first, stop, steps, samples, units, is_backwards, keeps_records;

    // Return the row of this block's sample in a sequence, at the step that is taken as that one.
    __device__ Index row(Index number) const {
        return (is_backwards != 0 ? steps - 1 - number : number) * samples + blockIdx.x;
    }
    __device__ Index record(Index number) const { return keeps_records != 0 ? row(number) : blockIdx.x; }
};

__device__ inline Real value_or(const Real* array, Index i, Real absent) { return array ? array[i] : absent; }

// y = x @ matrix for one row, by all threads of the block. The matrix is (depth, columns), in rows of `pitch`.
__device__ inline void multiply_row(const Real* x, const Real* __restrict__ matrix, Real* y, Index depth,
                                    Index columns, Index pitch) {
    __shared__ Pack partial[MOST_THREADS];
    int across = (int)min_index(columns / LANES, blockDim.x), slices = blockDim.x / across;
    int slice = threadIdx.x / across, own = threadIdx.x % across;
    __syncthreads();
    for (Index start = 0; start < columns; start += across * LANES) {
        Pack sum = splat<Real>(0);
        if (slice < slices && start + own * LANES < columns) {
#pragma unroll 8
            for (Index i = slice; i < depth; i += slices) {
                Pack weight = *(const Pack*)(matrix + i * pitch + start + own * LANES);
                Real factor = x[i];
                EACH(k) sum[k] += factor * weight[k];
            }
        }
        partial[threadIdx.x] = sum;
        __syncthreads();
        for (int column = threadIdx.x; column < across * LANES && start + column < columns; column += blockDim.x) {
            Real total = 0;
#pragma unroll 8
            for (int i = 0; i < slices; ++i) total += ((const Real*)partial)[i * across * LANES + column];
            y[start + column] = total;
        }
        __syncthreads();
    }
}

// One unit's step, from its recurrent products. The gates of `x`, `gates` and `bias` lie `units` apart.
__device__ inline void finish_step(const Real* x, Real* gates, const Real* bias, Real& h, Real& c, Real* extra,
                                   Index units, const Cell& cell) {
    Real first = gates[0] + value_or(bias, 0, 0) + x[0];
    if (cell.is_simple()) {
        h = gates[0] = cell.activate(first);
    } else if (cell.is_lstm()) {
        Real i = cell.gate(first), f = cell.gate(gates[units] + x[units]);
        Real g = cell.activate(gates[2 * units] + x[2 * units]), o = cell.gate(gates[3 * units] + x[3 * units]);
        c = f * c + i * g;
        Real activated = cell.activate(c);
        h = o * activated;
        gates[0] = i, gates[units] = f, gates[2 * units] = g, gates[3 * units] = o, *extra = activated;
    } else {
        Real z = cell.gate(first), product = gates[2 * units] + value_or(bias, 2 * units, 0), g = x[2 * units];
        if (cell.resets_after()) {
            Real r = cell.gate(gates[units] + value_or(bias, units, 0) + x[units]);
            gates[units] = r, *extra = product;
            product *= r;
        }
        g = cell.activate(g + product);
        h = z * h + (1 - z) * g;
        gates[0] = z, gates[2 * units] = g;
    }
}

// weights: (units, gates, units), the transposed kernel.
KERNEL ONE_SAMPLE recurrent(const Real* __restrict__ x, const Real* __restrict__ weights,
                            const Real* __restrict__ bias, const Real* __restrict__ mask,
                            const Real* __restrict__ carry, const Real* __restrict__ dropout_mask, Real* h, Real* c,
                            Real* y, Real* gates, Real* dropped, Real* previous, Real* extra, Stages s, Cell cell) {
    Index units = s.units, width = cell.gates() * units, state = blockIdx.x * units;
    for (Index stage = s.first; stage < s.stop; ++stage) {
        Index number = cell.resets_first() ? stage / 2 : stage, record = s.record(number);
        if (cell.resets_first() && stage % 2) {
            EACH_UNIT(unit) {
                Real* r = gates + record * width + units + unit;
                *r = cell.gate(*r + value_or(bias, units + unit, 0) + x[s.row(number) * width + units + unit]);
                extra[record * units + unit] = *r * dropped[record * units + unit];
            }
            if (weights)
                multiply_row(extra + record * units, weights + 2 * units, gates + record * width + 2 * units, units,
                             units, width);
            continue;
        }
        EACH_UNIT(unit) {
            Real own_h = h[state + unit], own_c = value_or(c, state + unit, 0);
            if (number > 0) {
                Index row = s.row(number - 1), last = s.record(number - 1);
                Real new_h = own_h, new_c = own_c;
                bool is_unmasked = value_or(mask, row, 1) != 0;
                finish_step(x + row * width + unit, gates + last * width + unit, bias ? bias + unit : nullptr, new_h,
                            new_c, extra + last * units + unit, units, cell);
                if (is_unmasked) own_h = new_h, own_c = new_c;
                y[row * units + unit] = own_h;
            }
            if (number < s.steps) {
                Real carried = value_or(carry, s.row(number), 1);
                own_h *= carried, own_c *= carried;
                dropped[record * units + unit] = own_h * value_or(dropout_mask, state + unit, 1);
                previous[record * units + unit] = c ? own_c : own_h;
            }
            h[state + unit] = own_h;
            if (c) c[state + unit] = own_c;
        }
        if (weights && number < s.steps)
            multiply_row(dropped + record * units, weights, gates + record * width, units,
                         cell.resets_first() ? 2 * units : width, width);
    }
}

// The gradient of finish_step. `dh` and `dc` leave with what does not pass through the recurrent kernel. `dproducts`
// is for a GRU that resets after them. One that resets first gets the gradient of r in its next stage.
__device__ inline void step_backward(const Real* gates, Real previous, Real extra, Real& dh, Real& dc, Real* dx,
                                     Real* dproducts, Index units, const Cell& cell) {
    if (cell.is_simple()) {
        dx[0] = cell.activate_backward(dh, gates[0]);
        dh = 0;
    } else if (cell.is_lstm()) {
        Real i = gates[0], f = gates[units], g = gates[2 * units], o = gates[3 * units];
        dc += cell.activate_backward(dh * o, extra);
        dx[0] = cell.gate_backward(dc * g, i);
        dx[units] = cell.gate_backward(dc * previous, f);
        dx[2 * units] = cell.activate_backward(dc * i, g);
        dx[3 * units] = cell.gate_backward(dh * extra, o);
        dh = 0, dc *= f;
    } else {
        Real z = gates[0], r = gates[units], g = gates[2 * units];
        Real dz = cell.gate_backward(dh * (previous - g), z), dg = cell.activate_backward(dh * (1 - z), g);
        dx[0] = dz, dx[2 * units] = dg;
        if (cell.resets_after()) {
            dx[units] = dproducts[units] = cell.gate_backward(dg * extra, r);
            dproducts[0] = dz, dproducts[2 * units] = dg * r;
        }
        dh *= z;
    }
}

// weights: (gates, units, units). The steps are taken from the last, so `is_backwards` is the other way round.
// The products go into `ddropped`, and the candidate's of a GRU that resets first into `dreset`: (samples, units).
KERNEL ONE_SAMPLE recurrent_backward(const Real* __restrict__ dy, const Real* __restrict__ weights,
                                     const Real* __restrict__ mask, const Real* __restrict__ carry,
                                     const Real* __restrict__ dropout_mask, const Real* __restrict__ gates,
                                     const Real* __restrict__ dropped, const Real* __restrict__ previous,
                                     const Real* __restrict__ extra, Real* dh, Real* dc, Real* dx, Real* dproducts,
                                     Real* ddropped, Real* dreset, Stages s, Cell cell) {
    Index units = s.units, width = cell.gates() * units, state = blockIdx.x * units;
    for (Index stage = s.first; stage < s.stop; ++stage) {
        Index number = cell.resets_first() ? stage / 2 : stage, row = s.row(number);
        if (cell.resets_first() && stage % 2) {
            EACH_UNIT(unit) {
                Real r = gates[row * width + units + unit], dinput = dreset[state + unit];
                dx[row * width + units + unit] = cell.gate_backward(dinput * dropped[row * units + unit], r);
                dreset[state + unit] = dinput * r;
            }
            if (weights) multiply_row(dx + row * width, weights, ddropped + state, 2 * units, units, units);
            continue;
        }
        EACH_UNIT(unit) {
            Real own_dh = dh[state + unit], own_dc = value_or(dc, state + unit, 0);
            if (number > 0) {
                Real carried = value_or(carry, s.row(number - 1), 1);
                Real through_kernel = ddropped[state + unit] + value_or(dreset, state + unit, 0);
                own_dh = (own_dh + through_kernel * value_or(dropout_mask, state + unit, 1)) * carried;
                own_dc *= carried;
            }
            if (number < s.steps) {
                Index place = row * units + unit, first_gate = row * width + unit;
                own_dh += value_or(dy, place, 0);
                if (value_or(mask, row, 1) != 0) {
                    step_backward(gates + first_gate, previous[place], cell.is_simple() ? 0 : extra[place], own_dh,
                                  own_dc, dx + first_gate, dproducts + first_gate, units, cell);
                } else {
                    for (Index i = 0; i < width; i += units) dx[first_gate + i] = dproducts[first_gate + i] = 0;
                }
            }
            dh[state + unit] = own_dh;
            if (dc) dc[state + unit] = own_dc;
        }
        if (!weights || number == s.steps) continue;
        Index skipped = cell.resets_first() ? 2 * units : 0;
        Real* product = (cell.resets_first() ? dreset : ddropped) + state;
        multiply_row(dproducts + row * width + skipped, weights + skipped * units, product, width - skipped, units,
                     units);
    }
}
