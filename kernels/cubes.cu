// Cubes around particles, and samples within them. One thread for each output, with neighbouring threads on
// neighbouring voxels or rays.

constexpr float GAUSSIAN_AT_3_SIGMA = 0.011108997f;
constexpr int COLUMN_GROUP_SIZE = 4;

// The voxels along one axis that an output reads, and their Gaussian weights, which reach 0 at 3 sigma.
struct GaussianTaps {
    float position, sigma;
    int first, last;

    __device__ GaussianTaps(float centre, float step, int index, int size) {
        position = fmaf(index - (size - 1) * 0.5f, step, centre);
        sigma = fmaxf(0.5f * step, 0.5f);
        first = (int)ceilf(position - 3 * sigma);
        last = (int)floorf(position + 3 * sigma);
    }

    __device__ float get_weight(int voxel) const {
        const float distance = (voxel - position) / sigma;
        return expf(-0.5f * distance * distance) - GAUSSIAN_AT_3_SIGMA;
    }

    __device__ float sum_weights() const {
        float sum = 0;
        for (int voxel = first; voxel <= last; voxel++) sum += get_weight(voxel);
        return sum;
    }
};

KERNEL cut_cubes(i64 thread_count, const Pixel* RESTRICT stack, const float* RESTRICT centres,
                 const float* RESTRICT steps, float* RESTRICT cubes, int depth, int height, int width, int size) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / size / size / size;
    const float* centre = centres + 3 * particle;
    const float* step = steps + 3 * particle;
    const GaussianTaps taps_z(centre[0], step[0], index / size / size % size, size);
    const GaussianTaps taps_y(centre[1], step[1], index / size % size, size);
    const GaussianTaps taps_x(centre[2], step[2], index % size, size);

    // A group of columns keeps its weights in registers, and shares the weights of each row and layer.
    float sum = 0;
    for (int x = taps_x.first; x <= taps_x.last; x += COLUMN_GROUP_SIZE) {
        float column_weights[COLUMN_GROUP_SIZE];
        int columns[COLUMN_GROUP_SIZE];
#pragma unroll
        for (int k = 0; k < COLUMN_GROUP_SIZE; k++) {
            column_weights[k] = x + k <= taps_x.last ? taps_x.get_weight(x + k) : 0;
            columns[k] = clamp(x + k, 0, width - 1);
        }
        for (int y = taps_y.first; y <= taps_y.last; y++) {
            float sum_over_layers = 0;
            for (int z = taps_z.first; z <= taps_z.last; z++) {
                const Pixel* row = stack + ((i64)clamp(z, 0, depth - 1) * height + clamp(y, 0, height - 1)) * width;
                float row_sum = 0;
#pragma unroll
                for (int k = 0; k < COLUMN_GROUP_SIZE; k++) row_sum = fmaf(column_weights[k], row[columns[k]], row_sum);
                sum_over_layers = fmaf(taps_z.get_weight(z), row_sum, sum_over_layers);
            }
            sum = fmaf(taps_y.get_weight(y), sum_over_layers, sum);
        }
    }
    cubes[index] = sum / (taps_z.sum_weights() * taps_y.sum_weights() * taps_x.sum_weights());
}

KERNEL sample_cubes(i64 thread_count, const float* RESTRICT cubes, const float* RESTRICT points, float* RESTRICT values,
                    int field_count, i64 particle_count, int size) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 particle = index / (thread_count / particle_count);
    const float centre = (size - 1) * 0.5f;
    const float z = fminf(fmaxf(points[index] + centre, 0.0f), size - 1.0f);
    const int layer = min((int)z, size - 2);
    const Bilinear point(points[thread_count + index] + centre, points[2 * thread_count + index] + centre, size, size);
    for (int field = 0; field < field_count; field++) {
        const float* image = cubes + ((field * particle_count + particle) * size + layer) * size * size;
        const float lower = point.sample(image, size);
        const float upper = point.sample(image + size * size, size);
        values[field * thread_count + index] = fmaf(z - layer, upper - lower, lower);
    }
}
