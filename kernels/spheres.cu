// One thread for each voxel; all but the local maxima along the gradient return after one coalesced read. Votes are
// integers, so the order of the atomic additions cannot change a result.
KERNEL vote_spheres(i64 thread_count, const float* RESTRICT gradients, const float* RESTRICT threshold,
                    const int* RESTRICT grids, const float* RESTRICT scales, int* votes, int radius_count, i64 height,
                    i64 width, float dz, float dy, float dx) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const float* energies = gradients + 3 * thread_count + index;
    const float energy = *energies;
    if (!(energy > *threshold)) return;

    const float magnitude = sqrtf(energy);
    const float normal_z = gradients[index] / magnitude;
    const float normal_y = gradients[thread_count + index] / magnitude;
    const float normal_x = gradients[2 * thread_count + index] / magnitude;
    const i64 step =
        (get_neighbour_step(normal_z) * height + get_neighbour_step(normal_y)) * width + get_neighbour_step(normal_x);
    if (!(energy > energies[step] && energy >= energies[-step])) return;

    const int weight = get_vote_weight(energy, *threshold);
    const float z = ((int)(index / width / height) + 0.5f) * dz;
    const float y = ((int)(index / width % height) + 0.5f) * dy;
    const float x = ((int)(index % width) + 0.5f) * dx;
    for (int level = 0; level < radius_count; level++) {
        const int grid_start = grids[4 * level];
        const int* shape = grids + 4 * level + 1;
        const float radius = scales[5 * level];
        const float cell_size = scales[5 * level + 1];
        const float* origin = scales + 5 * level + 2;
        const int i = (int)((z + radius * normal_z) / cell_size + origin[0]);
        const int j = (int)((y + radius * normal_y) / cell_size + origin[1]);
        const int k = (int)((x + radius * normal_x) / cell_size + origin[2]);
        if (i > 0 && j > 0 && k > 0 && i < shape[0] - 1 && j < shape[1] - 1 && k < shape[2] - 1) {
            atomicAdd(votes + grid_start + ((i64)i * shape[1] + j) * shape[2] + k, weight);
        }
    }
}
