constexpr int UNREACHABLE = 0xffff;  // a height

// One ray's samples in the flow network of one particle. Samples with a negative gain have an excess (a positive
// balance), which flows to those with a positive gain: outwards without limit, and to adjacent rays up to `stiffness`.
// A sample's height is its distance to a remaining deficit. Arrays are (sample, ray), or (sample, slot, ray).
struct Ray {
    int ray, ray_count, sample_count, slot_count;
    const int* neighbours;
    int *balances, *inflows, *outward_flows, *residuals;

    __device__ int get_node(int sample) const { return sample * ray_count + ray; }

    __device__ int& get_residual(int sample, int slot, int tail_ray) const {
        return residuals[(sample * slot_count + slot) * ray_count + tail_ray];
    }

    // Reads any ray's `previous` heights, writes this ray's `next`, and returns whether they differ.
    __device__ bool relax_heights(const u16* previous, u16* next) const {
        bool has_changed = false;
        for (int sample = sample_count - 1; sample >= 0; sample--) {
            const int node = get_node(sample);
            int height = previous[node];
            if (sample + 1 < sample_count) height = min(height, next[node + ray_count] + 1);
            if (sample > 0 && previous[node - ray_count] + 1 < height && outward_flows[node - ray_count] > 0) {
                height = previous[node - ray_count] + 1;
            }
            for (int slot = 0; slot < slot_count; slot++) {
                const int neighbour = neighbours[slot * ray_count + ray];
                if (neighbour < 0) break;
                const int candidate = previous[sample * ray_count + neighbour] + 1;
                if (candidate < height && get_residual(sample, slot, ray) > 0) height = candidate;
            }
            next[node] = height;
            has_changed |= height != previous[node];
        }
        return has_changed;
    }

    // Moves each excess one height down, and returns whether any moved. Only the higher end of an edge accesses it.
    __device__ bool push_excess(const u16* heights) const {
        bool has_pushed = false;
        for (int sample = 0; sample < sample_count; sample++) {
            const int node = get_node(sample);
            const int lower_height = heights[node] - 1;
            int excess = balances[node];
            if (excess <= 0 || heights[node] == UNREACHABLE) continue;
            if (sample + 1 < sample_count && heights[node + ray_count] == lower_height) {
                outward_flows[node] += excess;
                balances[node + ray_count] += excess;
                excess = 0;
            }
            if (sample > 0 && heights[node - ray_count] == lower_height) {
                const int flow = min(excess, outward_flows[node - ray_count]);
                outward_flows[node - ray_count] -= flow;
                balances[node - ray_count] += flow;
                excess -= flow;
            }
            for (int slot = 0; slot < slot_count && excess > 0; slot++) {
                const int neighbour = neighbours[slot * ray_count + ray];
                if (neighbour < 0) break;
                if (heights[sample * ray_count + neighbour] != lower_height) continue;
                const int flow = min(excess, get_residual(sample, slot, ray));
                if (flow == 0) continue;
                get_residual(sample, slot, ray) -= flow;
                for (int reverse_slot = 0; reverse_slot < slot_count; reverse_slot++) {
                    if (neighbours[reverse_slot * ray_count + neighbour] == ray) {
                        get_residual(sample, reverse_slot, neighbour) += flow;
                    }
                }
                atomicAdd(&inflows[sample * ray_count + neighbour], flow);
                excess -= flow;
            }
            has_pushed |= excess != balances[node];
            balances[node] = excess;
        }
        return has_pushed;
    }
};

// One block for each particle, and one thread for each ray. Push-relabel alternates between exact heights and pushes
// until no excess can move. The samples that then still reach a deficit are the smallest optimal interior.
KERNEL find_optimal_surfaces(const int* RESTRICT gains, const int* RESTRICT neighbours, int* workspace,
                             int* RESTRICT inside_counts, int sample_count, int slot_count, int stiffness) {
    DYNAMIC_SHARED(u16, height_buffers);
    const int ray_count = blockDim.x;
    const int node_count = sample_count * ray_count;
    int* arrays = workspace + (i64)blockIdx.x * (3 + slot_count) * node_count;
    const Ray own = {(int)threadIdx.x,
                     ray_count,
                     sample_count,
                     slot_count,
                     neighbours,
                     arrays,
                     arrays + node_count,
                     arrays + 2 * node_count,
                     arrays + 3 * node_count};
    for (int sample = 0; sample < sample_count; sample++) {
        const int node = own.get_node(sample);
        own.balances[node] = -gains[(i64)blockIdx.x * node_count + node];
        own.inflows[node] = 0;
        own.outward_flows[node] = 0;
        for (int slot = 0; slot < slot_count; slot++) own.get_residual(sample, slot, own.ray) = stiffness;
    }

    u16* heights = height_buffers;
    u16* next_heights = height_buffers + node_count;
    for (bool has_pushed = true; has_pushed;) {
        for (int node = own.ray; node < node_count; node += ray_count) {
            heights[node] = own.balances[node] < 0 ? 0 : UNREACHABLE;
        }
        __syncthreads();
        while (__syncthreads_or(own.relax_heights(heights, next_heights))) {
            u16* const relaxed_heights = next_heights;
            next_heights = heights;
            heights = relaxed_heights;
        }

        has_pushed = false;
        while (__syncthreads_or(own.push_excess(heights))) {
            has_pushed = true;
            for (int node = own.ray; node < node_count; node += ray_count) {
                own.balances[node] += own.inflows[node];
                own.inflows[node] = 0;
            }
            __syncthreads();
        }
    }

    int inside_count = 0;
    for (int node = own.ray; node < node_count; node += ray_count) inside_count += heights[node] != UNREACHABLE;
    inside_counts[(i64)blockIdx.x * ray_count + own.ray] = inside_count;
}
