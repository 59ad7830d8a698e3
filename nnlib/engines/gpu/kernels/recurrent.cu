// A recurrent layer through time, and its gradient. nnlib/layers/cells.py has the mathematics.
//
// A thread takes one unit of one sample through some stages. A stage is element-wise work, and then a product with the
// recurrent kernel. Each step is one stage, or two in a GRU that resets first, and one more stage ends the last step.
// With `weights`, a block has a whole sample and multiplies in shared memory. Without them the product is left to the
// caller, who then launches one stage at a time. What a step reads from global memory is loaded a stage ahead.
//
// The states h and c are (samples, units), and change in place. `mask` and `carry` are (steps, samples), and x is
// (steps, samples, gates, units). Of each step that is kept, there is a record:
//   gates     the recurrent product, and then the activated gates
//   dropped   the state h as the recurrent kernel meets it
//   previous  an LSTM's c before the step, or a GRU's h
//   extra     an LSTM's activated c; the candidate's product of a GRU that resets after it, or else that one's input

constexpr int MOST_THREADS = 512;
#define ONE_SAMPLE __launch_bounds__(MOST_THREADS, 1)

struct Cell {
    Real kind, slope, is_relu;

    // As in nnlib/layers/plain_cells.py.
    __device__ bool is_simple() const { return kind == 0; }
    __device__ bool is_lstm() const { return kind == 1; }
    __device__ bool resets_after() const { return kind == 2; }
    __device__ bool resets_first() const { return kind == 3; }
    __device__ Index step_of(Index stage) const { return resets_first() ? stage >> 1 : stage; }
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
    Size first, stop, steps, samples, units, blocks_per_sample, is_backwards, keeps_records;
};

// A thread's places in the arrays. A step's `number` counts the steps in the order in which they are taken.
struct Unit {
    const Stages& s;
    Index sample, index;
    bool exists;

    __device__ Unit(const Stages& stages) : s(stages), sample(blockIdx.x) {
        index = pop_digit(sample, s.blocks_per_sample) * blockDim.x + threadIdx.x;
        exists = index < s.units;
    }
    __device__ bool has_step(Index number) const { return exists && number >= 0 && number < s.steps; }
    __device__ Index row(Index number) const {
        return (s.is_backwards != 0 ? s.steps - 1 - number : number) * s.samples + sample;
    }
    __device__ Index record(Index number) const { return s.keeps_records != 0 ? row(number) : sample; }
    __device__ Index in_states(Index row) const { return row * s.units + index; }
    __device__ Index in_gates(Index row, Index gate, const Cell& cell) const {
        return (row * cell.gates() + gate) * s.units + index;
    }
};

#define EACH_GATE(gate) UNROLLED(gate, 4) if (gate < cell.gates())

__device__ inline Real value_or(const Real* array, Index i, Real absent) { return array ? array[i] : absent; }

// The product of one row and a matrix of (depth, columns), in rows of `pitch`, by all threads of the block.
struct RowProduct {
    const Real* matrix;
    int depth, columns, pitch, across, slices, slice, own;

    __device__ RowProduct(const Real* matrix, int depth, int columns, int pitch)
        : matrix(matrix), depth(depth), columns(columns), pitch(pitch) {
        across = (int)min_index(columns / LANES, blockDim.x), slices = blockDim.x / across;
        slice = threadIdx.x / across, own = threadIdx.x % across * LANES;
    }

    __device__ void multiply(const Real* x, Real* y) const {
        __shared__ Pack partial[MOST_THREADS];
        __syncthreads();
        for (int start = 0; start < columns; start += across * LANES) {
            Pack sum = splat<Real>(0);
            if (slice < slices && start + own < columns) {
#pragma unroll 8
                for (int i = slice; i < depth; i += slices) {
                    Pack weight = *(const Pack*)(matrix + (i * pitch + start + own));
                    EACH(k) sum[k] += x[i] * weight[k];
                }
            }
            partial[threadIdx.x] = sum;
            __syncthreads();
            for (int column = threadIdx.x; column < across * LANES && start + column < columns; column += blockDim.x) {
                Real total = 0;
#pragma unroll 4
                for (int i = 0; i < slices; ++i) total += ((const Real*)partial)[i * across * LANES + column];
                y[start + column] = total;
            }
            __syncthreads();
        }
    }
};

