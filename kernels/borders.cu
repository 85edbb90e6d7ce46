// One thread for each output; a warp reads neighbouring rays. CuPy's matrix product cannot be captured in a graph.
KERNEL mix_samples(i64 thread_count, const float* RESTRICT weights, const float* RESTRICT values, float* RESTRICT mixed,
                   int row_count, int sample_count, int ray_count) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / (row_count * ray_count);
    const int offset = index - particle * row_count * ray_count;
    const float* row = weights + offset / ray_count * sample_count;
    const float* column = values + particle * sample_count * ray_count + offset % ray_count;
    float sum = 0;
#pragma unroll 16
    for (int sample = 0; sample < sample_count; sample++) sum = fmaf(row[sample], column[sample * ray_count], sum);
    mixed[index] = sum;
}

constexpr float MIN_SQUARED_RADIUS_FRACTION = 0.01f;  // of the border's mean squared radius

// One block for each border and one thread for each ray. Each thread sums all the rays from shared memory, which for
// so few rays is faster than a reduction with barriers.
KERNEL recentre_borders(const float* RESTRICT borders, float* RESTRICT shifts, float* RESTRICT recentred,
                        int harmonic_count) {
    DYNAMIC_SHARED(float, points_y);
    const int ray_count = blockDim.x;
    const int ray = threadIdx.x;
    float* points_x = points_y + ray_count;
    float* areas = points_x + ray_count;
    float* spans = areas + ray_count;
    float* log_radii = spans + ray_count;
    float* angles = log_radii + ray_count;  // in units of pi
    float* cosine_terms = angles + ray_count;
    float* sine_terms = cosine_terms + ray_count;

    const float radius = borders[get_thread_index()];
    points_y[ray] = radius * sinpif(2.0f * ray / ray_count);
    points_x[ray] = radius * cospif(2.0f * ray / ray_count);
    areas[ray] = radius * radius;
    __syncthreads();

    // The centroid of the sectors between the rays.
    float total_area = 0;
    float shift_y = 0;
    float shift_x = 0;
    for (int other = 0; other < ray_count; other++) {
        total_area += areas[other];
        shift_y += points_y[other] * areas[other];
        shift_x += points_x[other] * areas[other];
    }
    shift_y = 2.0f / 3 * shift_y / total_area;
    shift_x = 2.0f / 3 * shift_x / total_area;
    if (ray == 0) {
        shifts[2 * blockIdx.x] = shift_y;
        shifts[2 * blockIdx.x + 1] = shift_x;
    }

    // Seen from the centroid, the points are unevenly spaced, so each is weighted by the angle that it spans.
    const int previous = (ray + ray_count - 1) % ray_count;
    const int next = (ray + 1) % ray_count;
    const float y = points_y[ray] - shift_y;
    const float x = points_x[ray] - shift_x;
    const float squared_radius = fmaxf(y * y + x * x, MIN_SQUARED_RADIUS_FRACTION * total_area / ray_count);
    const float cross_product = x * (points_y[next] - points_y[previous]) - y * (points_x[next] - points_x[previous]);
    spans[ray] = fmaxf(0.5f * cross_product, EPSILON) / squared_radius;
    log_radii[ray] = 0.5f * logf(squared_radius);
    angles[ray] = atan2f(y, x) * (1 / PI);
    __syncthreads();

    float total_span = 0;
    float mean_log_radius = 0;
    for (int other = 0; other < ray_count; other++) total_span += spans[other];
    for (int other = 0; other < ray_count; other++) mean_log_radius += log_radii[other] * spans[other];
    mean_log_radius /= total_span;

    // Thread k computes harmonic k of the log radius.
    if (ray <= harmonic_count) {
        float real = 0;
        float imaginary = 0;
#pragma unroll 4
        for (int other = 0; other < ray_count; other++) {
            const float deviation = (log_radii[other] - mean_log_radius) * spans[other];
            real += deviation * cospif(ray * angles[other]);
            imaginary += deviation * sinpif(ray * angles[other]);
        }
        cosine_terms[ray] = real / total_span * (ray ? 2 : 1);
        sine_terms[ray] = imaginary / total_span * 2;
    }
    __syncthreads();

    float sum = 0;
    for (int harmonic = 0; harmonic <= harmonic_count; harmonic++) {
        const float phase = 2.0f * (harmonic * ray % ray_count) / ray_count;
        sum += cosine_terms[harmonic] * cospif(phase) + sine_terms[harmonic] * sinpif(phase);
    }
    recentred[get_thread_index()] = expf(mean_log_radius + sum);
}
