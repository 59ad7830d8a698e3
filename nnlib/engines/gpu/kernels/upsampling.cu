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
    Index offset = 2 * peel(cell, axis.times) - axis.centering;
    Index neighbour = offset < 0 ? most(cell - 1, 0) : least(cell + 1, axis.small - 1);
    return {cell, neighbour, (Real)(offset < 0 ? -offset : offset) * (1 / (Real)(2 * axis.times))};
}

// Extend a small pixel and its weight, which are settled for the axes before, by the cells that are mixed along this one.
template <class Visit>
__device__ inline void mixed_along(const Stretch& axis, const Mix& mix, Index pixel, Real weight, Visit visit) {
    visit(pixel * axis.small + mix.own, weight * (1 - mix.share));
    if (mix.share > 0) visit(pixel * axis.small + mix.neighbour, weight * mix.share);
}

KERNEL interpolate(Size threads, Size packs, const Pack* x, Pack* y, Stretches s) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = peel(sample, packs);
    Mix across = mix_at(peel(sample, s.x.large), s.x), down = mix_at(peel(sample, s.y.large), s.y);
    Mix deep = mix_at(peel(sample, s.z.large), s.z);
    Pack sum = filled<Real>(0);
    mixed_along(s.z, deep, sample, 1, [&](Index plane, Real plane_weight) {
        mixed_along(s.y, down, plane, plane_weight, [&](Index line, Real line_weight) {
            mixed_along(s.x, across, line, line_weight, [&](Index pixel, Real weight) {
                Pack seen = x[pixel * packs + pack];
                EACH(k) sum[k] += seen[k] * weight;
            });
        });
    });
    y[i] = sum;
}

// Extend a large pixel and its weight by each cell along this axis in which the small `cell` has a share.
template <class Visit>
__device__ inline void mixes_along(const Stretch& axis, Index cell, Index pixel, Real weight, Visit visit) {
    // Those lie less than one small cell away.
    Index first = (cell - 1) * axis.times + axis.centering / 2 + 1;
    Index stop = (cell + 1) * axis.times + (axis.centering + 1) / 2;
    for (Index i = most(first, 0); i < least(stop, axis.large); ++i) {
        Mix mix = mix_at(i, axis);
        Real share = (mix.own == cell ? 1 - mix.share : 0) + (mix.neighbour == cell ? mix.share : 0);
        visit(pixel * axis.large + i, weight * share);
    }
}

KERNEL interpolate_backward(Size threads, Size packs, const Pack* dy, Pack* dx, Stretches s) {
    Index i = thread_index(), sample = i;
    if (i >= threads) return;
    Index pack = peel(sample, packs);
    Index x = peel(sample, s.x.small), y = peel(sample, s.y.small), z = peel(sample, s.z.small);
    Pack sum = filled<Real>(0);
    mixes_along(s.z, z, sample, 1, [&](Index plane, Real plane_weight) {
        mixes_along(s.y, y, plane, plane_weight, [&](Index line, Real line_weight) {
            mixes_along(s.x, x, line, line_weight, [&](Index pixel, Real weight) {
                Pack gradient = dy[pixel * packs + pack];
                EACH(k) sum[k] += gradient[k] * weight;
            });
        });
    });
    dx[i] = sum;
}
