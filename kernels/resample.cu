// Square patches around particles. One thread for each output, with neighbouring threads on neighbouring pixels; a
// patch is small enough to stay in cache.

constexpr int MAX_OVERSAMPLING = 16;

KERNEL cut_patches(i64 thread_count, const Pixel* RESTRICT stack, const float* RESTRICT centres,
                   const float* RESTRICT pixel_sizes, const float* RESTRICT flat_field, float* RESTRICT patches,
                   int depth, int height, int width, float dz, float dy, float dx, int size, int has_flat_field) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / (size * size);
    const int offset = index - particle * size * size;
    const int row = offset / size;
    const int column = offset % size;

    const float step_y = pixel_sizes[particle] / dy;
    const float step_x = pixel_sizes[particle] / dx;
    const float centre_y = centres[3 * particle + 1] / dy;
    const float centre_x = centres[3 * particle + 2] / dx;
    const Pixel* layer = stack + (i64)clamp((int)rintf(centres[3 * particle] / dz), 0, depth - 1) * height * width;
    const auto read_pixel = [&](i64 y, int x) -> float {
        const i64 pixel = y * width + x;
        if (!has_flat_field) return layer[pixel];
        return (layer[pixel] - flat_field[pixel]) * flat_field[(i64)height * width + pixel];
    };

    const int oversampling = clamp((int)ceilf(fmaxf(step_y, step_x) - 0.5f), 1, MAX_OVERSAMPLING);
    const float middle = (size * oversampling - 1) * 0.5f;
    float sum = 0;
    for (int i = row * oversampling; i < (row + 1) * oversampling; i++) {
        for (int j = column * oversampling; j < (column + 1) * oversampling; j++) {
            const float y = fmaf(i - middle, step_y / oversampling, centre_y);
            const float x = fmaf(j - middle, step_x / oversampling, centre_x);
            const Bilinear point(y, x, height, width);
            sum += point.interpolate(read_pixel(point.y0, point.x0), read_pixel(point.y0, point.x1),
                                     read_pixel(point.y1, point.x0), read_pixel(point.y1, point.x1));
        }
    }
    patches[index] = sum / (oversampling * oversampling);
}

// A Gaussian along the axis that has `length` pixels, `stride` apart. `unit_weight` is its weight at a distance of 1.
KERNEL blur_axis(i64 thread_count, const float* RESTRICT patches, float* RESTRICT blurred, int length, int stride,
                 int radius, float unit_weight) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int position = index / stride % length;
    const float* centre = patches + index;

    // From tap to tap the weight falls by a ratio, which itself falls by a constant factor.
    float sum = *centre;
    float total_weight = 1;
    float weight = 1;
    float ratio = unit_weight;
#pragma unroll 3
    for (int distance = 1; distance <= radius; distance++) {
        weight *= ratio;
        ratio *= unit_weight * unit_weight;
        const float before = centre[-min(distance, position) * stride];
        const float after = centre[min(distance, length - 1 - position) * stride];
        sum = fmaf(weight, before + after, sum);
        total_weight += 2 * weight;
    }
    blurred[index] = sum / total_weight;
}

KERNEL isolate_particles(i64 thread_count, const float* RESTRICT patches, const float* RESTRICT limits,
                         float* RESTRICT isolated, int size, int ray_count) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / size / size;
    const float centre = (size - 1) * 0.5f;
    const float y = (int)(index / size % size) - centre;
    const float x = (int)(index % size) - centre;

    const float ray_position = atan2f(y, x) * (ray_count / (2 * PI)) + (y < 0 ? ray_count : 0);
    const int ray = min((int)ray_position, ray_count - 1);
    const float ray_limit = limits[particle * ray_count + ray];
    const float next_limit = limits[particle * ray_count + (ray + 1) % ray_count];
    const float limit = ray_limit + (ray_position - ray) * (next_limit - ray_limit);
    const float scale = fminf(limit / fmaxf(sqrtf(y * y + x * x), 1e-6f), 1.0f);
    const Bilinear point(centre + y * scale, centre + x * scale, size, size);
    isolated[index] = point.sample(patches + particle * size * size, size);
}

KERNEL rotate_patches(i64 thread_count, const float* RESTRICT patches, const float* RESTRICT angles,
                      float* RESTRICT rotated, int size) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / size / size;
    const float centre = (size - 1) * 0.5f;
    const float y = (int)(index / size % size) - centre;
    const float x = (int)(index % size) - centre;
    float sine, cosine;
    sincospif(angles[particle] / PI, &sine, &cosine);
    const Bilinear point(centre + y * cosine + x * sine, centre + x * cosine - y * sine, size, size);
    rotated[index] = point.sample(patches + particle * size * size, size);
}
