// Shared by every kernel. NVRTC has no system headers.
typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;

#define KERNEL extern "C" __global__ void
#define RESTRICT __restrict__
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(type, name) extern __shared__ type name[]
#endif

constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_WARP_MASK = 0xffffffffu;
constexpr float PI = 3.14159265358979f;
constexpr float EPSILON = 1e-30f;  // makes 0 / 0 zero without imposing a scale on grey values

__device__ inline i64 get_thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

// Returns the sum over a warp in its first lane. The order of the additions is fixed.
template <typename T>
__device__ inline T warp_sum(T value) {
    for (int offset = WARP_SIZE / 2; offset > 0; offset /= 2) value += __shfl_down_sync(FULL_WARP_MASK, value, offset);
    return value;
}

// Bilinear interpolation at one point of an image with replicated edges.
struct Bilinear {
    int y0, y1, x0, x1;
    float fraction_y, fraction_x;

    __device__ Bilinear(float y, float x, int height, int width) {
        y = fminf(fmaxf(y, 0.0f), height - 1.0f);
        x = fminf(fmaxf(x, 0.0f), width - 1.0f);
        y0 = (int)y;
        x0 = (int)x;
        y1 = min(y0 + 1, height - 1);
        x1 = min(x0 + 1, width - 1);
        fraction_y = y - y0;
        fraction_x = x - x0;
    }

    __device__ float interpolate(float v00, float v01, float v10, float v11) const {
        const float top = fmaf(fraction_x, v01 - v00, v00);
        const float bottom = fmaf(fraction_x, v11 - v10, v10);
        return fmaf(fraction_y, bottom - top, top);
    }

    template <typename T>
    __device__ float sample(const T* image, i64 width) const {
        return interpolate(image[y0 * width + x0], image[y0 * width + x1], image[y1 * width + x0],
                           image[y1 * width + x1]);
    }

    // As `sample`, for one of three interleaved colours. `colour` points to its value in the first pixel.
    __device__ float sample_interleaved(const float* colour, i64 width) const {
        return interpolate(colour[3 * (y0 * width + x0)], colour[3 * (y0 * width + x1)], colour[3 * (y1 * width + x0)],
                           colour[3 * (y1 * width + x1)]);
    }
};

// Voting in 2D and 3D (cpu_fallback/edges.py has the same rules).
constexpr float NEIGHBOUR_STEP_SCALE = 1.3f;  // times a unit normal, rounds to the offset of the nearest neighbour

__device__ inline int get_neighbour_step(float normal) { return (int)rintf(NEIGHBOUR_STEP_SCALE * normal); }

// `energy` and `threshold` are squared gradient magnitudes.
__device__ inline int get_vote_weight(float energy, float threshold) {
    return 2 + (energy > 4 * threshold) + (energy > 16 * threshold);
}

// One of the boxes that `cut_windows` packs. `offset` and `size` count the values of all channels.
struct Window {
    int z, y, x, depth, height, width;
    i64 offset, size;
};

// All lanes of a warp must call this.
__device__ inline Window warp_locate_window(const int* windows, int index, int channel_count) {
    i64 offset = 0;
    for (int other = threadIdx.x % WARP_SIZE; other < index; other += WARP_SIZE) {
        offset += (i64)windows[6 * other + 3] * windows[6 * other + 4] * windows[6 * other + 5];
    }
    offset = __shfl_sync(FULL_WARP_MASK, warp_sum(offset), 0);
    const int* row = windows + 6 * index;
    const i64 size = (i64)row[3] * row[4] * row[5];
    return {row[0], row[1], row[2], row[3], row[4], row[5], channel_count * offset, channel_count * size};
}
