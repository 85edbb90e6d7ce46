// Gaussian derivatives on the rays of cubes, and the local shape of the isosurfaces that they give.

// The weights with which a row of the filter matrices reads each voxel. Without a Hessian, order 2 has the weight 0.
struct FilterRow {
    const float* weights;
    int order_stride, first, last;
    bool has_hessian;

    __device__ float get_weight(int order, int voxel) const {
        return order < 2 || has_hessian ? weights[order * order_stride + voxel] : 0;
    }
};

// One block for each layer of each cube. Its threads take neighbouring pixels to filter the layer along z and y in
// shared memory, and then neighbouring rays to filter along x only at the samples beside the layer, so the filtered
// cubes never reach device memory. A sample is the sum of two layers' parts, so their order cannot change it.
KERNEL sample_derivatives(const float* RESTRICT cubes, const float* RESTRICT filters, const float* RESTRICT directions,
                          const float* RESTRICT radii, float* derivatives, i64 cube_count, int size, int filter_radius,
                          int has_hessian, int sample_count, int ray_count) {
    DYNAMIC_SHARED(float, planes);
    const int area = size * size;
    float* z_planes = planes;              // of the orders 0, 1 and 2
    float* zy_planes = planes + 3 * area;  // of the orders 00, 01, 02, 10, 11 and 20
    const i64 particle = blockIdx.x / size;
    const int layer = blockIdx.x % size;
    const auto get_filter_row = [&](int index) {
        return FilterRow{filters + index * size, area, max(index - filter_radius, 0),
                         min(index + filter_radius, size - 1), has_hessian != 0};
    };

    const FilterRow along_z = get_filter_row(layer);
    for (int pixel = threadIdx.x; pixel < area; pixel += blockDim.x) {
        float sums[3] = {};
        for (int z = along_z.first; z <= along_z.last; z++) {
            const float value = cubes[(particle * size + z) * area + pixel];
#pragma unroll
            for (int order = 0; order < 3; order++)
                sums[order] = fmaf(along_z.get_weight(order, z), value, sums[order]);
        }
#pragma unroll
        for (int order = 0; order < 3; order++) z_planes[order * area + pixel] = sums[order];
    }
    __syncthreads();

    for (int pixel = threadIdx.x; pixel < area; pixel += blockDim.x) {
        const FilterRow along_y = get_filter_row(pixel / size);
        float sums[6] = {};
        for (int y = along_y.first; y <= along_y.last; y++) {
            const float* values = z_planes + y * size + pixel % size;
            const float weights[3] = {along_y.get_weight(0, y), along_y.get_weight(1, y), along_y.get_weight(2, y)};
            sums[0] = fmaf(weights[0], values[0], sums[0]);
            sums[1] = fmaf(weights[1], values[0], sums[1]);
            sums[2] = fmaf(weights[2], values[0], sums[2]);
            sums[3] = fmaf(weights[0], values[area], sums[3]);
            sums[4] = fmaf(weights[1], values[area], sums[4]);
            sums[5] = fmaf(weights[0], values[2 * area], sums[5]);
        }
#pragma unroll
        for (int plane = 0; plane < 6; plane++) zy_planes[plane * area + pixel] = sums[plane];
    }
    __syncthreads();

    const int point_count = sample_count * ray_count;
    for (int point = threadIdx.x; point < point_count; point += blockDim.x) {
        const float radius = radii[particle * point_count + point];
        const auto get_coordinate = [&](int axis) {
            const float offset = directions[axis * ray_count + point % ray_count] * radius;
            return fminf(fmaxf(offset + (size - 1) * 0.5f, 0.0f), size - 1.0f);
        };
        const float layer_weight = 1 - fabsf(get_coordinate(0) - layer);
        if (layer_weight <= 0) continue;

        const Bilinear position(get_coordinate(1), get_coordinate(2), size, size);
        const FilterRow left = get_filter_row(position.x0);
        const FilterRow right = get_filter_row(position.x1);
        float sums[9] = {};
        for (int x = left.first; x <= right.last; x++) {
            float weights[3];
            float values[6];
#pragma unroll
            for (int order = 0; order < 3; order++) {
                const float left_weight = left.get_weight(order, x);
                weights[order] = fmaf(position.fraction_x, right.get_weight(order, x) - left_weight, left_weight);
            }
#pragma unroll
            for (int plane = 0; plane < 6; plane++) {
                const float* column = zy_planes + plane * area + x;
                const float top = column[position.y0 * size];
                values[plane] = fmaf(position.fraction_y, column[position.y1 * size] - top, top);
            }
            sums[0] = fmaf(weights[0], values[3], sums[0]);  // z
            sums[1] = fmaf(weights[0], values[1], sums[1]);  // y
            sums[2] = fmaf(weights[1], values[0], sums[2]);  // x
            sums[3] = fmaf(weights[0], values[5], sums[3]);  // zz
            sums[4] = fmaf(weights[0], values[2], sums[4]);  // yy
            sums[5] = fmaf(weights[2], values[0], sums[5]);  // xx
            sums[6] = fmaf(weights[1], values[1], sums[6]);  // yx
            sums[7] = fmaf(weights[1], values[3], sums[7]);  // zx
            sums[8] = fmaf(weights[0], values[4], sums[8]);  // zy
        }
#pragma unroll
        for (int index = 0; index < 9; index++) {
            if (index < 3 || has_hessian) {
                atomicAdd(&derivatives[(index * cube_count + particle) * point_count + point],
                          layer_weight * sums[index]);
            }
        }
    }
}

