// An encoder of CCSDS 121.0 with the parameters of gpuinvariants/szip.py. One CUDA block for each window, and one
// thread for each coding block of up to 32 samples. A thread finds its shortest code, a prefix sum over the codes'
// lengths gives its position, and it then writes its bits.
constexpr int MAX_BLOCK_LENGTH = 32;
constexpr int MAX_BLOCKS_PER_SCANLINE = 128;
constexpr int MIN_WIDTH = 8;
constexpr int MIN_BYTE_COUNT = 1024;
constexpr int MAX_BYTE_COUNT = 1 << 30;
constexpr int HEADER_BYTE_COUNT = 4;

// 32-bit pixels are coded as four planes of bytes.
constexpr int PLANE_COUNT = sizeof(Pixel) == 4 ? 4 : 1;
constexpr int SAMPLE_BITS = sizeof(Pixel) == 2 ? 16 : 8;
constexpr int MAX_SAMPLE = (1 << SAMPLE_BITS) - 1;

// A code starts with its option. Option k + 1 is the Rice code with k low bits.
constexpr int OPTION_BITS = SAMPLE_BITS == 16 ? 4 : 3;
constexpr int LOW_ENTROPY_OPTION = 0;  // a further bit selects a run of zeros or the second extension
constexpr int UNCOMPRESSED_OPTION = (1 << OPTION_BITS) - 1;
constexpr int MAX_LOW_BIT_COUNT = UNCOMPRESSED_OPTION - 2;
constexpr int BLOCKS_PER_SEGMENT = 64;  // no run crosses the end of one
constexpr int REST_OF_SEGMENT = 4;      // as the symbol of a run's length
constexpr int NO_RUN = -1;
constexpr int MAX_PAIR_SUM = 12;  // the limit of libaec's table for the second extension

// The samples of one coding block. The last sample of a scanline is repeated as its padding.
struct CodingBlock {
    const Pixel* pixels;
    int pixel_count;
    int first, last;  // the index of its first sample, and that of its scanline's last
    int length;
    int index;  // within its scanline

    // The first block of a scanline stores its first sample as it is.
    __device__ bool has_reference() const { return index == 0; }

    __device__ CodingBlock get_neighbour(int offset) const {
        return {pixels, pixel_count, first + offset * length, last, length, index + offset};
    }

    __device__ int get_sample(int position) const {
        const int offset = min(first + position, last);
        if (PLANE_COUNT == 1) return (int)pixels[offset];
        return ((const u8*)pixels)[offset % pixel_count * PLANE_COUNT + offset / pixel_count];
    }

    // Maps the difference from the previous sample to 0, 1, 2, ... by its magnitude.
    __device__ int get_residual(int position) const {
        if (position == 0 && has_reference()) return 0;
        const int previous = get_sample(position - 1);
        const int difference = get_sample(position) - previous;
        const int magnitude = max(difference, -difference);
        const int symmetric_range = min(previous, MAX_SAMPLE - previous);
        return magnitude > symmetric_range ? symmetric_range + magnitude : 2 * magnitude - (difference < 0);
    }

    __device__ int sum_residuals() const {
        int sum = 0;
        for (int position = 0; position < length; position++) sum += get_residual(position);
        return sum;
    }

    // The second extension's number for the residuals at `position` and the next.
    __device__ int get_pair_index(int position) const {
        const int second = get_residual(position + 1);
        const int sum = get_residual(position) + second;
        return sum * (sum + 1) / 2 + second;
    }
};

struct Code {
    int option, bit_count;
    int run_symbol = NO_RUN;
};

// The first block of a run of zero residuals has the code of the whole run, and the others have none.
__device__ inline Code choose_run_code(const CodingBlock& block, int header_bits, int blocks_per_scanline) {
    const int segment_index = block.index % BLOCKS_PER_SEGMENT;
    if (segment_index > 0 && block.get_neighbour(-1).sum_residuals() == 0) return {LOW_ENTROPY_OPTION, 0};
    const int max_run_length = min(BLOCKS_PER_SEGMENT - segment_index, blocks_per_scanline - block.index);
    int run_length = 1;
    while (run_length < max_run_length && block.get_neighbour(run_length).sum_residuals() == 0) run_length++;
    int symbol = run_length - 1;
    if (symbol >= REST_OF_SEGMENT) symbol = run_length == max_run_length ? REST_OF_SEGMENT : run_length;
    return {LOW_ENTROPY_OPTION, header_bits + 2 + symbol, symbol};
}

__device__ inline Code choose_code(const CodingBlock& block, int blocks_per_scanline) {
    const int header_bits = OPTION_BITS + block.has_reference() * SAMPLE_BITS;
    const int residual_count = block.length - block.has_reference();
    const int sum = block.sum_residuals();
    if (sum == 0) return choose_run_code(block, header_bits, blocks_per_scanline);

    // The best number of low bits is within 1 of the logarithm of the mean residual.
    int lowest = 0;
    while (lowest + 2 < MAX_LOW_BIT_COUNT && residual_count << (lowest + 2) <= sum) lowest++;
    int quotient_sums[3] = {0, 0, 0};
    for (int position = 0; position < block.length; position++) {
        const int quotient = block.get_residual(position) >> lowest;
#pragma unroll
        for (int step = 0; step < 3; step++) quotient_sums[step] += quotient >> step;
    }
    Code best = {UNCOMPRESSED_OPTION, header_bits + residual_count * SAMPLE_BITS};
#pragma unroll
    for (int step = 0; step < 3; step++) {
        const int bit_count = header_bits + quotient_sums[step] + residual_count * (lowest + step + 1);
        if (bit_count < best.bit_count) best = {lowest + step + 1, bit_count};
    }
    if (sum >= block.length) return best;

    int bit_count = header_bits + 1;
    for (int position = 0; position < block.length; position += 2) {
        const int pair_index = block.get_pair_index(position);
        if (pair_index >= (MAX_PAIR_SUM + 1) * (MAX_PAIR_SUM + 2) / 2) return best;
        bit_count += pair_index + 1;
    }
    return bit_count < best.bit_count ? Code{LOW_ENTROPY_OPTION, bit_count} : best;
}

