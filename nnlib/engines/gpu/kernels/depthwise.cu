// Convolution with one filter for each channel. weights: (taps, channels).

KERNEL depthwise(Size threads, Size packs, const Pack* x, const Pack* weights, const Pack* bias, const Pack* addend,
                 Pack* y, Windows w, Rectifier rectifier) {
    Index i = thread_index(), position = i;
    if (i >= threads) return;
    Index pack = peel(position, packs);
    Pack sum = filled<Real>(0);
    for_cells(position, w, [&](Index pixel, Index tap) {
        Pack seen = x[pixel * packs + pack], weight = weights[tap * packs + pack];
        EACH(k) sum[k] += seen[k] * weight[k];
    });
    y[i] = rectified(plus(plus(sum, bias, pack), addend, i), rectifier);
}

KERNEL depthwise_backward_data(Size threads, Size packs, const Pack* dy, const Pack* weights, const Pack* bias,
                               Pack* dx, Windows w) {
    Index i = thread_index(), pixel = i;
    if (i >= threads) return;
    Index pack = peel(pixel, packs);
    Pack sum = filled<Real>(0);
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
    Index pack = peel(chunk, packs), tap = peel(chunk, taps);
    Lanes<double> sum = filled(0.0);
    for (Index position = chunk; position < positions; position += chunks) {
        Index pixel = pixel_at(position, tap, w);
        if (pixel < 0) continue;
        Pack gradient = dy[position * packs + pack], seen = x[pixel * packs + pack];
        EACH(k) sum[k] += gradient[k] * seen[k];
    }
    partial[i] = sum;
}