// Take one unit's step. `gates` comes with its recurrent products and their bias, and leaves activated.
__device__ inline void finish_step(const Real (&x)[4], Real (&gates)[4], Real& h, Real& c, Real& extra,
                                   const Cell& cell) {
    if (cell.is_simple()) {
        h = gates[0] = cell.activate(gates[0] + x[0]);
    } else if (cell.is_lstm()) {
        Real i = cell.gate(gates[0] + x[0]), f = cell.gate(gates[1] + x[1]);
        Real g = cell.activate(gates[2] + x[2]), o = cell.gate(gates[3] + x[3]);
        c = f * c + i * g;
        extra = cell.activate(c);
        h = o * extra;
        gates[0] = i, gates[1] = f, gates[2] = g, gates[3] = o;
    } else {
        Real z = cell.gate(gates[0] + x[0]), r = cell.gate(gates[1] + x[1]);
        extra = gates[2];
        Real g = cell.activate(x[2] + (cell.resets_after() ? r * extra : extra));
        h = z * h + (1 - z) * g;
        gates[0] = z, gates[1] = r, gates[2] = g;
    }
}

// weights: (units, gates, units), the transposed kernel.
KERNEL ONE_SAMPLE recurrent(const Real* x, const Real* weights, const Real* bias, const Real* mask, const Real* carry,
                            const Real* dropout_mask, Real* h, Real* c, Real* y, Real* gates, Real* dropped,
                            Real* previous, Real* extra, Stages s, Cell cell) {
    __shared__ Real factor[MOST_THREADS], products[4 * MOST_THREADS];
    Unit unit(s);
    Index units = s.units, width = cell.gates() * units, state = unit.in_states(unit.sample);
    RowProduct gate_product(weights, units, cell.resets_first() ? 2 * units : width, width);
    RowProduct candidate_product(weights + 2 * units, units, units, width);

    Real own_h = 0, own_c = 0, kept = 1, biases[4] = {}, inputs[4] = {}, is_unmasked = 1, next_carry = 1;
    auto load_step = [&](Index number) {
        if (unit.has_step(number)) {
            EACH_GATE(gate) inputs[gate] = x[unit.in_gates(unit.row(number), gate, cell)];
            is_unmasked = value_or(mask, unit.row(number), 1);
        }
        if (unit.has_step(number + 1)) next_carry = value_or(carry, unit.row(number + 1), 1);
    };
    auto read_product = [&](Index number, int gate) {
        return weights ? products[gate * units + unit.index] : gates[unit.in_gates(unit.record(number), gate, cell)];
    };
    if (unit.exists) {
        own_h = h[state], own_c = value_or(c, state, 0), kept = value_or(dropout_mask, state, 1);
        EACH_GATE(gate) biases[gate] = value_or(bias, gate * units + unit.index, 0);
    }
    load_step(cell.step_of(s.first - 1));

    for (Index stage = s.first; stage < s.stop; ++stage) {
        Index number = cell.step_of(stage);
        if (cell.resets_first() && stage % 2) {
            if (unit.exists) {
                Real r = cell.gate(read_product(number, 1) + biases[1] + inputs[1]);
                extra[unit.in_states(unit.record(number))] = factor[threadIdx.x] = r * (own_h * kept);
            }
            if (weights) candidate_product.multiply(factor, products + 2 * units);
            continue;
        }
        if (unit.has_step(number - 1)) {
            Real sums[4] = {}, new_h = own_h, new_c = own_c, own_extra = 0;
            EACH_GATE(gate) sums[gate] = read_product(number - 1, gate) + biases[gate];
            finish_step(inputs, sums, new_h, new_c, own_extra, cell);
            if (is_unmasked != 0) own_h = new_h, own_c = new_c;
            Index row = unit.row(number - 1);
            y[unit.in_states(row)] = own_h;
            if (s.keeps_records != 0) {
                EACH_GATE(gate) gates[unit.in_gates(row, gate, cell)] = sums[gate];
                if (!cell.resets_first()) extra[unit.in_states(row)] = own_extra;
            }
        }
        if (unit.has_step(number)) {
            own_h *= next_carry, own_c *= next_carry;
            dropped[unit.in_states(unit.record(number))] = factor[threadIdx.x] = own_h * kept;
            previous[unit.in_states(unit.record(number))] = c ? own_c : own_h;
        }
        if (!weights || number == s.steps) continue;
        load_step(number);
        gate_product.multiply(factor, products);
    }
    if (unit.exists) h[state] = own_h;
    if (unit.exists && c) c[state] = own_c;
}

// What the backward pass reads of one unit's step.
struct StepRecord {
    Real gates[4], dropped, previous, extra, dy, is_unmasked, carry;
};