// One thread for each sample.
KERNEL compute_isosurface_terms(i64 thread_count, const float* RESTRICT gradient, const float* RESTRICT magnitudes,
                                const float* RESTRICT hessian, float* RESTRICT terms) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const auto read = [&](const float* components, int component) {
        return components[component * thread_count + index];
    };
    const auto compute_half_turns = [](float y, float x) { return atan2f(y, x) * (1 / PI); };
    const float magnitude = magnitudes[index];
    const float divisor = magnitude + EPSILON;
    const float z = read(gradient, 0) / divisor, y = read(gradient, 1) / divisor, x = read(gradient, 2) / divisor;
    const float zz = read(hessian, 0), yy = read(hessian, 1), xx = read(hessian, 2);
    const float yx = read(hessian, 3), zx = read(hessian, 4), zy = read(hessian, 5);
    const float laplacian = zz + yy + xx;
    const float squared_norm = zz * zz + yy * yy + xx * xx + 2 * (yx * yx + zx * zx + zy * zy);

    const float normal_z = zz * z + zy * y + zx * x;
    const float normal_y = zy * z + yy * y + yx * x;
    const float normal_x = zx * z + yx * y + xx * x;
    const float along_normal = normal_z * z + normal_y * y + normal_x * x;
    const float squared_length = normal_z * normal_z + normal_y * normal_y + normal_x * normal_x;
    const float curvature_sum = laplacian - along_normal;
    const float square_sum = fmaxf(squared_norm - 2 * squared_length + along_normal * along_normal, 0.0f);
    const float difference = sqrtf(fmaxf(2 * square_sum - curvature_sum * curvature_sum, 0.0f));

    const float values[] = {curvature_sum / divisor,
                            difference / divisor,
                            2 * compute_half_turns(4 * sqrtf(square_sum), magnitude),
                            compute_half_turns(curvature_sum, difference) + 0.5f,
                            compute_half_turns(4 * (curvature_sum + difference), magnitude) + 0.5f,
                            compute_half_turns(4 * (curvature_sum - difference), magnitude) + 0.5f,
                            0.5f + laplacian / sqrtf(12 * squared_norm + EPSILON),
                            sqrtf(squared_norm)};
#pragma unroll
    for (int term = 0; term < 8; term++) terms[term * thread_count + index] = values[term];
}
