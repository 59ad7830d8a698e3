// Window maxima and sums, with their gradients. Nearest upsampling is the gradient of a sum.

KERNEL window_maxima(Size threads, Size packs, const Pack* x, Pack* y, Windows w, Real lowest, ReluParams relu) {
    Index i = thread_index(), position = i;
    if (i >= threads) return;
    Index pack = pop_digit(position, packs);
    Pack best = splat(lowest);
    for_cells(position, w, [&](Index pixel, Index) {
        Pack input_value = x[pixel * packs + pack];
        EACH(k) best[k] = input_value[k] > best[k] || input_value[k] != input_value[k] ? input_value[k] : best[k];
    });
    y[i] = apply_relu(best, relu);
}

// For each maximum, the first tap that holds it. A NaN has none.
KERNEL window_winners(Size threads, Size packs, const Pack* x, const Pack* y, Lanes<int>* winners, Windows w) {
    Index i = thread_index(), position = i;
    if (i >= threads) return;
    Index pack = pop_digit(position, packs);
    Pack best = y[i];
    Lanes<int> winner = splat(-1);
    for_cells(position, w, [&](Index pixel, Index tap) {
        Pack input_value = x[pixel * packs + pack];
        EACH(k) winner[k] = winner[k] < 0 && input_value[k] == best[k] ? (int)tap : winner[k];
    });
    winners[i] = winner;
}

KERNEL window_maxima_backward(Size threads, Size packs, const Pack* dy, const Lanes<int>* winners, Pack* dx,
                              Windows w) {
    Index i = thread_index(), pixel = i;
    if (i >= threads) return;
    Index pack = pop_digit(pixel, packs);
    Pack sum = splat<Real>(0);
    for_windows(pixel, w, [&](Index position, Index tap) {
        Pack gradient = dy[position * packs + pack];
        Lanes<int> winner = winners[position * packs + pack];
        EACH(k) sum[k] += winner[k] == tap ? gradient[k] : 0;
    });
    dx[i] = sum;
}

// `divisors` has an entry for each of one sample's `positions`.
KERNEL window_sums(Size threads, Size packs, const Pack* x, const Real* divisors, Pack* y, Windows w, Size positions) {
    Index i = thread_index(), position = i;
    if (i >= threads) return;
    Index pack = pop_digit(position, packs);
    Pack sum = splat<Real>(0);
    for_cells(position, w, [&](Index pixel, Index) { sum = plus(sum, x, pixel * packs + pack); });
    if (divisors) EACH(k) sum[k] /= divisors[modulo(position, positions)];
    y[i] = sum;
}

// `shares` has an entry for each of one sample's `positions`.
KERNEL window_sums_backward(Size threads, Size packs, const Pack* dy, const Real* shares, Pack* dx, Windows w,
                            Size positions) {
    Index i = thread_index(), pixel = i;
    if (i >= threads) return;
    Index pack = pop_digit(pixel, packs);
    Pack sum = splat<Real>(0);
    for_windows(pixel, w, [&](Index position, Index) {
        Pack gradient = dy[position * packs + pack];
        Real share = shares ? shares[modulo(position, positions)] : 1;
        EACH(k) sum[k] += gradient[k] * share;
    });
    dx[i] = sum;
}
