// The MiSP profile. One thread for each particle, shell and ray accumulates its direction bins in a column of shared
// memory, so there are no atomics and no bank conflicts, and a warp reads and writes neighbouring rays.
KERNEL project_profile(i64 thread_count, const float* RESTRICT direction, const float* RESTRICT weight,
                       const float* RESTRICT shells, float* RESTRICT profile, int shell_count, int sample_count,
                       int ray_count, int bin_count) {
    DYNAMIC_SHARED(float, columns);
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 ray = index % ray_count;
    const i64 shell = index / ray_count % shell_count;
    const i64 particle = index / ray_count / shell_count;

    float* sums = columns + threadIdx.x;
    for (int bin = 0; bin < bin_count; bin++) sums[bin * blockDim.x] = 0;
    for (int sample = 0; sample < sample_count; sample++) {
        const float shell_weight = shells[shell * sample_count + sample];
        if (shell_weight == 0) continue;
        const i64 source = (particle * sample_count + sample) * ray_count + ray;
        const float position = fminf(fmaxf(direction[source], 0.0f), 1.0f) * (bin_count - 1);
        const float contribution = shell_weight * weight[source];
        const int bin = min((int)position, bin_count - 2);
        sums[bin * blockDim.x] += contribution * (bin + 1 - position);
        sums[(bin + 1) * blockDim.x] += contribution * (position - bin);
    }
    for (int bin = 0; bin < bin_count; bin++) {
        profile[(index / ray_count * bin_count + bin) * ray_count + ray] = sums[bin * blockDim.x];
    }
}

constexpr int MAX_BINS = 9;
constexpr int THREADS_PER_SAMPLE = 8;
constexpr int PARTIAL_STRIDE = MAX_BINS;  // odd, against bank conflicts

// One block for each particle, and eight threads for each sample along the rays. Each thread accumulates every eighth
// ray into a partial histogram in registers. Then one thread for each shell and bin sums those, in a fixed order.
KERNEL compute_shell_histograms(const float* RESTRICT direction, const float* RESTRICT weight,
                                const float* RESTRICT shells, const float* RESTRICT ray_weights, int has_ray_weights,
                                float* RESTRICT histograms, int shell_count, int sample_count, int ray_count,
                                int bin_count) {
    DYNAMIC_SHARED(float, partials);
    for (int partial = threadIdx.x; partial < THREADS_PER_SAMPLE * sample_count; partial += blockDim.x) {
        const i64 start = ((i64)blockIdx.x * sample_count + partial / THREADS_PER_SAMPLE) * ray_count;
        float sums[MAX_BINS] = {};
#pragma unroll 8
        for (int ray = partial % THREADS_PER_SAMPLE; ray < ray_count; ray += THREADS_PER_SAMPLE) {
            const float position = fminf(fmaxf(direction[start + ray], 0.0f), 1.0f) * (bin_count - 1);
            const float contribution = has_ray_weights ? weight[start + ray] * ray_weights[ray] : weight[start + ray];
#pragma unroll
            for (int bin = 0; bin < MAX_BINS; bin++) {
                sums[bin] = fmaf(contribution, fmaxf(1 - fabsf(position - bin), 0.0f), sums[bin]);
            }
        }
#pragma unroll
        for (int bin = 0; bin < MAX_BINS; bin++) partials[PARTIAL_STRIDE * partial + bin] = sums[bin];
    }
    __syncthreads();

    for (int index = threadIdx.x; index < shell_count * bin_count; index += blockDim.x) {
        const int shell = index / bin_count;
        const int bin = index % bin_count;
        float sum = 0;
#pragma unroll 4
        for (int sample = 0; sample < sample_count; sample++) {
            float ring_sum = 0;
#pragma unroll
            for (int k = 0; k < THREADS_PER_SAMPLE; k++) {
                ring_sum += partials[PARTIAL_STRIDE * (THREADS_PER_SAMPLE * sample + k) + bin];
            }
            sum = fmaf(shells[shell * sample_count + sample], ring_sum, sum);
        }
        histograms[(i64)blockIdx.x * shell_count * bin_count + index] =
            sqrtf(has_ray_weights ? fabsf(sum) : sum / ray_count);
    }
}

constexpr int RINGS_PER_BLOCK = 64;
constexpr int GROUPS_PER_TILE = 32;
constexpr int TERMS_PER_BLOCK = 16;
constexpr int FOURIER_BLOCK_SIZE = 2 * RINGS_PER_BLOCK;

// The values of a ray and its mirror images, combined for the cosine and for the sine of a term.
struct alignas(8) FoldedValue {
    float for_cosine, for_sine;
};

struct alignas(16) TwiddlePair {
    float cosine[2], sine[2];
};

