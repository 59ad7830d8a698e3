// Linear interpolation over three axes; fewer come padded with axes of size 1.
//
// Along an axis, each small cell becomes `times` large ones. A large cell lies (2 * step - centering) / (2 * times)
// from its small one, and mixes it with the neighbour on that side. The edge cells are their own outer neighbours.

struct Stretch {
    Size small, large, times, centering;
};

struct Stretches {
    Stretch z, y, x;
};

struct Mix {
    Index own, neighbour;
    Real share;  // the neighbour's
};

__device__ inline Mix mix_at(Index cell, const Stretch& axis) {
    Index offset = 2 * pop_digit(cell, axis.times) - axis.centering;
    Index neighbour = offset < 0 ? max_index(cell - 1, 0) : min_index(cell + 1, axis.small - 1);
    return {cell, neighbour, (Real)(offset < 0 ? -offset : offset) * (1 / (Real)(2 * axis.times))};
}

// Extend a small pixel and its weight, settled for the axes before, by the cells that are mixed along this one.
template <class Visit>
__device__ inline void for_sources_along(const Stretch& axis, const Mix& mix, Index pixel, Real weight, Visit visit) {
    visit(pixel * axis.small + mix.own, weight * (1 - mix.share));
    if (mix.share > 0) visit(pixel * axis.small + mix.neighbour, weight * mix.share);
}

KERNEL interpolate(Size threads, Size packs, const Pack* x, Pack* y, Stretches s) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = pop_digit(sample, packs);
    Mix across = mix_at(pop_digit(sample, s.x.large), s.x), down = mix_at(pop_digit(sample, s.y.large), s.y);
    Mix deep = mix_at(pop_digit(sample, s.z.large), s.z);
    Pack sum = splat<Real>(0);
    for_sources_along(s.z, deep, sample, 1, [&](Index plane, Real plane_weight) {
        for_sources_along(s.y, down, plane, plane_weight, [&](Index line, Real line_weight) {
            for_sources_along(s.x, across, line, line_weight, [&](Index pixel, Real weight) {
                Pack input_value = x[pixel * packs + pack];
                EACH(k) sum[k] += input_value[k] * weight;
            });
        });
    });
    y[i] = sum;
}

// Extend a large pixel and its weight by each cell along this axis in which the small `cell` has a share.
template <class Visit>
__device__ inline void for_targets_along(const Stretch& axis, Index cell, Index pixel, Real weight, Visit visit) {
    // Those lie less than one small cell away.
    Index first = (cell - 1) * axis.times + axis.centering / 2 + 1;
    Index stop = (cell + 1) * axis.times + (axis.centering + 1) / 2;
    for (Index i = max_index(first, 0); i < min_index(stop, axis.large); ++i) {
        Mix mix = mix_at(i, axis);
        Real share = (mix.own == cell ? 1 - mix.share : 0) + (mix.neighbour == cell ? mix.share : 0);
        visit(pixel * axis.large + i, weight * share);
    }
}

KERNEL interpolate_backward(Size threads, Size packs, const Pack* dy, Pack* dx, Stretches s) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = pop_digit(sample, packs);
    Index x = pop_digit(sample, s.x.small), y = pop_digit(sample, s.y.small), z = pop_digit(sample, s.z.small);
    Pack sum = splat<Real>(0);
    for_targets_along(s.z, z, sample, 1, [&](Index plane, Real plane_weight) {
        for_targets_along(s.y, y, plane, plane_weight, [&](Index line, Real line_weight) {
            for_targets_along(s.x, x, line, line_weight, [&](Index pixel, Real weight) {
                Pack gradient = dy[pixel * packs + pack];
                EACH(k) sum[k] += gradient[k] * weight;
            });
        });
    });
    dx[i] = sum;
}
