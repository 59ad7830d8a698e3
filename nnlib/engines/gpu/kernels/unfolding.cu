// From the columns of a matrix product, (groups, rows, taps, channels of a group) with a row for each position, to an
// image: (pixels, groups, channels of a group). `packs` counts within a group.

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
