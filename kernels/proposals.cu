// Ring invariants and the circles that a perceptron proposes from them. Unless stated, one thread for each output
// pixel, with neighbouring threads on neighbouring pixels.

constexpr int PLANE_COUNT = 8;
constexpr int FILTER_SIZE = 9;
constexpr int RESPONSE_COUNT = 16;
constexpr int HIDDEN_WIDTH = 32;
constexpr float MIN_SQUARED_GRADIENT = 1e-8f;
constexpr float MAX_LOG_RADIUS_FACTOR = 0.7f;

KERNEL compute_fields(i64 thread_count, const float* RESTRICT images, float* RESTRICT fields, int image_height,
                      int image_width, int height, int width, float origin_y, float origin_x, float step_y,
                      float step_x) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int column = index % width;
    const int row = index / width % height;
    const i64 image = index / width / height;
    const float* pixels = images + 3 * image * image_height * image_width;
    const auto sample_colour = [&](int i, int j, int colour) {
        const float y = fmaf(clamp(i, 0, 2 * height - 1), step_y, origin_y);
        const float x = fmaf(clamp(j, 0, 2 * width - 1), step_x, origin_x);
        return Bilinear(y, x, image_height, image_width).sample_interleaved(pixels + colour, image_width);
    };

    float sums[PLANE_COUNT] = {};
    for (int i = 2 * row; i < 2 * row + 2; i++) {
        for (int j = 2 * column; j < 2 * column + 2; j++) {
#pragma unroll
            for (int colour = 0; colour < 3; colour++) sums[colour] += sample_colour(i, j, colour);
            float dx = sample_colour(i, j + 1, 0) - sample_colour(i, j - 1, 0);
            float dy = sample_colour(i + 1, j, 0) - sample_colour(i - 1, j, 0);
            const float magnitude = sqrtf(sqrtf(dx * dx + dy * dy + MIN_SQUARED_GRADIENT));
            dx /= magnitude;
            dy /= magnitude;
            sums[3] += magnitude;
            sums[4] += dx;
            sums[5] += dy;
            sums[6] += (dx * dx - dy * dy) / magnitude;
            sums[7] += 2 * dx * dy / magnitude;
        }
    }
#pragma unroll
    for (int plane = 0; plane < PLANE_COUNT; plane++) {
        fields[((image * PLANE_COUNT + plane) * height + row) * width + column] = sums[plane] / 4;
    }
}

struct alignas(16) FourWeights {
    float values[4];
};

// sums += value × weights. A warp reads the same weights, 16 bytes at a time.
template <int COUNT>
__device__ inline void add_weighted(float (&sums)[COUNT], float value, const float* RESTRICT weights) {
#pragma unroll
    for (int start = 0; start < COUNT; start += 4) {
        const FourWeights four = *(const FourWeights*)(weights + start);
#pragma unroll
        for (int offset = 0; offset < 4; offset++) {
            sums[start + offset] = fmaf(value, four.values[offset], sums[start + offset]);
        }
    }
}

// The responses and both hidden layers stay in registers, so no invariant is written to memory.
KERNEL score_pixels(i64 thread_count, const float* RESTRICT fields, const float* RESTRICT filters,
                    const int* RESTRICT layout, const float* RESTRICT first, const float* RESTRICT second,
                    const float* RESTRICT last, float* RESTRICT scores, int field_count, int height, int width) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int column_count = width - FILTER_SIZE + 1;
    const int row_count = height - FILTER_SIZE + 1;
    const i64 image = index / column_count / row_count;
    const float* corner =
        fields + (image * PLANE_COUNT * height + index / column_count % row_count) * width + index % column_count;

    float hidden[HIDDEN_WIDTH] = {};
    const float* weights = first;
    for (const int* field = layout; field < layout + 4 * field_count; field += 4) {
        float responses[RESPONSE_COUNT] = {};
        for (int plane = field[0]; plane < field[0] + field[1]; plane++) {
#pragma unroll 1
            for (int row = 0; row < FILTER_SIZE; row++) {
                const float* pixels = corner + ((i64)plane * height + row) * width;
                const float* taps = filters + (plane * FILTER_SIZE + row) * FILTER_SIZE * RESPONSE_COUNT;
#pragma unroll
                for (int column = 0; column < FILTER_SIZE; column++) {
                    add_weighted(responses, pixels[column], taps + column * RESPONSE_COUNT);
                }
            }
        }
        const int complex_end = 2 * field[2];
        const int real_end = complex_end + field[3];
#pragma unroll
        for (int response = 0; response < RESPONSE_COUNT; response++) {
            const bool is_complex = response < complex_end;
            if (response >= real_end || (is_complex && response % 2)) continue;
            const float value = responses[response];
            const float imaginary = responses[response | 1];
            add_weighted(hidden, is_complex ? sqrtf(value * value + imaginary * imaginary) : value, weights);
            weights += HIDDEN_WIDTH;
        }
    }
    add_weighted(hidden, 1.0f, weights);

    float second_hidden[HIDDEN_WIDTH] = {};
    add_weighted(second_hidden, 1.0f, second + HIDDEN_WIDTH * HIDDEN_WIDTH);
