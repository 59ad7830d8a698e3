// Between an image (pixels, groups, channels of a group) and the columns of its matrix product:
// (groups, rows, taps, channels of a group), with a row for each position. `packs` counts within a group.

// Row 0 is the position `first`.
KERNEL im2col(Size threads, Size packs, const Pack* x, Pack* columns, Windows w, Size groups, Size rows, Size taps,
              Size first) {
    Index i = thread_index(), group = i;
    if (i >= threads) return;
    Index pack = pop_digit(group, packs), tap = pop_digit(group, taps), row = pop_digit(group, rows);
    Index pixel = pixel_at(first + row, tap, w);
    columns[i] = pixel < 0 ? splat<Real>(0) : x[(pixel * groups + group) * packs + pack];
}

KERNEL col2im(Size threads, Size packs, const Pack* columns, const Pack* bias, Pack* dx, Windows w, Size groups,
              Size rows, Size taps) {
    Index i = thread_index(), pixel = i;
    if (i >= threads) return;
    Index pack = pop_digit(pixel, packs), group = pop_digit(pixel, groups);
    Pack sum = splat<Real>(0);
    for_windows(pixel, w, [&](Index position, Index tap) {
        sum = plus(sum, columns, ((group * rows + position) * taps + tap) * packs + pack);
    });
    dx[i] = plus(sum, bias, group * packs + pack);
}
