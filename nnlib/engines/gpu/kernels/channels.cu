// Sums over rows, and batch normalisation's other steps, on (samples, rows, channels).
//
// A sum runs in double precision, in one stage or two. In the first, chunk c adds up the rows c, c + chunks and so on,
// so that neighbouring threads read neighbouring memory. In each, a team of a block's threads takes one sum.

using Wide = Lanes<double>;

// Which sum a thread works on, and its rank in that sum's team.
struct BlockSum {
    Index index;
    int rank, spacing;
    bool is_needed;

    __device__ BlockSum(const Size& threads, const Size& team_size) {
        spacing = (int)quotient(BLOCK, team_size);
        rank = threadIdx.x / spacing;
        index = (Index)blockIdx.x * spacing + threadIdx.x % spacing;
        is_needed = index * team_size < threads;
    }

    // The thread of rank 0 gets the total.
    __device__ Wide join(Wide own) const {
        __shared__ Wide parts[BLOCK];
        for (int distance = BLOCK / 2; distance >= spacing; distance /= 2) {
            if (threadIdx.x >= distance && threadIdx.x < 2 * distance) parts[threadIdx.x] = own;
            __syncthreads();
            if (threadIdx.x < distance) EACH(k) own[k] += parts[threadIdx.x + distance][k];
        }
        __syncthreads();
        return own;
    }
};

// With an `origin`, these are the sums of x - origin and of its square, and become the mean and the variance.
__device__ inline void finish_sums(Index i, Wide first, Wide second, const Pack* origin, Pack* sums, Pack* products,
                                   const Size& divisor) {
    Pack sum, product, from = load_or(origin, i, 0);
    EACH(k) {
        double mean = first[k] / (double)divisor.value, mean_product = second[k] / (double)divisor.value;
        sum[k] = (Real)(origin ? from[k] + mean : mean);
        product[k] = origin ? larger((Real)(mean_product - mean * mean), 0) : (Real)mean_product;
    }
    sums[i] = sum;
    if (products) products[i] = product;
}

// Sum a - origin into `sums`, and its products with b - b_center into `products`. If there is a second stage, they go
// into `partial` first: (samples, chunks, channels), twice if there are products.
KERNEL sum_terms(Size threads, Size packs, const Pack* a, const Pack* origin, const Pack* b, const Pack* b_center,
                 Lanes<double>* partial, Pack* sums, Pack* products, Size rows, Size chunks, Size team_size,
                 Size divisor) {
    BlockSum team(threads, team_size);
    Index sample = team.index, pack = pop_digit(sample, packs), chunk = pop_digit(sample, chunks);
    Wide first = splat(0.0), second = splat(0.0);
    if (team.is_needed) {
        Pack from_a = load_or(origin, pack, 0), from_b = load_or(b_center, pack, 0);
#pragma unroll 4
        for (Index row = chunk + team.rank * chunks; row < rows; row += chunks * team_size) {
            Index place = (sample * rows + row) * packs + pack;
            Pack term = a[place], factor = load_or(b, place, 0);
            EACH(k) {
                double centered = origin ? (double)term[k] - from_a[k] : term[k];
                first[k] += centered;
                if (products) second[k] += centered * (origin ? centered : factor[k] - from_b[k]);
            }
        }
    }
    first = team.join(first);
    if (products) second = team.join(second);
    if (team.rank || !team.is_needed) return;
    if (!partial) return finish_sums(team.index, first, second, origin, sums, products, divisor);
    partial[team.index] = first;
    if (products) partial[quotient(threads, team_size) + team.index] = second;
}

KERNEL sum_partials(Size threads, Size packs, const Lanes<double>* partial, const Pack* origin, Pack* sums,
                    Pack* products, Size chunks, Size team_size, Size divisor) {
    BlockSum team(threads, team_size);
    Index sample = team.index, pack = pop_digit(sample, packs), half = quotient(threads, team_size) * chunks;
    Wide first = splat(0.0), second = splat(0.0);
#pragma unroll 4
    for (Index chunk = team.rank; team.is_needed && chunk < chunks; chunk += team_size) {
        Index place = (sample * chunks + chunk) * packs + pack;
        Wide term = partial[place], product = products ? partial[half + place] : splat(0.0);
        EACH(k) first[k] += term[k], second[k] += product[k];
    }
    first = team.join(first);
    if (products) second = team.join(second);
    if (team.is_needed && !team.rank) finish_sums(team.index, first, second, origin, sums, products, divisor);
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