// Sets bits in zeroed memory, the most significant bit of each byte first. Neighbouring threads share words.
struct BitWriter {
    int* word;
    int position;
    unsigned long long bits;  // of `word` and the next

    __device__ void flush_word() {
        const unsigned value = bits >> 32;
        atomicOr(word++, (int)(value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24));
        bits <<= 32;
        position -= 32;
    }

    __device__ void write_bits(unsigned value, int bit_count) {
        position += bit_count;
        bits |= (unsigned long long)value << (64 - position);
        if (position >= 32) flush_word();
    }

    __device__ void write_unary(int value) {
        for (position += value; position >= 32;) flush_word();
        write_bits(1, 1);
    }
};

__device__ inline void write_code(const CodingBlock& block, const Code& code, int* words, i64 first_bit) {
    BitWriter writer = {words + first_bit / 32, (int)(first_bit % 32), 0};
    writer.write_bits(code.option, OPTION_BITS);
    if (code.option == LOW_ENTROPY_OPTION) writer.write_bits(code.run_symbol == NO_RUN, 1);
    if (block.has_reference()) writer.write_bits(block.get_sample(0), SAMPLE_BITS);
    if (code.run_symbol != NO_RUN) {
        writer.write_unary(code.run_symbol);
    } else if (code.option == LOW_ENTROPY_OPTION) {
        for (int position = 0; position < block.length; position += 2)
            writer.write_unary(block.get_pair_index(position));
    } else {
        const bool is_rice_code = code.option != UNCOMPRESSED_OPTION;
        const int low_bit_count = is_rice_code ? code.option - 1 : SAMPLE_BITS;
        for (int position = block.has_reference(); is_rice_code && position < block.length; position++) {
            writer.write_unary(block.get_residual(position) >> low_bit_count);
        }
        for (int position = block.has_reference(); low_bit_count && position < block.length; position++) {
            writer.write_bits(block.get_residual(position) & ((1 << low_bit_count) - 1), low_bit_count);
        }
    }
    if (writer.position) writer.flush_word();
}

__device__ inline int divide_rounding_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

__device__ inline int get_block_length(int width) {
    const int block_count = divide_rounding_up(width, MAX_BLOCK_LENGTH);
    return block_count > 1 ? 2 * divide_rounding_up(width, 2 * block_count) : width - width % 2;
}

KERNEL compress_windows(const Pixel* RESTRICT packed, const int* RESTRICT windows, int* words, int* RESTRICT lengths,
                        i64 capacity, int channel_count) {
    __shared__ int warp_bit_counts[WARP_SIZE];
    const Window window = warp_locate_window(windows, blockIdx.x, channel_count);
    const i64 byte_count = window.size * sizeof(Pixel);
    if (window.offset + window.size > capacity || window.width < MIN_WIDTH || byte_count < MIN_BYTE_COUNT ||
        byte_count > MAX_BYTE_COUNT) {
        if (threadIdx.x == 0) lengths[blockIdx.x] = 0;
        return;
    }
    const int sample_count = window.size * PLANE_COUNT;
    const int block_length = get_block_length(window.width);
    const int scanline_length = min(window.width, MAX_BLOCKS_PER_SCANLINE * block_length);
    const int blocks_per_scanline = divide_rounding_up(scanline_length, block_length);
    const int block_count = divide_rounding_up(sample_count, scanline_length) * blocks_per_scanline;
    const i64 max_bit_count = 8 * (byte_count - HEADER_BYTE_COUNT - 1);
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = threadIdx.x / WARP_SIZE;

    i64 total_bit_count = 0;
    for (int first_block = 0; first_block < block_count; first_block += blockDim.x) {
        const int block_index = first_block + threadIdx.x;
        const int scanline_start = block_index / blocks_per_scanline * scanline_length;
        const int column = block_index % blocks_per_scanline;
        const int last = min(scanline_start + scanline_length, sample_count) - 1;
        const CodingBlock block = {packed + window.offset,
                                   (int)window.size,
                                   scanline_start + column * block_length,
                                   last,
                                   block_length,
                                   column};
        const Code code = block_index < block_count ? choose_code(block, blocks_per_scanline) : Code{0, 0};

        // The bits from this lane's code to the end of its warp's.
        int remaining_bit_count = code.bit_count;
        for (int offset = 1; offset < WARP_SIZE; offset *= 2) {
            const int later_bit_count = __shfl_down_sync(FULL_WARP_MASK, remaining_bit_count, offset);
            if (lane + offset < WARP_SIZE) remaining_bit_count += later_bit_count;
        }
        if (lane == 0) warp_bit_counts[warp] = remaining_bit_count;
        __syncthreads();
        i64 first_bit = 0;
        for (int other_warp = 0; other_warp < blockDim.x / WARP_SIZE; other_warp++) {
            total_bit_count += warp_bit_counts[other_warp];
            if (other_warp == warp) first_bit = total_bit_count - remaining_bit_count;
        }
        __syncthreads();
        if (total_bit_count > max_bit_count) break;
        if (code.bit_count) write_code(block, code, words, 8 * window.offset * sizeof(Pixel) + first_bit);
    }
    if (threadIdx.x == 0) lengths[blockIdx.x] = total_bit_count > max_bit_count ? 0 : (total_bit_count + 7) / 8;
}
