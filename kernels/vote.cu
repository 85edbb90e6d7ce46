// Sphere voting within layers. cpu_fallback/vote.py describes `grids` and `scales`.
// Votes are integers, so the order of the atomic additions cannot change a result.

constexpr int HISTOGRAM_BINS = 4096;
constexpr int HISTOGRAM_SHIFT = 19;  // leaves the exponent of a float and the top 4 bits of its mantissa
constexpr int HISTOGRAM_COPIES = 16;
constexpr int HISTOGRAM_STRIDE = 3;

// One row of `scales`: the geometry of the accumulator grid of one radius.
struct GridScale {
    float radius, cell_size, support_per_vote, origin_y, origin_x;

    __device__ GridScale(const float* scales, int level) {
        const float* row = scales + 5 * level;
        radius = row[0];
        cell_size = row[1];
        support_per_vote = row[2];
        origin_y = row[3];
        origin_x = row[4];
    }

    __device__ int get_row(float y) const { return (int)(y / cell_size + origin_y); }
    __device__ int get_column(float x) const { return (int)(x / cell_size + origin_x); }
    __device__ float get_y(int row) const { return (row + 0.5f - origin_y) * cell_size; }
    __device__ float get_x(int column) const { return (column + 0.5f - origin_x) * cell_size; }
};

// One row of `grids`: where the accumulator grid of one radius lies in the flat list of all cells.
struct Grid {
    int start, row_count, column_count;

    __device__ Grid(const int* grids, int level)
        : start(grids[3 * level]), row_count(grids[3 * level + 1]), column_count(grids[3 * level + 2]) {}

    __device__ bool contains(int row, int column) const {
        return row >= 0 && column >= 0 && row < row_count && column < column_count;
    }
    __device__ bool is_interior(int row, int column) const {
        return row > 0 && column > 0 && row < row_count - 1 && column < column_count - 1;
    }
    __device__ int get_index(int row, int column) const { return start + row * column_count + column; }
};

__device__ inline int find_level(i64 index, const int* grids, int radius_count) {
    int level = radius_count - 1;
    while (index < grids[3 * level]) level--;
    return level;
}

// The grid and position of a cell of the flat list.
struct Cell {
    int level;
    Grid grid;
    int row, column;

    __device__ Cell(i64 index, const int* grids, int radius_count)
        : level(find_level(index, grids, radius_count)),
          grid(grids, level),
          row((index - grid.start) / grid.column_count),
          column((index - grid.start) % grid.column_count) {}
};

// One thread for each pixel. Every third row and column enters one of 16 histograms, so that few atomics collide.
KERNEL compute_layer_gradients(i64 thread_count, const float* RESTRICT layers, float* RESTRICT gradients,
                               int* histograms, int height, int width, float y_scale) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const int x = index % width;
    const int y = index / width % height;

    // The offsets of the neighbours, which are 0 at the edges.
    const int up = y > 0 ? -width : 0;
    const int down = y < height - 1 ? width : 0;
    const int left = -(x > 0);
    const int right = x < width - 1;
    const float* p = layers + index;
    const float gradient_y =
        ((p[down + left] + p[down + right] + 2 * p[down]) - (p[up + left] + p[up + right] + 2 * p[up])) * y_scale;
    const float gradient_x =
        (p[up + right] - p[up + left]) + (p[down + right] - p[down + left]) + 2 * (p[right] - p[left]);
    const bool is_interior = up && down && left && right;
    const float energy = is_interior ? gradient_y * gradient_y + gradient_x * gradient_x : 0.0f;

    gradients[index] = gradient_y;
    gradients[thread_count + index] = gradient_x;
    gradients[2 * thread_count + index] = energy;
    if (is_interior && y % HISTOGRAM_STRIDE == 1 && x % HISTOGRAM_STRIDE == 1) {
        const int bin = __float_as_int(energy) >> HISTOGRAM_SHIFT & (HISTOGRAM_BINS - 1);
        atomicAdd(histograms + blockIdx.x % HISTOGRAM_COPIES * HISTOGRAM_BINS + bin, 1);
    }
}

// One thread for each pixel; all but the local maxima along the gradient return at once. `votes` is (layers, cells).
KERNEL cast_votes(i64 thread_count, const float* RESTRICT gradients, const float* RESTRICT threshold,
                  const int* RESTRICT grids, const float* RESTRICT scales, int* votes, int radius_count, i64 cell_count,
                  int height, int width, float dy, float dx) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const float* energies = gradients + 2 * thread_count + index;
    const float energy = *energies;
    if (!(energy > *threshold)) return;

    const float magnitude = sqrtf(energy);
    const float normal_y = gradients[index] / magnitude;
    const float normal_x = gradients[thread_count + index] / magnitude;
    const int step = get_neighbour_step(normal_y) * width + get_neighbour_step(normal_x);
    if (!(energy > energies[step] && energy >= energies[-step])) return;

    const int weight = get_vote_weight(energy, *threshold);
    const float y = ((int)(index / width % height) + 0.5f) * dy;
    const float x = ((int)(index % width) + 0.5f) * dx;
    int* layer_votes = votes + index / width / height * cell_count;
    for (int level = 0; level < radius_count; level++) {
        const Grid grid(grids, level);
        const GridScale scale(scales, level);
        for (int sign = -1; sign <= 1; sign += 2) {
            const int row = scale.get_row(y + sign * scale.radius * normal_y);
            const int column = scale.get_column(x + sign * scale.radius * normal_x);
            if (grid.is_interior(row, column)) atomicAdd(layer_votes + grid.get_index(row, column), weight);
        }
    }
}

