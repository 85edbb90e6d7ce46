constexpr int TILE_SIZE = 16;

// One block for each 16 x 16 tile of the output. The block loads 16 features of its 32 rows into shared memory at a
// time, so each is read from device memory once for 16 uses. The padding spreads a column over the banks.
KERNEL compute_l1_distances(const float* RESTRICT first, const float* RESTRICT second, float* RESTRICT distances,
                            i64 row_count, i64 column_count, i64 feature_count) {
    __shared__ float first_tile[TILE_SIZE][TILE_SIZE + 1];
    __shared__ float second_tile[TILE_SIZE][TILE_SIZE + 1];
    const int i = threadIdx.x / TILE_SIZE;
    const int j = threadIdx.x % TILE_SIZE;
    const i64 tiles_per_row = (column_count + TILE_SIZE - 1) / TILE_SIZE;
    const i64 top = blockIdx.x / tiles_per_row * TILE_SIZE;
    const i64 left = blockIdx.x % tiles_per_row * TILE_SIZE;

    float sum = 0;
    for (i64 start = 0; start < feature_count; start += TILE_SIZE) {
        const bool is_feature = start + j < feature_count;
        first_tile[i][j] = is_feature && top + i < row_count ? first[(top + i) * feature_count + start + j] : 0.0f;
        second_tile[i][j] =
            is_feature && left + i < column_count ? second[(left + i) * feature_count + start + j] : 0.0f;
        __syncthreads();
        float tile_sum = 0;
        for (int k = 0; k < TILE_SIZE; k++) tile_sum += fabsf(first_tile[i][k] - second_tile[j][k]);
        sum += tile_sum;
        __syncthreads();
    }
    if (top + i < row_count && left + j < column_count) distances[(top + i) * column_count + left + j] = sum;
}
