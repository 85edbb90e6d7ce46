// An image's contrast against its local background. One thread for each output pixel, with neighbouring threads on
// neighbouring pixels.

__device__ inline int mirror_index(int index, int length) {
    const int wrapped = (index % (2 * length) + 2 * length) % (2 * length);
    return min(wrapped, 2 * length - 1 - wrapped);
}

// The median along the axis that has `length` pixels, `stride` apart: the smallest value that is at least as large as
// more than half of the window.
KERNEL filter_axis_medians(i64 thread_count, const float* RESTRICT planes, float* RESTRICT medians, int length,
                           int stride, int radius) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int position = index / stride % length;
    const float* line = planes + index - (i64)position * stride;
    float median = 3.4e38f;
    for (int candidate = position - radius; candidate <= position + radius; candidate++) {
        const float value = line[(i64)mirror_index(candidate, length) * stride];
        int rank = 0;
        for (int other = position - radius; other <= position + radius; other++) {
            rank += line[(i64)mirror_index(other, length) * stride] <= value;
        }
        if (rank > radius) median = fminf(median, value);
    }
    medians[index] = median;
}

KERNEL compute_contrast(i64 thread_count, const float* RESTRICT channels, const float* RESTRICT background,
                        const float* RESTRICT floor, float* RESTRICT contrast, int channel_count, int depth, int height,
                        int width, int row_count, int column_count, int cell_height, int cell_width) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int x = index % width;
    const int y = index / width % height;
    const i64 layer = index / width / height;
    const Bilinear cell((y + 0.5f) / cell_height - 0.5f, (x + 0.5f) / cell_width - 0.5f, row_count, column_count);
    const auto get_contrast = [&](i64 channel) {
        const float level =
            cell.sample(background + (channel * depth + layer) * row_count * column_count, column_count);
        const float value = channels[channel * thread_count + index];
        return (value - level) / (fabsf(level) + fabsf(value) + *floor);
    };

    const float red = get_contrast(0);
    const float green = channel_count == 1 ? red : get_contrast(1);
    const float blue = channel_count == 1 ? red : get_contrast(2);
    contrast[3 * index] = (red + green + blue) / 3;
    contrast[3 * index + 1] = red - green;
    contrast[3 * index + 2] = (red + green) / 2 - blue;
}

// One thread for each colour of an output pixel. `height` and `width` are those of `images`.
KERNEL halve_images(i64 thread_count, const float* RESTRICT images, float* RESTRICT halved, int height, int width) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 pixel = index / 3;
    const i64 x = pixel % (width / 2);
    const i64 y = pixel / (width / 2) % (height / 2);
    const i64 image = pixel / (width / 2) / (height / 2);
    const float* upper = images + 3 * ((image * height + 2 * y) * width + 2 * x) + index % 3;
    const float* lower = upper + 3 * width;
    halved[index] = (upper[0] + upper[3] + lower[0] + lower[3]) / 4;
}
