// Polar samples around circles, and a learned kernel's Haar integral over their rotations.

// One thread for each point. A launch serves one octave, and skips the circles outside its range of radii.
KERNEL sample_rings(i64 thread_count, const float* RESTRICT octave, const float* RESTRICT circles,
                    const float* RESTRICT offsets, float* RESTRICT samples, int point_count, int height, int width,
                    float pixel_height, float pixel_width, float min_radius, float max_radius) {
    const i64 index = get_thread_index();
    if (index >= thread_count) return;
    const float* circle = circles + 4 * (index / point_count);
    const int point = index % point_count;
    const float radius = circle[3];
    if (radius < min_radius || radius >= max_radius) return;
    const float y = (circle[1] + radius * offsets[point]) / pixel_height - 0.5f;
    const float x = (circle[2] + radius * offsets[point_count + point]) / pixel_width - 0.5f;
    const Bilinear position(y, x, height, width);
    const float* pixels = octave + 3 * (i64)circle[0] * height * width;
    for (int colour = 0; colour < 3; colour++) {
        samples[3 * index + colour] = position.sample_interleaved(pixels + colour, width);
    }
}

constexpr int ANGLE_COUNT = 48;
constexpr int SAMPLE_WIDTH = 48;
constexpr int FIRST_WIDTH = 48;
constexpr int WIDTH = 64;
constexpr int POSITION_COUNT = 12;
constexpr int POSITIONS_PER_THREAD = 3;
constexpr float FIRST_POSITION = 7.5f;  // the centre of the last layer's first receptive field, in angle steps

// A rectified circular convolution. A thread computes one unit at several positions, so it reuses each weight; a warp
// reads neighbouring weights, and mostly the same inputs.
template <int ANGLES, int INPUT_WIDTH, int WINDOW, int STRIDE, int OUTPUT_WIDTH>
__device__ inline void convolve_angles(const float* inputs, const float* RESTRICT layer, float* outputs) {
    constexpr int TASK_COUNT = ANGLES / STRIDE / POSITIONS_PER_THREAD * OUTPUT_WIDTH;
    for (int task = threadIdx.x; task < TASK_COUNT; task += blockDim.x) {
        const int unit = task % OUTPUT_WIDTH;
        const int first_position = task / OUTPUT_WIDTH * POSITIONS_PER_THREAD;
        float sums[POSITIONS_PER_THREAD] = {};
        for (int tap = 0; tap < WINDOW; tap++) {
#pragma unroll 16
            for (int input = 0; input < INPUT_WIDTH; input++) {
                const float weight = layer[(tap * INPUT_WIDTH + input) * OUTPUT_WIDTH + unit];
#pragma unroll
                for (int offset = 0; offset < POSITIONS_PER_THREAD; offset++) {
                    const int angle = ((first_position + offset) * STRIDE + tap) % ANGLES;
                    sums[offset] = fmaf(weight, inputs[angle * INPUT_WIDTH + input], sums[offset]);
                }
            }
        }
        const float bias = layer[WINDOW * INPUT_WIDTH * OUTPUT_WIDTH + unit];
#pragma unroll
        for (int offset = 0; offset < POSITIONS_PER_THREAD; offset++) {
            outputs[(first_position + offset) * OUTPUT_WIDTH + unit] = fmaxf(sums[offset] + bias, 0.0f);
        }
    }
    __syncthreads();
}

__device__ inline float apply_unit(const float* inputs, int input_count, const float* RESTRICT weights, int stride) {
    float sum = weights[input_count * stride];
#pragma unroll 16
    for (int input = 0; input < input_count; input++) sum = fmaf(inputs[input], weights[input * stride], sum);
    return sum;
}

// One block for each circle. The activations alternate between two buffers in shared memory.
KERNEL integrate_polar_kernel(const float* RESTRICT samples, const float* RESTRICT log_radii,
                              const float* RESTRICT first, const float* RESTRICT second, const float* RESTRICT third,
                              const float* RESTRICT head, const float* RESTRICT last,
                              const float* RESTRICT shift_weights, float* RESTRICT outputs, int output_count) {
    __shared__ float even[ANGLE_COUNT * SAMPLE_WIDTH];
    __shared__ float odd[ANGLE_COUNT / 2 * FIRST_WIDTH];
    const i64 circle = blockIdx.x;
    const int thread = threadIdx.x;
    for (int index = thread; index < ANGLE_COUNT * SAMPLE_WIDTH; index += blockDim.x) {
        even[index] = samples[circle * ANGLE_COUNT * SAMPLE_WIDTH + index];
    }
    __syncthreads();
    convolve_angles<ANGLE_COUNT, SAMPLE_WIDTH, 4, 2, FIRST_WIDTH>(even, first, odd);
    convolve_angles<ANGLE_COUNT / 2, FIRST_WIDTH, 3, 2, WIDTH>(odd, second, even);
    convolve_angles<POSITION_COUNT, WIDTH, 3, 1, WIDTH>(even, third, odd);

    float* head_inputs = even;
    float* harmonics = even + WIDTH + 1;  // (sine | cosine, unit), times the shift's weights
    if (thread < WIDTH) {
        float sum = 0, sine_sum = 0, cosine_sum = 0;
        for (int position = 0; position < POSITION_COUNT; position++) {
            float sine, cosine;
            sincospif(2 * (FIRST_POSITION / ANGLE_COUNT + (float)position / POSITION_COUNT), &sine, &cosine);
            const float value = odd[position * WIDTH + thread] / POSITION_COUNT;
            sum += value;
            sine_sum += value * sine;
            cosine_sum += value * cosine;
        }
        head_inputs[thread] = sum;
        harmonics[thread] = sine_sum * shift_weights[thread];
        harmonics[WIDTH + thread] = cosine_sum * shift_weights[thread];
    }
    if (thread == 0) head_inputs[WIDTH] = log_radii[circle];
    __syncthreads();
    if (thread < WIDTH) odd[thread] = fmaxf(apply_unit(head_inputs, WIDTH + 1, head + thread, WIDTH), 0.0f);
    __syncthreads();

    float* circle_outputs = outputs + circle * (output_count + 2);
    for (int output = thread; output < output_count; output += blockDim.x) {
        circle_outputs[output] = apply_unit(odd, WIDTH, last + output, output_count);
    }
    if (thread < 2) {
        float shift = 0;
        for (int unit = 0; unit < WIDTH; unit++) shift += harmonics[thread * WIDTH + unit];
        circle_outputs[output_count + thread] = shift;
    }
}
