// A layer's epilogue (bias, addend and activation), and the ReLU family's gradient.

// y may be x.
KERNEL epilogue(Size threads, Size packs, const Pack* x, const Pack* bias, const Pack* addend, Pack* y,
                ReluParams relu) {
    Index i = thread_index();
    if (i >= threads) return;
    y[i] = apply_relu(plus(plus(x[i], bias, modulo(i, packs)), addend, i), relu);
}

// The epilogue of a product whose depth was cut into `count` slices.
KERNEL join_slices(Size threads, Size packs, const Pack* slices, const Pack* bias, const Pack* addend, Pack* y,
                   Size count, ReluParams relu) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack sum = slices[i];
#pragma unroll 8
    for (Index slice = 1; slice < count; ++slice) sum = plus(sum, slices, slice * threads + i);
    y[i] = apply_relu(plus(plus(sum, bias, modulo(i, packs)), addend, i), relu);
}

// A ceiling of NaN is none.
KERNEL relu_backward(Size threads, Size packs, const Pack* dy, const Pack* x, Pack* dx, Real ceiling, Real slope) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack gradient = dy[i], input = x[i];
    EACH(k) {
        if (input[k] > 0) gradient[k] = input[k] >= ceiling ? 0 : gradient[k];
        else gradient[k] = slope != 0 ? slope * gradient[k] : 0;
    }
    dx[i] = gradient;
}