// For so few terms, direct sums are faster than an FFT. Measuring angles from half a ray before the first changes no
// magnitude, and gives a ray and its three mirror images (a group) the same twiddle factors. The block folds 32 groups
// of each of its rings into shared memory at a time, in coalesced reads. Then each thread sums the 8 even or the 8 odd
// terms of one ring in registers.
KERNEL compute_fourier_magnitudes(const float* RESTRICT rings, float* RESTRICT magnitudes, i64 ring_count,
                                  int ray_count, int term_count) {
    __shared__ FoldedValue tile[2][RINGS_PER_BLOCK][GROUPS_PER_TILE + 1];
    __shared__ TwiddlePair twiddles[2][GROUPS_PER_TILE][TERMS_PER_BLOCK / 4];
    const int blocks_per_ring = (term_count + TERMS_PER_BLOCK - 1) / TERMS_PER_BLOCK;
    const int first_term = blockIdx.x % blocks_per_ring * TERMS_PER_BLOCK;
    const i64 first_ring = (i64)(blockIdx.x / blocks_per_ring) * RINGS_PER_BLOCK;
    const int block_ring_count = min(ring_count - first_ring, (i64)RINGS_PER_BLOCK);
    const int lane = threadIdx.x % GROUPS_PER_TILE;
    const int parity = threadIdx.x / RINGS_PER_BLOCK;
    const int half = ray_count / 2;
    const int group_count = ray_count % 2 ? half + 1 : (half + 1) / 2;
    FoldedValue* thread_ring = tile[parity][threadIdx.x % RINGS_PER_BLOCK];

    float real[TERMS_PER_BLOCK / 2] = {};
    float imaginary[TERMS_PER_BLOCK / 2] = {};
    for (int start = 0; start < group_count; start += GROUPS_PER_TILE) {
        if (start) __syncthreads();
        const int ray = start + lane;
        const bool has_ray = ray < group_count;
        const bool has_mirror = has_ray && ray < ray_count - 1 - ray;
        const bool has_opposites = ray_count % 2 == 0 && ray < half - 1 - ray;
#pragma unroll 8
        for (int pass = 0; pass < GROUPS_PER_TILE / 2; pass++) {
            const int ring = pass * (FOURIER_BLOCK_SIZE / GROUPS_PER_TILE) + threadIdx.x / GROUPS_PER_TILE;
            const float* values = rings + (first_ring + min(ring, block_ring_count - 1)) * ray_count;
            // The group's values in the four quadrants.
            const float q1 = has_ray ? values[ray] : 0;
            const float q4 = has_mirror ? values[ray_count - 1 - ray] : 0;
            const float q2 = has_opposites ? values[half - 1 - ray] : 0;
            const float q3 = has_opposites ? values[half + ray] : 0;
            tile[0][ring][lane] = {(q1 + q4) + (q2 + q3), (q1 - q4) + (q3 - q2)};
            tile[1][ring][lane] = {(q1 + q4) - (q2 + q3), (q1 - q4) - (q3 - q2)};
        }
        for (int index = threadIdx.x; index < GROUPS_PER_TILE * TERMS_PER_BLOCK; index += FOURIER_BLOCK_SIZE) {
            const unsigned term = index % TERMS_PER_BLOCK;
            const int group = index / TERMS_PER_BLOCK;
            const unsigned phase = (first_term + term) * (2 * (start + group) + 1) % (2 * ray_count);
            TwiddlePair& twiddle = twiddles[term % 2][group][term / 4];
            sincospif((float)phase / ray_count, twiddle.sine + term / 2 % 2, twiddle.cosine + term / 2 % 2);
        }
        __syncthreads();
#pragma unroll 4
        for (int group = 0; group < GROUPS_PER_TILE; group++) {
            const FoldedValue value = thread_ring[group];
#pragma unroll
            for (int pair = 0; pair < TERMS_PER_BLOCK / 4; pair++) {
                const TwiddlePair twiddle = twiddles[parity][group][pair];
#pragma unroll
                for (int k = 0; k < 2; k++) {
                    real[2 * pair + k] = fmaf(value.for_cosine, twiddle.cosine[k], real[2 * pair + k]);
                    imaginary[2 * pair + k] = fmaf(value.for_sine, twiddle.sine[k], imaginary[2 * pair + k]);
                }
            }
        }
    }

    // The magnitudes pass through the tile so that the writes to device memory are coalesced.
#pragma unroll
    for (int k = 0; k < TERMS_PER_BLOCK / 2; k++) {
        thread_ring[k].for_cosine = sqrtf(real[k] * real[k] + imaginary[k] * imaginary[k]) / ray_count;
    }
    __syncthreads();
    for (int index = threadIdx.x; index < block_ring_count * TERMS_PER_BLOCK; index += FOURIER_BLOCK_SIZE) {
        const int ring = index / TERMS_PER_BLOCK;
        const int term = index % TERMS_PER_BLOCK;
        if (first_term + term < term_count) {
            magnitudes[(first_ring + ring) * term_count + first_term + term] =
                tile[term % 2][ring][term / 2].for_cosine;
        }
    }
}
