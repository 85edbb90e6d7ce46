constexpr int MAX_MOVE = 2;  // samples, from one ray to the next
constexpr float UNREACHABLE = -1e30f;

// One block for each score map, and one thread for each polarity (the map or its negative) and sample along a ray. The
// map is first copied to shared memory, padded so that a ray's samples lie in different banks. The running totals
// alternate between two rows with unreachable ends, so a step needs one barrier. One thread per polarity backtracks.
KERNEL find_closed_paths(const float* RESTRICT scores, const float* RESTRICT radii, float* RESTRICT borders,
                         int sample_count, int ray_count, float penalty) {
    DYNAMIC_SHARED(float, map);
    const int polarity_count = blockDim.x / sample_count;
    const int polarity = threadIdx.x / sample_count;
    const int sample = threadIdx.x % sample_count;
    const float sign = 1 - 2 * polarity;
    const int map_stride = ray_count + 1;
    const int row_length = sample_count + 2 * MAX_MOVE;
    const i64 map_start = (i64)blockIdx.x * sample_count * ray_count;

    float* all_totals = map + sample_count * map_stride;
    float* path_scores = all_totals + polarity_count * 2 * row_length;
    int* paths = (int*)(path_scores + polarity_count);
    float* totals = all_totals + polarity * 2 * row_length + MAX_MOVE;
    int* path = paths + polarity * ray_count;
    signed char* moves = (signed char*)(paths + polarity_count * ray_count) + polarity * 2 * ray_count * sample_count;

#pragma unroll 8
    for (int index = threadIdx.x; index < sample_count * ray_count; index += blockDim.x) {
        map[index + index / ray_count] = scores[map_start + index];
    }
    for (int index = threadIdx.x; index < polarity_count * 2 * row_length; index += blockDim.x) {
        const int position = index % row_length - MAX_MOVE;
        all_totals[index] = position < 0 || position >= sample_count ? UNREACHABLE : 0;
    }
    __syncthreads();

    // Dynamic programming over two laps.
    for (int step = 0; step < 2 * ray_count; step++) {
        const float* previous = totals + step % 2 * row_length + sample;
        float best_total = previous[-MAX_MOVE] - MAX_MOVE * MAX_MOVE * penalty;
        int best_move = -MAX_MOVE;
#pragma unroll
        for (int move = 1 - MAX_MOVE; move <= MAX_MOVE; move++) {
            const float total = previous[move] - move * move * penalty;
            if (total > best_total) {
                best_total = total;
                best_move = move;
            }
        }
        const int ray = step < ray_count ? step : step - ray_count;
        totals[(step + 1) % 2 * row_length + sample] = best_total + sign * map[sample * map_stride + ray];
        moves[step * sample_count + sample] = best_move;
        __syncthreads();
    }

    // Backtracking keeps the middle lap, which depends on neither end and is therefore closed.
    if (sample == 0) {
        int position = 0;
        for (int other = 1; other < sample_count; other++) {
            if (totals[other] > totals[position]) position = other;
        }
        for (int step = 2 * ray_count - 1; step > ray_count / 2; step--) {
            position += moves[step * sample_count + position];
            path[step > ray_count ? step - 1 - ray_count : step - 1] = position;
        }
        float path_score = 0;
        for (int ray = 0; ray < ray_count && polarity_count == 2; ray++) {
            const float move = path[ray] - path[ray ? ray - 1 : ray_count - 1];
            path_score += sign * map[path[ray] * map_stride + ray] - penalty * move * move;
        }
        path_scores[polarity] = path_score;
    }
    __syncthreads();

    const int* best_path = paths + (path_scores[polarity_count - 1] > path_scores[0]) * ray_count;
    for (int ray = threadIdx.x; ray < ray_count; ray += blockDim.x) {
        borders[(i64)blockIdx.x * ray_count + ray] = radii[map_start + best_path[ray] * ray_count + ray];
    }
}
