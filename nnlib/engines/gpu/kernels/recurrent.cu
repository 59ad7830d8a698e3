// The element-wise part of a recurrent step, and its gradient. nnlib/layers/cells.py has the mathematics.
//
// A thread takes some units of one sample. States are (samples, units), and x and the gates (samples, gates, units).
// `mask` and `carry` have a number for each sample. `dropped` is the state h as the recurrent kernel meets it.
// `gates` comes with the recurrent product, and leaves with the activated gates.

struct Cell {
    Real kind, slope, is_relu;

    // As in nnlib/layers/plain_cells.py.
    __device__ bool is_simple() const { return kind == 0; }
    __device__ bool is_lstm() const { return kind == 1; }
    __device__ bool resets_after() const { return kind == 2; }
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

// The places of a thread's first gate and of the same units of the later ones.
struct Gates {
    Index sample, first, second, third, fourth;

    __device__ Gates(Index i, const Size& packs, const Cell& cell) {
        sample = quotient(i, packs);
        first = i + sample * (cell.gates() - 1) * packs;
        second = first + packs;
        third = second + packs;
        fourth = third + packs;
    }
};

__device__ inline Pack times(Pack y, Pack factor) {
    EACH(k) y[k] *= factor[k];
    return y;
}

__device__ inline Pack flag_of(const Real* flags, Index sample) { return splat(flags ? flags[sample] : Real(1)); }

// Apply `carry` and dropout to the states before a step.
KERNEL recurrent_prepare(Size threads, Size packs, const Pack* h, const Pack* c, const Real* carry,
                         const Pack* dropout_mask, Pack* h_prev, Pack* c_prev, Pack* dropped) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack carried = flag_of(carry, quotient(i, packs)), state = times(h[i], carried);
    h_prev[i] = state;
    dropped[i] = times(state, load_or(dropout_mask, i, 1));
    if (c) c_prev[i] = times(c[i], carried);
}

// For a GRU that resets first: the input of the candidate's product, from the product of z and r.
KERNEL gru_reset(Size threads, Size packs, const Pack* x, const Pack* products, const Pack* bias, const Pack* dropped,
                 Pack* gates, Pack* g_input, Cell cell) {
    Index i = thread_index();
    if (i >= threads) return;
    Gates at(i, packs, cell);
    Index unit = modulo(i, packs), own = i + at.sample * packs;
    gates[at.first] = products[own];
    Pack r = plus(plus(products[own + packs], bias, packs + unit), x, at.second);
    EACH(k) r[k] = cell.gate(r[k]);
    gates[at.second] = r;
    g_input[i] = times(r, dropped[i]);
}

// `extra` gets an LSTM's activated c, or the candidate's product of a GRU that resets after it. A GRU that resets
// first has that product in `g_product`.
KERNEL recurrent_step(Size threads, Size packs, const Pack* x, Pack* gates, const Pack* g_product, const Pack* bias,
                      const Real* mask, const Pack* h_prev, const Pack* c_prev, Pack* h, Pack* c, Pack* extra,
                      Cell cell) {
    Index i = thread_index();
    if (i >= threads) return;
    Gates at(i, packs, cell);
    Index unit = modulo(i, packs);
    bool is_masked = mask && mask[at.sample] == 0;
    Pack first = plus(plus(gates[at.first], bias, unit), x, at.first), old_h = h_prev[i], new_h;
    if (cell.is_simple()) {
        EACH(k) new_h[k] = first[k] = cell.activate(first[k]);
    } else if (cell.is_lstm()) {
        Pack f = plus(gates[at.second], x, at.second), g = plus(gates[at.third], x, at.third);
        Pack o = plus(gates[at.fourth], x, at.fourth), old_c = c_prev[i], new_c, activated;
        EACH(k) {
            first[k] = cell.gate(first[k]);
            f[k] = cell.gate(f[k]);
            g[k] = cell.activate(g[k]);
            o[k] = cell.gate(o[k]);
            new_c[k] = f[k] * old_c[k] + first[k] * g[k];
            activated[k] = cell.activate(new_c[k]);
            new_h[k] = o[k] * activated[k];
            if (is_masked) new_c[k] = old_c[k];
        }
        gates[at.second] = f, gates[at.third] = g, gates[at.fourth] = o, extra[i] = activated, c[i] = new_c;
    } else {
        Pack g = plus(*(g_product ? g_product + i : gates + at.third), bias, 2 * packs + unit);
        if (cell.resets_after()) {
            Pack r = plus(plus(gates[at.second], bias, packs + unit), x, at.second);
            EACH(k) r[k] = cell.gate(r[k]);
            gates[at.second] = r, extra[i] = g;
            g = times(g, r);
        }
        g = plus(g, x, at.third);
        EACH(k) {
            first[k] = cell.gate(first[k]);
            g[k] = cell.activate(g[k]);
            new_h[k] = first[k] * old_h[k] + (1 - first[k]) * g[k];
        }
        gates[at.third] = g;
    }
    gates[at.first] = first;
    EACH(k) if (is_masked) new_h[k] = old_h[k];
    h[i] = new_h;
}