// One thread for each cell, which smooths its votes in every layer and keeps the maximum and the first layer with it.
KERNEL reduce_layers(i64 thread_count, const int* RESTRICT votes, const int* RESTRICT grids, int* RESTRICT maxima,
                     int radius_count, int depth) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const Cell cell(index, grids, radius_count);
    int max_votes = 0;
    int best_layer = 0;
    for (int layer = 0; layer < depth; layer++) {
        const int* centre = votes + layer * thread_count + index;
        int sum = 0;
        for (int i = -1; i <= 1; i++) {
            for (int j = -1; j <= 1; j++) {
                if (cell.grid.contains(cell.row + i, cell.column + j)) {
                    sum += (2 - i * i) * (2 - j * j) * centre[i * cell.grid.column_count + j];
                }
            }
        }
        if (sum > max_votes) {
            max_votes = sum;
            best_layer = layer;
        }
    }
    maxima[index] = max_votes;
    maxima[thread_count + index] = best_layer;
}

// One thread for each cell. The peaks are listed in arbitrary order, and rank_peaks sorts them.
KERNEL list_peaks(i64 thread_count, const int* RESTRICT votes, const int* RESTRICT grids, const float* RESTRICT scales,
                  int* peak_count, int* peak_cells, float* supports, int radius_count, float min_support) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const Cell cell(index, grids, radius_count);
    const GridScale scale(scales, cell.level);
    const float support = votes[index] * scale.support_per_vote;
    if (!cell.grid.is_interior(cell.row, cell.column) || support < min_support) return;

    // Of equal neighbours, in position or in radius, the first is the peak.
    for (int i = -1; i <= 1; i++) {
        for (int j = -1; j <= 1; j++) {
            const int offset = i * cell.grid.column_count + j;
            if (votes[index + offset] + (offset < 0) > votes[index]) return;
        }
    }
    for (int level = cell.level - 1; level <= cell.level + 1; level += 2) {
        if (level < 0 || level >= radius_count) continue;
        const Grid other_grid(grids, level);
        const GridScale other_scale(scales, level);
        const int row = min(other_scale.get_row(scale.get_y(cell.row)), other_grid.row_count - 1);
        const int column = min(other_scale.get_column(scale.get_x(cell.column)), other_grid.column_count - 1);
        const float other_support = votes[other_grid.get_index(row, column)] * other_scale.support_per_vote;
        if (other_support > support || (other_support == support && level < cell.level)) return;
    }

    const int slot = atomicAdd(peak_count, 1);
    peak_cells[slot] = index;
    supports[slot] = support;
}

// One thread for each listed peak, which counts the peaks of higher support. A warp reads the same entry at a time.
KERNEL rank_peaks(i64 thread_count, const int* RESTRICT peak_count, const int* RESTRICT peak_cells,
                  const float* RESTRICT supports, const int* RESTRICT layers, const int* RESTRICT grids,
                  const float* RESTRICT scales, float* RESTRICT peaks, int radius_count, int capacity) {
    const i64 slot = get_thread_index();
    if (slot >= thread_count || slot >= *peak_count) return;
    const int index = peak_cells[slot];
    const float support = supports[slot];
    int rank = 0;
    for (int other = 0; other < *peak_count; other++) {
        rank += supports[other] > support || (supports[other] == support && peak_cells[other] < index);
    }
    if (rank >= capacity) return;

    const Cell cell(index, grids, radius_count);
    const GridScale scale(scales, cell.level);
    float* peak = peaks + 5 * (i64)rank;
    peak[0] = support;
    peak[1] = layers[index];
    peak[2] = scale.get_y(cell.row);
    peak[3] = scale.get_x(cell.column);
    peak[4] = scale.radius;
}

// One warp for each row of `peaks`. They descend in support, so its lanes stop at the first row that is too weak.
KERNEL discard_enclosed_peaks(i64 thread_count, const float* RESTRICT peaks, float* RESTRICT supports,
                              float max_support_fraction, float max_radius_fraction) {
    const i64 row = get_thread_index() / WARP_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;
    if (row >= thread_count / WARP_SIZE) return;
    const float* peak = peaks + 5 * row;
    const float support = peak[0];
    int enclosing_count = 0;
    for (i64 other_row = lane; other_row < row && support > 0; other_row += WARP_SIZE) {
        const float* other = peaks + 5 * other_row;
        if (!(support < max_support_fraction * other[0])) break;
        const float dy = peak[2] - other[2];
        const float dx = peak[3] - other[3];
        enclosing_count += dy * dy + dx * dx < other[4] * other[4] && peak[4] < max_radius_fraction * other[4];
    }
    enclosing_count = warp_sum(enclosing_count);
    if (lane == 0) supports[row] = enclosing_count ? 0.0f : support;
}
