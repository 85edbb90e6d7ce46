// BLOCKS_PER_WINDOW blocks for each window. A warp copies one row at a time.
constexpr int BLOCKS_PER_WINDOW = 16;

KERNEL cut_windows(const Pixel* RESTRICT pixels, const float* RESTRICT flat_field, const int* RESTRICT windows,
                   Pixel* RESTRICT packed, int* RESTRICT is_clipped, i64 capacity, int has_flat_field,
                   int channel_count, i64 depth, i64 height, i64 width) {
    const int index = blockIdx.x / BLOCKS_PER_WINDOW;
    const Window window = warp_locate_window(windows, index, channel_count);
    if (window.offset + window.size > capacity) return;

    constexpr bool IS_INTEGER = sizeof(Pixel) < sizeof(float);
    constexpr float MAX_VALUE = sizeof(Pixel) == 1 ? 255 : 65535;
    const int warps_per_block = blockDim.x / WARP_SIZE;
    const int first_row = blockIdx.x % BLOCKS_PER_WINDOW * warps_per_block + threadIdx.x / WARP_SIZE;
    const int row_count = channel_count * window.depth * window.height;
    for (int row = first_row; row < row_count; row += BLOCKS_PER_WINDOW * warps_per_block) {
        const int plane = row / window.height;
        const int channel = plane / window.depth;
        const i64 z = window.z + plane % window.depth;
        const i64 layer_offset = (window.y + row % window.height) * width + window.x;
        const Pixel* source = pixels + (channel * depth + z) * height * width + layer_offset;
        Pixel* target = packed + window.offset + (i64)row * window.width;
        for (int x = threadIdx.x % WARP_SIZE; x < window.width; x += WARP_SIZE) {
            if (!has_flat_field) {
                target[x] = source[x];
                continue;
            }
            const float* table = flat_field + 2 * channel * height * width + layer_offset + x;
            float value = (source[x] - table[0]) * table[height * width];
            if (IS_INTEGER) {
                value += 0.5f;
                if (value < 0 || value >= MAX_VALUE + 1) is_clipped[index] = 1;
                value = fminf(fmaxf(value, 0.0f), MAX_VALUE);
            }
            target[x] = (Pixel)value;
        }
    }
}