// `dh` and `dc` change in place, and leave with what does not pass through the recurrent kernel. `dproducts` is for
// a GRU that resets after them. One that resets first gets the gradient of r from gru_reset_backward.
KERNEL recurrent_step_backward(Size threads, Size packs, const Pack* dy, const Pack* gates, const Pack* previous,
                               const Pack* extra, const Real* mask, Pack* dh, Pack* dc, Pack* dx, Pack* dproducts,
                               Cell cell) {
    Index i = thread_index();
    if (i >= threads) return;
    Gates at(i, packs, cell);
    Pack dnew_h = plus(dh[i], dy, i), first = gates[at.first], dfirst, dsecond = splat(Real(0)), dthird;
    if (mask && mask[at.sample] == 0) {
        for (Index gate = 0; gate < cell.gates(); ++gate) {
            dx[at.first + gate * packs] = splat(Real(0));
            if (dproducts) dproducts[at.first + gate * packs] = splat(Real(0));
        }
        dh[i] = dnew_h;
        return;
    }
    Pack dold_h = splat(Real(0));
    if (cell.is_simple()) {
        EACH(k) dfirst[k] = cell.activate_backward(dnew_h[k], first[k]);
    } else if (cell.is_lstm()) {
        Pack f = gates[at.second], g = gates[at.third], o = gates[at.fourth], activated = extra[i];
        Pack old_c = previous[i], dnew_c = dc[i], dfourth;
        EACH(k) {
            dnew_c[k] += cell.activate_backward(dnew_h[k] * o[k], activated[k]);
            dfirst[k] = cell.gate_backward(dnew_c[k] * g[k], first[k]);
            dsecond[k] = cell.gate_backward(dnew_c[k] * old_c[k], f[k]);
            dthird[k] = cell.activate_backward(dnew_c[k] * first[k], g[k]);
            dfourth[k] = cell.gate_backward(dnew_h[k] * activated[k], o[k]);
        }
        dx[at.second] = dsecond, dx[at.third] = dthird, dx[at.fourth] = dfourth, dc[i] = times(dnew_c, f);
    } else {
        Pack g = gates[at.third], old_h = previous[i];
        EACH(k) {
            dfirst[k] = cell.gate_backward(dnew_h[k] * (old_h[k] - g[k]), first[k]);
            dthird[k] = cell.activate_backward(dnew_h[k] * (1 - first[k]), g[k]);
        }
        if (cell.resets_after()) {
            Pack r = gates[at.second], product = extra[i];
            EACH(k) dsecond[k] = cell.gate_backward(dthird[k] * product[k], r[k]);
            dproducts[at.first] = dfirst, dproducts[at.second] = dsecond, dproducts[at.third] = times(dthird, r);
        }
        dx[at.second] = dsecond, dx[at.third] = dthird;
        dold_h = times(dnew_h, first);
    }
    dx[at.first] = dfirst;
    dh[i] = dold_h;
}

// `ddropped` comes with the gradient of the candidate's input, and leaves with its share of that of `dropped`.
KERNEL gru_reset_backward(Size threads, Size packs, const Pack* gates, const Pack* dropped, Pack* ddropped, Pack* dx,
                          Cell cell) {
    Index i = thread_index();
    if (i >= threads) return;
    Gates at(i, packs, cell);
    Pack r = gates[at.second], dinput = ddropped[i], dr = times(dinput, dropped[i]);
    EACH(k) dr[k] = cell.gate_backward(dr[k], r[k]);
    dx[at.second] = dr;
    ddropped[i] = times(dinput, r);
}

// The gradient of recurrent_prepare. That of `dropped` may come in two terms.
KERNEL recurrent_prepare_backward(Size threads, Size packs, const Pack* ddropped, const Pack* other_term,
                                  const Real* carry, const Pack* dropout_mask, Pack* dh, Pack* dc) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack carried = flag_of(carry, quotient(i, packs));
    dh[i] = times(plus(times(plus(ddropped[i], other_term, i), load_or(dropout_mask, i, 1)), dh, i), carried);
    if (dc && carry) dc[i] = times(dc[i], carried);
}
