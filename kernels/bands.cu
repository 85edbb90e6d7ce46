// One thread for each degree and column (a shell or a voxel). A warp reads neighbouring columns, and every
// coefficient is read once.
KERNEL compute_band_products(i64 thread_count, const float* RESTRICT first, const float* RESTRICT second,
                             float* RESTRICT products, i64 column_count) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const i64 degree = index / column_count;
    const i64 column = index % column_count;
    float sum = 0;
    for (i64 row = degree * degree; row < (degree + 1) * (degree + 1); row++) {
        sum = fmaf(first[row * column_count + column], second[row * column_count + column], sum);
    }
    products[index] = sum;
}
