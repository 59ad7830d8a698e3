// Whether many arrays are finite, in one launch.

// Each array's address and size. A kernel's parameters may take 4 KB.
struct ArrayTable {
    unsigned long long words[128][2];
};

// `found` gets a NaN if there is one, or an infinity. Each array has `blocks` of its own.
KERNEL find_nonfinite(Real* found, ArrayTable table, Size blocks) {
    Index array = blockIdx.x, block = pop_digit(array, blocks);
    const Real* values = (const Real*)table.words[array][0];
    Real sum = 0;
#pragma unroll 8
    for (unsigned long long i = block * BLOCK + threadIdx.x; i < table.words[array][1]; i += blocks * BLOCK)
        sum += 0 * values[i];
    if (sum != 0) *found = sum;
}
