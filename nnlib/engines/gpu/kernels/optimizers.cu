// One parameter's step under each of the FUSED_RULES of nnlib.training.optimizer_step. A slot that the rule does not
// move is null, and stands for zeros. Each `..._rest` is 1 less the number before it, rounded only once.

struct Step {
    Real rate, by_value, by_sign, shrinkage;
};

// Write the new parameter. change(lane, gradient) returns what the rule subtracts.
template <class Change>
__device__ inline void take_step(Index i, const Pack* w, const Pack* g, Pack* new_w, const Step& step, Change change) {
    Pack value = w[i], gradient = g[i];
    EACH(k) {
        if (step.by_sign != 0) gradient[k] += step.by_sign * (Real)((value[k] > 0) - (value[k] < 0));
        if (step.by_value != 0) gradient[k] += step.by_value * value[k];
        if (step.shrinkage != 0) value[k] -= value[k] * step.shrinkage;
        value[k] -= change(k, gradient[k]);
    }
    new_w[i] = value;
}

__device__ inline Real sqrt_with_epsilon(Real squares, Real epsilon, Real inside) {
    return inside != 0 ? sqrt(squares + epsilon) : sqrt(squares) + epsilon;
}

KERNEL sgd(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_velocity,
           Pack* new_velocity, Real momentum, Real nesterov) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack velocity = load_or(old_velocity, i, 0);
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        velocity[k] = momentum * velocity[k] + step.rate * gradient;
        return nesterov != 0 && momentum != 0 ? momentum * velocity[k] + step.rate * gradient : velocity[k];
    });
    if (new_velocity) new_velocity[i] = velocity;
}

KERNEL adagrad(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_squares,
               Pack* new_squares, Real initial, Real epsilon, Real inside) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack squares = old_squares[i];
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        squares[k] += gradient * gradient;
        return step.rate * gradient / sqrt_with_epsilon(squares[k] + initial, epsilon, inside);
    });
    new_squares[i] = squares;
}

KERNEL rmsprop(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_squares,
               const Pack* old_mean, const Pack* old_velocity, Pack* new_squares, Pack* new_mean, Pack* new_velocity,
               Real rho, Real rho_rest, Real momentum, Real centered, Real epsilon, Real inside) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack squares = old_squares[i], mean = load_or(old_mean, i, 0), velocity = load_or(old_velocity, i, 0);
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        squares[k] = rho * squares[k] + rho_rest * gradient * gradient;
        if (centered != 0) mean[k] = rho * mean[k] + rho_rest * gradient;
        Real spread = sqrt_with_epsilon(squares[k] - mean[k] * mean[k], epsilon, inside);
        velocity[k] = step.rate * gradient / spread + momentum * velocity[k];
        return velocity[k];
    });
    new_squares[i] = squares;
    if (new_mean) new_mean[i] = mean;
    if (new_velocity) new_velocity[i] = velocity;
}

KERNEL adadelta(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step,
                const Pack* old_squares, const Pack* old_changes, Pack* new_squares, Pack* new_changes, Real rho,
                Real rho_rest, Real epsilon) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack squares = old_squares[i], changes = old_changes[i];
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        squares[k] = rho * squares[k] + rho_rest * gradient * gradient;
        Real change = gradient * sqrt((changes[k] + epsilon) / (squares[k] + epsilon));
        changes[k] = rho * changes[k] + rho_rest * change * change;
        return step.rate * change;
    });
    new_squares[i] = squares;
    new_changes[i] = changes;
}

// The rate comes corrected for the averages' start at zero.
KERNEL adam(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_mean,
            const Pack* old_squares, const Pack* old_largest, Pack* new_mean, Pack* new_squares, Pack* new_largest,
            Real beta_1, Real beta_1_rest, Real beta_2, Real beta_2_rest, Real epsilon, Real amsgrad) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack mean = old_mean[i], squares = old_squares[i], largest = load_or(old_largest, i, 0);
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        mean[k] = beta_1 * mean[k] + beta_1_rest * gradient;
        squares[k] = beta_2 * squares[k] + beta_2_rest * gradient * gradient;
        largest[k] = amsgrad != 0 && largest[k] > squares[k] ? largest[k] : squares[k];
        return step.rate * mean[k] / sqrt_with_epsilon(largest[k], epsilon, 0);
    });
    new_mean[i] = mean;
    new_squares[i] = squares;
    if (new_largest) new_largest[i] = largest;
}

// The rate comes corrected for the mean's start at zero.
KERNEL adamax(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_mean,
              const Pack* old_norm, Pack* new_mean, Pack* new_norm, Real beta_1, Real beta_1_rest, Real beta_2,
              Real beta_2_rest, Real epsilon) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack mean = old_mean[i], norm = old_norm[i];
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        mean[k] = beta_1 * mean[k] + beta_1_rest * gradient;
        Real decayed = beta_2 * norm[k], magnitude = gradient < 0 ? -gradient : gradient;
        norm[k] = decayed > magnitude || decayed != decayed ? decayed : magnitude;
        return step.rate * mean[k] / (norm[k] + epsilon);
    });
    new_mean[i] = mean;
    new_norm[i] = norm;
}

// The last three are this step's factors on the mean, on the gradient and on the squares.
KERNEL nadam(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_mean,
             const Pack* old_squares, Pack* new_mean, Pack* new_squares, Real beta_1, Real beta_1_rest, Real beta_2,
             Real beta_2_rest, Real epsilon, Real on_mean, Real on_gradient, Real on_squares) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack mean = old_mean[i], squares = old_squares[i];
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        mean[k] = beta_1 * mean[k] + beta_1_rest * gradient;
        squares[k] = beta_2 * squares[k] + beta_2_rest * gradient * gradient;
        Real ahead = on_mean * mean[k] + on_gradient * gradient;
        return step.rate * ahead / sqrt_with_epsilon(on_squares * squares[k], epsilon, 0);
    });
    new_mean[i] = mean;
    new_squares[i] = squares;
}

KERNEL lion(Size threads, Size packs, const Pack* w, const Pack* g, Pack* new_w, Step step, const Pack* old_mean,
            Pack* new_mean, Real beta_1, Real beta_1_rest, Real beta_2, Real beta_2_rest) {
    Index i = thread_index();
    if (i >= threads) return;
    Pack mean = old_mean[i];
    take_step(i, w, g, new_w, step, [&](int k, Real gradient) {
        Real direction = beta_1 * mean[k] + beta_1_rest * gradient;
        mean[k] = beta_2 * mean[k] + beta_2_rest * gradient;
        return direction > 0 ? step.rate : direction < 0 ? -step.rate : direction;
    });
    new_mean[i] = mean;
}
