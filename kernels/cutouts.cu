// The objects of a label image. `measure_cutouts` has one block for each object, whose threads take consecutive rows of
// its box. `isolate_cutouts` has one thread for each output voxel.

constexpr int MEASURE_BLOCK_SIZE = 128;
constexpr int BACKGROUND_SAMPLING_STRIDE = 3;
constexpr int DIGIT_BITS = 8;
constexpr int DIGIT_COUNT = 1 << DIGIT_BITS;
constexpr unsigned SIGN_BIT = 0x80000000u;

struct Object {
    int label, front, top, left, back, bottom, right, mask_layer;
};

// Keys are unsigned integers in the order of the values.
__device__ inline unsigned encode_key(u8 value) { return value; }
__device__ inline unsigned encode_key(u16 value) { return value; }
__device__ inline unsigned encode_key(float value) {
    const unsigned bits = __float_as_int(value);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

// One thread's rows of an object's box.
struct BoxRows {
    const int* labels;
    i64 label_stride;
    int height, width;
    Object object;

    // Calls `visit(z, y, x)` for each voxel of `label`, in raster order.
    template <typename Visitor>
    __device__ void visit_voxels(int label, Visitor visit) const {
        const int box_height = object.bottom - object.top;
        const i64 row_count = (i64)(object.back - object.front) * box_height;
        const int stop = row_count * (threadIdx.x + 1) / MEASURE_BLOCK_SIZE;
        for (int row = row_count * threadIdx.x / MEASURE_BLOCK_SIZE; row < stop; row++) {
            const int z = object.front + row / box_height;
            const int y = object.top + row % box_height;
            const int* row_labels = labels + z * label_stride + (i64)y * width;
            for (int x = object.left; x < object.right; x++) {
                if (row_labels[x] == label) visit(z, y, x);
            }
        }
    }
};

// Radix selection, by the whole block, of the value of `rank` among every `stride`th voxel of `label`.
// `preceding_count` such voxels lie in the rows of earlier threads.
__device__ inline Pixel select_value(const BoxRows& rows, const Pixel* channel, int label, int stride,
                                     i64 preceding_count, int rank) {
    __shared__ int histogram[DIGIT_COUNT];
    __shared__ Pixel values[DIGIT_COUNT];
    unsigned prefix = 0;
    int digit = 0;
    for (int shift = 8 * (int)sizeof(Pixel) - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        __syncthreads();
        for (int bin = threadIdx.x; bin < DIGIT_COUNT; bin += MEASURE_BLOCK_SIZE) histogram[bin] = 0;
        __syncthreads();
        int phase = preceding_count % stride;
        rows.visit_voxels(label, [&](int z, int y, int x) {
            const bool is_sampled = phase == 0;
            phase = phase + 1 == stride ? 0 : phase + 1;
            if (!is_sampled) return;
            const Pixel value = channel[((i64)z * rows.height + y) * rows.width + x];
            const unsigned key = encode_key(value) >> shift;
            if (key >> DIGIT_BITS != prefix) return;
            // In the last pass, all the values of a bin are equal.
            if (atomicAdd(&histogram[key % DIGIT_COUNT], 1) == 0) values[key % DIGIT_COUNT] = value;
        });
        __syncthreads();
        for (digit = 0; digit < DIGIT_COUNT - 1 && rank >= histogram[digit]; digit++) rank -= histogram[digit];
        prefix = prefix << DIGIT_BITS | digit;
    }
    return values[digit];
}

KERNEL measure_cutouts(const Pixel* RESTRICT pixels, const int* RESTRICT labels, const int* RESTRICT objects,
                       const float* RESTRICT centres, Pixel* RESTRICT backgrounds, float* RESTRICT max_radii,
                       float spacing_z, float spacing_y, float spacing_x, int channel_count, int depth, int height,
                       int width, i64 label_stride) {
    __shared__ int background_counts[MEASURE_BLOCK_SIZE];
    __shared__ float squared_radii[MEASURE_BLOCK_SIZE];
    const Object object = ((const Object*)objects)[blockIdx.x];
    const BoxRows rows = {labels, label_stride, height, width, object};
    const float* centre = centres + 3 * (i64)blockIdx.x;

    int background_count = 0;
    rows.visit_voxels(0, [&](int, int, int) { background_count++; });
    float squared_radius = 0;
    rows.visit_voxels(object.label, [&](int z, int y, int x) {
        if (object.mask_layer >= 0 && z != object.mask_layer) return;
        const float dz = (z - object.front) * spacing_z - centre[0];
        const float dy = (y - object.top) * spacing_y - centre[1];
        const float dx = (x - object.left) * spacing_x - centre[2];
        squared_radius = fmaxf(squared_radius, dz * dz + dy * dy + dx * dx);
    });
    background_counts[threadIdx.x] = background_count;
    squared_radii[threadIdx.x] = squared_radius;
    __syncthreads();

    i64 preceding_count = 0;
    i64 total_count = 0;
    for (int thread = 0; thread < MEASURE_BLOCK_SIZE; thread++) {
        if (thread == (int)threadIdx.x) preceding_count = total_count;
        total_count += background_counts[thread];
        squared_radius = fmaxf(squared_radius, squared_radii[thread]);
    }
    if (threadIdx.x == 0) max_radii[blockIdx.x] = sqrtf(squared_radius);

    // Without background, rank 0 among the object's own voxels is its minimum.
    const int label = total_count ? 0 : object.label;
    const int stride = total_count ? BACKGROUND_SAMPLING_STRIDE : 1;
    const int sample_count = total_count ? (total_count + stride - 1) / stride : 1;
    for (int channel_index = 0; channel_index < channel_count; channel_index++) {
        const Pixel* channel = pixels + (i64)channel_index * depth * height * width;
        float sum = 0;
        for (int rank = (sample_count - 1) / 2; rank <= sample_count / 2; rank++) {
            sum += select_value(rows, channel, label, stride, preceding_count, rank);
        }
        const float median = sample_count % 2 ? sum : 0.5f * sum;
        if (threadIdx.x == 0) backgrounds[(i64)blockIdx.x * channel_count + channel_index] = (Pixel)median;
    }
}

KERNEL isolate_cutouts(i64 thread_count, const Pixel* RESTRICT pixels, const int* RESTRICT labels,
                       const int* RESTRICT objects, const Pixel* RESTRICT backgrounds, const int* RESTRICT layers,
                       Pixel* RESTRICT isolated, u8* RESTRICT masks, int output_height, int output_width,
                       int channel_count, int depth, int height, int width, i64 label_stride) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 row = index / output_width;
    const i64 layer = row / output_height;
    const i64 object_index = layers[2 * layer];
    const Object object = ((const Object*)objects)[object_index];
    const int z = layers[2 * layer + 1];
    const int y = object.top - 1 + (int)(row - layer * output_height);
    const int x = object.left - 1 + (int)(index - row * output_width);
    const bool is_in_box = object.front <= z && z < object.back && object.top <= y && y < object.bottom &&
                           object.left <= x && x < object.right;
    const i64 offset = (i64)y * width + x;
    const int mask_layer = object.mask_layer < 0 ? z : object.mask_layer;
    const bool is_inside = is_in_box && labels[mask_layer * label_stride + offset] == object.label;
    masks[index] = is_inside;
    for (int channel = 0; channel < channel_count; channel++) {
        isolated[channel * thread_count + index] = is_inside
                                                       ? pixels[((i64)channel * depth + z) * height * width + offset]
                                                       : backgrounds[object_index * channel_count + channel];
    }
}
