// Enough of CUDA for g++. Blocks run one after another, and a block's threads are fibers that yield at barriers.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define DYNAMIC_SHARED(type, name) type* name = (type*)emulator::shared_memory.data()
using std::max, std::min;

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 1 << 16;

struct Barrier {
    int running_count, waiting_count, generation;

    void release_if_complete() {
        if (running_count && waiting_count == running_count) {
            waiting_count = 0;
            generation++;
        }
    }
};

static std::vector<char> shared_memory;
static std::vector<char> stacks(MAX_THREADS* STACK_BYTES);
static ucontext_t scheduler, fibers[MAX_THREADS];
static Barrier block_barrier, warp_barriers[MAX_THREADS / 32];
static long long exchanged_values[MAX_THREADS];
static bool is_finished[MAX_THREADS];
static bool made_progress;
static std::function<void()> run_kernel_body;

static void wait_at(Barrier& barrier) {
    const int generation = barrier.generation;
    barrier.waiting_count++;
    barrier.release_if_complete();
    made_progress = true;
    do swapcontext(&fibers[threadIdx.x], &scheduler);
    while (barrier.generation == generation);
}

static void run_fiber() {
    run_kernel_body();
    for (Barrier* barrier : {&block_barrier, &warp_barriers[threadIdx.x / 32]}) {
        barrier->running_count--;
        barrier->release_if_complete();
    }
    is_finished[threadIdx.x] = made_progress = true;
}

// Returns false on a deadlock. Kernels without barriers run without fibers, which is 100 times faster.
static bool run_grid(unsigned block_count, unsigned block_size, unsigned shared_bytes, bool reversed,
                     bool has_barriers) {
    gridDim.x = block_count;
    blockDim.x = block_size;
    for (unsigned block = 0; block < block_count; block++) {
        blockIdx.x = reversed ? block_count - 1 - block : block;
        shared_memory.assign(shared_bytes, 0xff);
        block_barrier = {(int)block_size};
        for (unsigned thread = 0; has_barriers && thread < block_size; thread++) {
            warp_barriers[thread / 32] = {(int)(thread % 32 + 1)};
            is_finished[thread] = false;
            if (block == 0) getcontext(&fibers[thread]);
            fibers[thread].uc_stack = {&stacks[thread * STACK_BYTES], 0, STACK_BYTES};
            fibers[thread].uc_link = &scheduler;
            makecontext(&fibers[thread], run_fiber, 0);
        }
        do {
            made_progress = false;
            for (unsigned thread = 0; thread < block_size; thread++) {
                threadIdx.x = reversed ? block_size - 1 - thread : thread;
                if (!has_barriers) {
                    run_kernel_body();
                } else if (!is_finished[threadIdx.x]) {
                    swapcontext(&scheduler, &fibers[threadIdx.x]);
                }
            }
            if (has_barriers && !made_progress) return false;
        } while (has_barriers && block_barrier.running_count);
    }
    return true;
}

template <typename... T, size_t... I>
void bind_arguments(void (*kernel)(T...), void** values, std::index_sequence<I...>) {
    run_kernel_body = [=] { kernel(*(T*)values[I]...); };
}

template <typename... T>
void bind_arguments(void (*kernel)(T...), void** values) {
    bind_arguments(kernel, values, std::index_sequence_for<T...>{});
}

// Writes a parameter's type as the compiler sees it: "*" for a pointer, then NumPy's kind and item size.
template <typename T>
void write_type(char*& text) {
    using Value = std::remove_cv_t<std::remove_pointer_t<T>>;
    if (std::is_pointer_v<T>) *text++ = '*';
    *text++ = std::is_floating_point_v<Value> ? 'f' : std::is_signed_v<Value> ? 'i' : 'u';
    *text++ = '0' + sizeof(Value);
    *text++ = ' ';
}

template <typename... T>
void write_types(void (*)(T...), char* text) {
    (write_type<T>(text), ...);
}
}  // namespace emulator

#define EXPORT(kernel)                                                                                          \
    extern "C" void types_##kernel(char* text) { emulator::write_types(kernel, text); }                         \
    extern "C" int run_##kernel(void** values, int block_count, int block_size, int shared_bytes, int reversed, \
                                int has_barriers) {                                                             \
        emulator::bind_arguments(kernel, values);                                                               \
        return emulator::run_grid(block_count, block_size, shared_bytes, reversed, has_barriers);               \
    }

static void __syncthreads() { emulator::wait_at(emulator::block_barrier); }

static int __syncthreads_or(int predicate) {
    long long* predicates = emulator::exchanged_values;
    predicates[threadIdx.x] = predicate;
    __syncthreads();
    const bool is_any_set =
        std::any_of(predicates, predicates + blockDim.x, [](long long value) { return value != 0; });
    __syncthreads();
    return is_any_set;
}

template <typename T>
T __shfl_down_sync(unsigned, T value, int offset) {
    const unsigned thread = threadIdx.x;
    std::memcpy(&emulator::exchanged_values[thread], &value, sizeof value);
    emulator::wait_at(emulator::warp_barriers[thread / 32]);
    if (thread % 32 + offset < 32) std::memcpy(&value, &emulator::exchanged_values[thread + offset], sizeof value);
    emulator::wait_at(emulator::warp_barriers[thread / 32]);
    return value;
}

template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
    const unsigned thread = threadIdx.x;
    std::memcpy(&emulator::exchanged_values[thread], &value, sizeof value);
    emulator::wait_at(emulator::warp_barriers[thread / 32]);
    std::memcpy(&value, &emulator::exchanged_values[thread / 32 * 32 + lane], sizeof value);
    emulator::wait_at(emulator::warp_barriers[thread / 32]);
    return value;
}

template <typename T>
T atomicAdd(T* address, T value) {
    return std::exchange(*address, *address + value);
}

template <typename T>
T atomicOr(T* address, T value) {
    return std::exchange(*address, *address | value);
}

static int __popc(unsigned bits) { return __builtin_popcount(bits); }

static int __float_as_int(float value) {
    int bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float sinpif(float x) { return std::sin(M_PI * x); }

static float cospif(float x) { return std::cos(M_PI * x); }

static void sincospif(float x, float* sine, float* cosine) {
    *sine = sinpif(x);
    *cosine = cospif(x);
}
