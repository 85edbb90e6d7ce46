// One warp for each sphere, which counts the spheres of higher priority. `order` receives row + 1 for each sphere of
// positive priority, so its first zero ends the list.
KERNEL rank_spheres(i64 thread_count, const float* RESTRICT priority, int* RESTRICT order) {
    const int sphere_count = thread_count / WARP_SIZE;
    const int row = get_thread_index() / WARP_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;
    if (row >= sphere_count || !(priority[row] > 0)) return;
    const float row_priority = priority[row];
    int rank = 0;
#pragma unroll 8
    for (int other = lane; other < sphere_count; other += WARP_SIZE) {
        rank += (priority[other] > row_priority) | ((priority[other] == row_priority) & (other < row));
    }
    rank = warp_sum(rank);
    if (lane == 0) order[rank] = row + 1;
}

struct alignas(16) Sphere {
    float z, y, x, radius;

    __device__ bool overlaps(const Sphere& other, float overlap) const {
        const float dz = z - other.z;
        const float dy = y - other.y;
        const float dx = x - other.x;
        const float min_distance = overlap * (radius + other.radius);
        return !(dz * dz + dy * dy + dx * dx >= min_distance * min_distance);
    }
};

constexpr int CHUNK_SIZE = 256;
constexpr int MASK_WORDS = CHUNK_SIZE / 32;

// One block, because each decision depends on all earlier ones. It takes the spheres in chunks, by priority, with one
// thread for each. A thread first tests the spheres that earlier chunks selected. Then it builds a bit mask of the
// overlapping spheres of higher priority in its chunk, and iterates until one of them is selected or all are
// suppressed.
KERNEL select_spheres(const float* RESTRICT centres, const float* RESTRICT radii, const int* RESTRICT order,
                      float* scratch, int* RESTRICT selected_rows, int* RESTRICT selected_count, int sphere_count,
                      float overlap) {
    __shared__ Sphere chunk[CHUNK_SIZE];
    __shared__ unsigned selected_mask[MASK_WORDS];
    __shared__ unsigned suppressed_mask[MASK_WORDS];
    Sphere* selected_spheres = (Sphere*)scratch;
    const int thread = threadIdx.x;
    const int thread_word = thread / 32;
    const unsigned thread_bit = 1u << thread % 32;

    int count = 0;
    for (int start = 0; start < sphere_count && order[start]; start += CHUNK_SIZE) {
        const int row = start + thread < sphere_count ? order[start + thread] - 1 : -1;
        const int source = max(row, 0);
        const Sphere sphere = {centres[3 * source], centres[3 * source + 1], centres[3 * source + 2], radii[source]};
        chunk[thread] = sphere;
        if (thread < MASK_WORDS) selected_mask[thread] = suppressed_mask[thread] = 0;
        __syncthreads();

        bool is_suppressed = row < 0;
#pragma unroll 8
        for (int other = 0; other < count; other++) is_suppressed |= sphere.overlaps(selected_spheres[other], overlap);

        unsigned conflict_mask[MASK_WORDS] = {};
#pragma unroll
        for (int word = 0; word < MASK_WORDS; word++) {
            if (is_suppressed || 32 * word >= thread) continue;
#pragma unroll 8
            for (int bit = 0; bit < 32; bit++) {
                const int other = 32 * word + bit;
                conflict_mask[word] |= (unsigned)(sphere.overlaps(chunk[other], overlap) & (other < thread)) << bit;
            }
        }

        bool is_undecided = true;
        bool is_selected = false;
        do {
            bool has_pending_conflict = false;
#pragma unroll
            for (int word = 0; word < MASK_WORDS; word++) {
                is_suppressed |= (conflict_mask[word] & selected_mask[word]) != 0;
                has_pending_conflict |= (conflict_mask[word] & ~suppressed_mask[word]) != 0;
            }
            __syncthreads();
            if (is_undecided && (is_suppressed || !has_pending_conflict)) {
                is_undecided = false;
                is_selected = !is_suppressed;
                atomicOr((is_selected ? selected_mask : suppressed_mask) + thread_word, thread_bit);
            }
        } while (__syncthreads_or(is_undecided));

        int slot = count + __popc(selected_mask[thread_word] & (thread_bit - 1));
        for (int word = 0; word < MASK_WORDS; word++) {
            slot += word < thread_word ? __popc(selected_mask[word]) : 0;
            count += __popc(selected_mask[word]);
        }
        if (is_selected) {
            selected_rows[slot] = row;
            selected_spheres[slot] = sphere;
        }
        __syncthreads();
    }
    if (thread == 0) *selected_count = count;
}
