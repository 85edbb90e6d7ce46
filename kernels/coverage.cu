// One warp for each candidate. Its lanes read neighbouring values of the row and are summed in a fixed order, so
// rounding never increases a gain and lazy selection stays exact.
KERNEL compute_coverage_gains(i64 thread_count, const float* RESTRICT similarity, const int* RESTRICT neighbours,
                              const float* RESTRICT coverage, const int* RESTRICT rows, float* RESTRICT gains,
                              i64 column_count, int is_sparse) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 candidate = index / WARP_SIZE;
    const int lane = index % WARP_SIZE;
    const i64 row_start = rows[candidate] * column_count;
    float sum = 0;
    for (i64 column = lane; column < column_count; column += WARP_SIZE) {
        const i64 target = is_sparse ? neighbours[row_start + column] : column;
        sum += fmaxf(similarity[row_start + column] - coverage[target], 0.0f);
    }
    sum = warp_sum(sum);
    if (lane == 0) gains[candidate] = sum;
}
