// The gain of enclosing each sample of a particle's rays. One block for each particle, and one thread for each ray.
// cpu_fallback/gains.py explains the steps and the constants.

constexpr int FIRST_WALL_SAMPLE = 3;
constexpr float WALL_END_FRACTION = 0.75f;
constexpr float MIN_WALL_FRACTION = 0.4f;
constexpr float EDGE_WEIGHT = 4.0f;
constexpr float MIN_DARK_RISE = 0.8f;

// Returns the median of all threads' `value`. Each thread counts its rank, with ties in the threads' order.
__device__ inline float compute_block_median(float value) {
    DYNAMIC_SHARED(float, values);
    __shared__ float middle_values[2];
    values[threadIdx.x] = value;
    __syncthreads();
    unsigned rank = 0;
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        rank += values[thread] < value || (values[thread] == value && thread < threadIdx.x);
    }
    if (rank == (blockDim.x - 1) / 2) middle_values[0] = value;
    if (rank == blockDim.x / 2) middle_values[1] = value;
    __syncthreads();
    return 0.5f * (middle_values[0] + middle_values[1]);
}

KERNEL compute_surface_gains(const float* RESTRICT profiles, const float* RESTRICT clearances, int* RESTRICT gains,
                             int sample_count, float scale) {
    const int ray_count = blockDim.x;
    const i64 start = (i64)blockIdx.x * sample_count * ray_count + threadIdx.x;
    const float* profile = profiles + start;
    const int middle_sample = sample_count / 2;

    // All threads reach each median, which has a __syncthreads.
    const float inner_shell = compute_block_median(profile[0]);
    float outer_shell = inner_shell, darkest_shell = inner_shell, brightest_shell = inner_shell;
    for (int sample = 1; sample < sample_count; sample++) {
        outer_shell = compute_block_median(profile[sample * ray_count]);
        darkest_shell = fminf(darkest_shell, outer_shell);
        brightest_shell = fmaxf(brightest_shell, outer_shell);
    }
    const float polarity = outer_shell - inner_shell > MIN_DARK_RISE * (brightest_shell - darkest_shell) ? -1 : 1;

    float outer_minimum = polarity * profile[middle_sample * ray_count];
    for (int sample = middle_sample + 1; sample < sample_count; sample++) {
        outer_minimum = fminf(outer_minimum, polarity * profile[sample * ray_count]);
    }
    const float background = compute_block_median(outer_minimum);
    const auto get_grey = [&](int sample) { return polarity * profile[sample * ray_count] - background; };
    const auto raise_peak = [&](float peak, int sample) {
        return sample < FIRST_WALL_SAMPLE ? peak : fmaxf(peak, get_grey(sample));
    };

    float middle_peak = 0;
    for (int sample = 0; sample <= middle_sample; sample++) middle_peak = raise_peak(middle_peak, sample);
    const float median_peak = compute_block_median(middle_peak);
    float wall_peak = 0;
    for (int sample = 0; sample < sample_count; sample++) {
        wall_peak = raise_peak(wall_peak, sample);
        if (get_grey(sample) < WALL_END_FRACTION * wall_peak && wall_peak > MIN_WALL_FRACTION * median_peak) break;
    }

    // Each call takes the next sample. The running peak is below the wall's only within the wall.
    float running_peak = 0;
    float running_minimum = 0;
    const auto fill_sample = [&](int sample) {
        running_peak = raise_peak(running_peak, sample);
        const float grey = running_peak < wall_peak ? wall_peak : get_grey(sample);
        running_minimum = sample ? fminf(running_minimum, grey) : grey;
        return fminf(fmaxf(running_minimum / (0.7f * wall_peak + 0.3f * median_peak + EPSILON), 0.0f), 2.0f);
    };
    const bool is_visible = clearances[get_thread_index()] >= 0;
    float current = fill_sample(0);
    float previous = current;
    for (int sample = 0; sample < sample_count; sample++) {
        const float next = sample + 1 < sample_count ? fill_sample(sample + 1) : current;
        const float gain = current - 0.5f + EDGE_WEIGHT * ((current - next) - (previous - current));
        const float middle_gain = clamp(sample_count - 1 - 2 * sample, -1, 1);
        gains[start + sample * ray_count] = (int)rintf((is_visible ? gain : middle_gain) * scale);
        previous = current;
        current = next;
    }
}
