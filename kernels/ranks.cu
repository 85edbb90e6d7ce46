// One thread for each sample, which it compares with all of its row. CuPy's sort cannot be captured in a graph.
KERNEL select_rank(i64 thread_count, const float* RESTRICT samples, float* RESTRICT selected, int sample_count,
                   int rank) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 row = index / sample_count;
    const int position = index - row * sample_count;
    const float value = samples[index];
    int lower_count = 0;
#pragma unroll 16
    for (int other = 0; other < sample_count; other++) {
        const float other_value = samples[row * sample_count + other];
        lower_count += other_value < value || (other_value == value && other < position);
    }
    if (lower_count == rank) selected[row] = value;
}

// Unlike fminf, this returns NaN if either is, as NumPy does.
__device__ inline float get_minimum(float first, float second) {
    return first < second || first != first ? first : second;
}

// One warp for each segment of each row.
KERNEL find_segment_minima(i64 thread_count, const float* RESTRICT values, const int* RESTRICT starts,
                           float* RESTRICT minima, int column_count, int segment_count) {
    if (get_thread_index() >= thread_count) return;
    const i64 index = get_thread_index() / WARP_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;
    const int segment = index % segment_count;
    const float* row = values + index / segment_count * column_count;
    float minimum = row[starts[segment]];
    for (int column = starts[segment] + lane; column < starts[segment + 1]; column += WARP_SIZE) {
        minimum = get_minimum(minimum, row[column]);
    }
    for (int offset = WARP_SIZE / 2; offset > 0; offset /= 2) {
        minimum = get_minimum(minimum, __shfl_down_sync(FULL_WARP_MASK, minimum, offset));
    }
    if (lane == 0) minima[index] = minimum;
}
