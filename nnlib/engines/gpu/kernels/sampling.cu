// The float32 numbers that NumPy's default generator, PCG64, would draw next.
//
// Its 128-bit state steps by state * MULTIPLIER + increment. Any number of steps is one such map too, so each thread
// jumps to its first draw, and from there over those of all other threads.

struct Uint128 {
    Word low, high;
};

struct Generator {
    Uint128 state, increment;
};

struct Jump {
    Uint128 times, plus;
};

__device__ inline Uint128 multiply_add(Uint128 a, Uint128 b, Uint128 c) {
    Word low = a.low * b.low + c.low;
    return {low, __umul64hi(a.low, b.low) + a.low * b.high + a.high * b.low + c.high + (low < c.low)};
}

__device__ inline Uint128 apply_jump(const Jump& jump, Uint128 state) {
    return multiply_add(state, jump.times, jump.plus);
}

__device__ inline Jump compose_jumps(const Jump& first, const Jump& second) {
    return {multiply_add(first.times, second.times, {0, 0}), apply_jump(second, first.plus)};
}

__device__ inline Jump jump_over(Index steps, Uint128 increment) {
    const Uint128 MULTIPLIER = {0x4385DF649FCCF645ull, 0x2360ED051FC65DA4ull};
    Jump total = {{1, 0}, {0, 0}}, power = {MULTIPLIER, increment};
    for (; steps; steps >>= 1) {
        if (steps & 1) total = compose_jumps(total, power);
        power = compose_jumps(power, power);
    }
    return total;
}

// Write the generator's numbers `first` to `first + count`. A step gives 64 bits, and the top 24 of each half make a
// number below 1. A captured graph has its generator in `stored`.
KERNEL uniform(Size threads, Size packs, Real* y, const Word* stored, Generator generator, Size first, Size count) {
    Index thread = thread_index(), start = first;
    if (thread >= threads) return;
    if (stored) generator = {{stored[0], stored[1]}, {stored[2], stored[3]}};
    Uint128 state = apply_jump(jump_over(start / 2 + thread + 1, generator.increment), generator.state);
    Jump onward = jump_over(threads, generator.increment);
    for (Index i = 2 * thread - start % 2; i < count; i += 2 * threads, state = apply_jump(onward, state)) {
        Word mixed = state.high ^ state.low, turn = state.high >> 58;
        Word bits = mixed >> turn | mixed << (-turn & 63);
        if (i >= 0) y[i] = (Real)((unsigned)bits >> 8) / 16777216;
        if (i + 1 < count) y[i + 1] = (Real)((unsigned)(bits >> 32) >> 8) / 16777216;
    }
}