// The gradient of finish_step. `dh` and `dc` leave with what does not pass through the recurrent kernel. A GRU that
// resets first gets the gradient of r in its next stage.
__device__ inline void step_backward(const StepRecord& step, Real& dh, Real& dc, Real (&dx)[4], const Cell& cell) {
    if (cell.is_simple()) {
        dx[0] = cell.activate_backward(dh, step.gates[0]);
        dh = 0;
    } else if (cell.is_lstm()) {
        Real i = step.gates[0], f = step.gates[1], g = step.gates[2], o = step.gates[3];
        dc += cell.activate_backward(dh * o, step.extra);
        dx[0] = cell.gate_backward(dc * g, i);
        dx[1] = cell.gate_backward(dc * step.previous, f);
        dx[2] = cell.activate_backward(dc * i, g);
        dx[3] = cell.gate_backward(dh * step.extra, o);
        dh = 0, dc *= f;
    } else {
        Real z = step.gates[0], r = step.gates[1], g = step.gates[2];
        dx[0] = cell.gate_backward(dh * (step.previous - g), z);
        dx[2] = cell.activate_backward(dh * (1 - z), g);
        if (cell.resets_after()) dx[1] = cell.gate_backward(dx[2] * step.extra, r);
        dh *= z;
    }
}

// weights: (gates, units, units). The steps are taken from the last, so `is_backwards` is the other way round.
// `dproducts` is `dx`, but for a GRU that resets after its product. The caller's products come in `dinput`, which is
// (samples, units).
KERNEL ONE_SAMPLE recurrent_backward(const Real* dy, const Real* weights, const Real* mask, const Real* carry,
                                     const Real* dropout_mask, const Real* gates, const Real* dropped,
                                     const Real* previous, const Real* extra, const Real* dinput, Real* dh, Real* dc,
                                     Real* dx, Real* dproducts, Stages s, Cell cell) {
    __shared__ Real factor[4 * MOST_THREADS], product[MOST_THREADS];
    Unit unit(s);
    Index units = s.units, width = cell.gates() * units, state = unit.in_states(unit.sample);
    RowProduct gate_product(weights, cell.resets_first() ? 2 * units : width, units, units);
    RowProduct candidate_product(weights + 2 * units * units, units, units, units);

    auto load_step = [&](Index number) {
        StepRecord step = {};
        if (!unit.has_step(number)) return step;
        Index row = unit.row(number), place = unit.in_states(row);
        EACH_GATE(gate) step.gates[gate] = gates[unit.in_gates(row, gate, cell)];
        step.dropped = dropped[place], step.previous = previous[place], step.extra = extra[place];
        step.dy = value_or(dy, place, 0), step.is_unmasked = value_or(mask, row, 1);
        step.carry = value_or(carry, row, 1);
        return step;
    };
    auto read_product = [&] { return weights ? product[unit.index] : dinput[state]; };
    auto write_gradient = [&](Index number, int gate, Real of_input, Real of_product) {
        Index place = unit.in_gates(unit.row(number), gate, cell);
        dx[place] = of_input, dproducts[place] = of_product;
        if (weights) factor[gate * units + unit.index] = of_product;
    };
    Real own_dh = 0, own_dc = 0, kept = 1;
    if (unit.exists) own_dh = dh[state], own_dc = value_or(dc, state, 0), kept = value_or(dropout_mask, state, 1);
    StepRecord step = load_step(cell.step_of(s.first - 1)), next = load_step(cell.step_of(s.first - 1) + 1);

    for (Index stage = s.first; stage < s.stop; ++stage) {
        Index number = cell.step_of(stage);
        if (cell.resets_first() && stage % 2) {
            if (unit.exists) {
                Real dreset = read_product(), r = step.gates[1], dr = cell.gate_backward(dreset * step.dropped, r);
                write_gradient(number, 1, dr, dr);
                own_dh += dreset * r * kept;
            }
            if (weights) gate_product.multiply(factor, product);
            continue;
        }
        if (unit.has_step(number - 1)) own_dh = (own_dh + read_product() * kept) * step.carry, own_dc *= step.carry;
        step = next;
        if (unit.has_step(number)) {
            Real own_dx[4] = {};
            own_dh += step.dy;
            if (step.is_unmasked != 0) step_backward(step, own_dh, own_dc, own_dx, cell);
            bool is_reset = cell.resets_after() && step.is_unmasked != 0;
            EACH_GATE(gate) {
                Real of_product = is_reset && gate == 2 ? own_dx[gate] * step.gates[1] : own_dx[gate];
                write_gradient(number, gate, own_dx[gate], of_product);
            }
        }
        if (!weights || number == s.steps) continue;
        next = load_step(number + 1);
        if (cell.resets_first()) candidate_product.multiply(factor + 2 * units, product);
        else gate_product.multiply(factor, product);
    }
    if (unit.exists) dh[state] = own_dh;
    if (unit.exists && dc) dc[state] = own_dc;
}
