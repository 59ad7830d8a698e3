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

// The first stage of a sum over all `positions`, as in channels.cu: (chunks, taps, channels).
KERNEL depthwise_backward_kernel(Size threads, Size packs, const Pack* dy, const Pack* x, Lanes<double>* partial,
                                 Windows w, Size positions, Size chunks, Size taps) {
    Index i = thread_index(), chunk = i;
    if (i >= threads) return;
    Index pack = pop_digit(chunk, packs), tap = pop_digit(chunk, taps);
    Lanes<double> sum = splat(0.0);
    for (Index position = chunk; position < positions; position += chunks) {
        Index pixel = pixel_at(position, tap, w);
        if (pixel < 0) continue;
        Pack gradient = dy[position * packs + pack], input_value = x[pixel * packs + pack];
        EACH(k) sum[k] += gradient[k] * input_value[k];
    }
    partial[i] = sum;
}
