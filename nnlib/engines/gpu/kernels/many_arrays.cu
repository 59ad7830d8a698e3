// Work on all of a model's parameters in one launch. Each array has `blocks` of its own.

// A kernel's parameters may take 4 KB.
struct ArrayTable {
    struct {
        Real* values;
        const Real* source;
        Word size;
    } rows[128];
};

template <class Visit>
__device__ inline void for_own_cells(const ArrayTable& table, const Size& blocks, Visit visit) {
    Index array = blockIdx.x, block = pop_digit(array, blocks);
    auto row = table.rows[array];
#pragma unroll 4
    for (Word i = block * BLOCK + threadIdx.x; i < row.size; i += blocks * BLOCK) visit(row.values[i], row.source, i);
}

// `flag` gets a NaN if there is one, or an infinity.
KERNEL find_nonfinite(Real* flag, ArrayTable table, Size blocks) {
    Real sum = 0;
    for_own_cells(table, blocks, [&](Real value, const Real*, Word) { sum += 0 * value; });
    if (sum != 0) *flag = sum;
}

// `like` only tells the type.
KERNEL copy_arrays(const Real* like, ArrayTable table, Size blocks) {
    for_own_cells(table, blocks, [](Real& value, const Real* source, Word i) { value = source[i]; });
}
