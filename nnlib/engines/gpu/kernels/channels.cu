// Batch normalisation's steps, on (samples, rows, channels).
//
// A sum runs in stages, in double precision. In each, chunk c adds up the rows c, c + chunks, c + 2 * chunks and so on,
// so that neighbouring threads read neighbouring memory.

// Sum (a - a_center) * (b - b_center) into (samples, chunks, channels).
KERNEL sum_terms(Size threads, Size packs, const Pack* a, const Pack* a_center, const Pack* b, const Pack* b_center,
                 Lanes<double>* partial, Size rows, Size chunks) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = pop_digit(sample, packs), chunk = pop_digit(sample, chunks);
    Pack from_a = load_or(a_center, pack, 0), from_b = load_or(b_center, pack, 0);
    Lanes<double> sum = splat(0.0);
    for (Index row = chunk; row < rows; row += chunks) {
        Index place = (sample * rows + row) * packs + pack;
        Pack first = a[place], second = load_or(b, place, 1);
        EACH(k) sum[k] += (first[k] - from_a[k]) * (second[k] - from_b[k]);
    }
    partial[i] = sum;
}

// The last stage has one chunk and no `next`, and divides.
KERNEL sum_partials(Size threads, Size packs, const Lanes<double>* partial, Lanes<double>* next, Pack* result,
                    Size rows, Size chunks, Size divisor) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = pop_digit(sample, packs), chunk = pop_digit(sample, chunks);
    Lanes<double> sum = splat(0.0);
    for (Index row = chunk; row < rows; row += chunks) {
        Lanes<double> term = partial[(sample * rows + row) * packs + pack];
        EACH(k) sum[k] += term[k];
    }
    if (next) next[i] = sum;
    else EACH(k) result[i][k] = (Real)(sum[k] / (double)divisor.value);
}

// y = (x - center) * gain + shift + other * other_gain
KERNEL affine(Size threads, Size packs, const Pack* x, const Pack* center, const Pack* gain, const Pack* shift,
              const Pack* other, const Pack* other_gain, Pack* y) {
    Index i = thread_index();
    if (i >= threads) return;
    Index pack = modulo(i, packs);
    Pack value = x[i], from = load_or(center, pack, 0), factor = gain[pack];
    EACH(k) value[k] = (value[k] - from[k]) * factor[k];
    value = plus(value, shift, pack);
    if (other) {
        Pack term = other[i], weight = other_gain[pack];
        EACH(k) value[k] += term[k] * weight[k];
    }
    y[i] = value;
}
