// One thread for each binned pixel. A warp reads neighbouring bins, so each row of the stack is fetched once.
KERNEL bin_layers(i64 thread_count, const Pixel* RESTRICT stack, float* RESTRICT binned, int first_layer,
                  int layer_stride, int height, int width, int bin_height, int bin_width) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int row_count = height / bin_height;
    const int column_count = width / bin_width;
    const i64 flat_row = index / column_count;
    const i64 x = index - flat_row * column_count;
    const i64 z = (unsigned)flat_row / row_count;
    const i64 y = flat_row - z * row_count;
    const i64 layer = first_layer + layer_stride * z;
    const Pixel* bin = stack + (layer * height + y * bin_height) * width + x * bin_width;

    // Fast path for monitor stacks: one 32-bit word holds a row of the bin, and two 16-bit halves hold the sums.
    if (sizeof(Pixel) == 1 && bin_width == 4 && bin_height <= 64 && width % 4 == 0 && (i64)stack % 4 == 0) {
        unsigned pair_sums = 0;
#pragma unroll 4
        for (int row = 0; row < bin_height; row++) {
            const unsigned word = *(const unsigned*)(bin + (i64)row * width);
            pair_sums += (word & 0x00ff00ff) + (word >> 8 & 0x00ff00ff);
        }
        binned[index] = (pair_sums & 0xffff) + (pair_sums >> 16);
        return;
    }

    float sum = 0;
    for (int column = 0; column < bin_width; column++) {
        float column_sum = 0;
        for (int row = 0; row < bin_height; row++) column_sum += bin[(i64)row * width + column];
        sum += column_sum;
    }
    binned[index] = sum;
}