#pragma unroll
    for (int unit = 0; unit < HIDDEN_WIDTH; unit++) {
        add_weighted(second_hidden, fmaxf(hidden[unit], 0.0f), second + unit * HIDDEN_WIDTH);
    }
    float logit = last[2 * HIDDEN_WIDTH];
    float log_factor = last[2 * HIDDEN_WIDTH + 1];
#pragma unroll
    for (int unit = 0; unit < HIDDEN_WIDTH; unit++) {
        logit = fmaf(fmaxf(second_hidden[unit], 0.0f), last[2 * unit], logit);
        log_factor = fmaf(fmaxf(second_hidden[unit], 0.0f), last[2 * unit + 1], log_factor);
    }
    scores[2 * index] = logit;
    scores[2 * index + 1] = log_factor;
}

KERNEL decode_circles(i64 thread_count, const float* RESTRICT scores, float* RESTRICT circles, int* RESTRICT flags,
                      int height, int width, float min_logit, float origin_y, float origin_x, float step,
                      float radius) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int column = index % width;
    const int row = index / width % height;
    const float* score = scores + 2 * index;
    circles[4 * index] = index / width / height;
    circles[4 * index + 1] = fmaf(row, step, origin_y);
    circles[4 * index + 2] = fmaf(column, step, origin_x);
    circles[4 * index + 3] = radius * expf(fminf(fmaxf(score[1], -MAX_LOG_RADIUS_FACTOR), MAX_LOG_RADIUS_FACTOR));

    const float horizontal = fmaxf(score[column > 0 ? -2 : 0], score[column + 1 < width ? 2 : 0]);
    const float vertical = fmaxf(score[row > 0 ? -2 * width : 0], score[row + 1 < height ? 2 * width : 0]);
    flags[index] = *score > min_logit && *score >= fmaxf(horizontal, vertical);
}

// One warp for each chunk of `chunk_size` flags.
KERNEL count_flags(i64 thread_count, const int* RESTRICT flags, int* RESTRICT counts, int flag_count, int chunk_size) {
    const i64 chunk = get_thread_index() / WARP_SIZE;
    if (chunk * WARP_SIZE >= thread_count) return;
    const int lane = threadIdx.x % WARP_SIZE;
    int count = 0;
    for (i64 index = chunk * chunk_size + lane; index < min((chunk + 1) * chunk_size, (i64)flag_count);
         index += WARP_SIZE) {
        count += flags[index] != 0;
    }
    count = warp_sum(count);
    if (lane == 0) counts[chunk] = count;
}

// One thread for each flag. Few are set, and each of those counts its predecessors, so the order is fixed.
KERNEL write_flagged_indices(i64 thread_count, const int* RESTRICT flags, const int* RESTRICT counts,
                             int* RESTRICT indices, int* RESTRICT total_count, int chunk_size) {
    const i64 index = get_thread_index();
    const bool is_last = index + 1 == thread_count;
    if (index >= thread_count || !(flags[index] || is_last)) return;
    const int chunk = index / chunk_size;
    int rank = 0;
#pragma unroll 16
    for (int other = 0; other < chunk; other++) rank += counts[other];
#pragma unroll 16
    for (int other = chunk * chunk_size; other < index; other++) rank += flags[other] != 0;
    if (flags[index]) indices[rank] = index;
    if (is_last) *total_count = rank + (flags[index] != 0);
}
