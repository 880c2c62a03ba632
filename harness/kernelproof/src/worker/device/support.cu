// The harness's own kernels. They copy small tensors, fill and check those that are too large for the host, and commit
// the faults that a working sanitizer must report. Every parameter is 64 bits wide.

typedef unsigned long long u64;

// This must give the same values as `mix` in `example/elements/mod.rs`.
__device__ u64 mix(u64 seed, u64 index) {
    u64 z = seed + (index + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return z ^ (z >> 31);
}

__device__ u64 load(const void* data, u64 size, u64 i) {
    return size == 1   ? ((const unsigned char*)data)[i]
           : size == 2 ? ((const unsigned short*)data)[i]
           : size == 4 ? ((const unsigned*)data)[i]
                       : ((const u64*)data)[i];
}

__device__ void store(void* data, u64 size, u64 i, u64 bits) {
    if (size == 1) ((unsigned char*)data)[i] = bits;
    else if (size == 2) ((unsigned short*)data)[i] = bits;
    else if (size == 4) ((unsigned*)data)[i] = bits;
    else ((u64*)data)[i] = bits;
}

// The value of a binary float of any width. Its fields move to their places in a double, and a power of two makes up
// for the exponent's other bias.
__device__ double decode(u64 bits, u64 size, u64 mantissa_bits) {
    const u64 sign = 1ull << (8 * size - 1), magnitude = bits & (sign - 1), top = (sign - 1) >> mantissa_bits;
    const u64 special = magnitude >> mantissa_bits == top ? 0x7ffull << 52 : 0;
    const double wide = __longlong_as_double(magnitude << (52 - mantissa_bits) | special);
    return (bits & sign ? -wide : wide) * __longlong_as_double((2046 - top / 2) << 52);
}

#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, len) for (u64 i = THREAD; i < (len); i += (u64)gridDim.x * blockDim.x)

// A palette of `mask + 1` elements follows it in memory, and then `plants` triples of start, end and bits.
struct Pattern { u64 seed, mask, plants; };

__device__ u64 generated(Pattern pattern, const u64* palette, u64 i) {
    const u64* plant = palette + pattern.mask + 1;
    for (u64 p = pattern.plants; p-- > 0;)
        if (plant[3 * p] <= i && i < plant[3 * p + 1]) return plant[3 * p + 2];
    return palette[mix(pattern.seed, i) & pattern.mask];
}

extern "C" __global__ void fill(void* data, u64 size, u64 len, const u64* words) {
    const Pattern pattern = *(const Pattern*)words;
    EACH(i, len) store(data, size, i, generated(pattern, words + 3, i));
}

// Leaves in words[0] the first element that equals the pattern's or, unless `alike`, that differs from it.
extern "C" __global__ void search(const void* data, u64 size, u64 len, u64 alike, u64* words) {
    const Pattern pattern = *(const Pattern*)(words + 1);
    EACH(i, len) {
        if ((load(data, size, i) == generated(pattern, words + 4, i)) != (alike != 0)) continue;
        atomicMin(words, i);
        return;
    }
}

// Each thread leaves the index of its worst element outside the allowance, or ~0. found[0] counts all such elements.
// Integers have no mantissa bits, and must be equal.
extern "C" __global__ void compare(const void* got, u64 size, u64 len, const void* want, u64 mantissa_bits,
                                   u64 relative_bits, u64 absolute_bits, u64* found) {
    const double relative = __longlong_as_double(relative_bits), absolute = __longlong_as_double(absolute_bits);
    u64 count = 0, worst = ~0ull;
    double worst_error = -1.0;
    EACH(i, len) {
        u64 a = load(got, size, i), b = load(want, size, i);
        if (a == b) continue;
        double error = 1.0;
        if (mantissa_bits > 0) {
            double x = decode(a, size, mantissa_bits), y = decode(b, size, mantissa_bits);
            error = isfinite(x) && isfinite(y) ? fabs(x - y) : INFINITY;
            if ((isnan(x) && isnan(y)) || (isfinite(error) && error <= relative * fabs(y) + absolute)) continue;
        }
        ++count;
        if (error > worst_error) {
            worst_error = error;
            worst = i;
        }
    }
    found[1 + THREAD] = worst;
    if (count > 0) atomicAdd(found, count);
}

// Replaces each index by the element there.
extern "C" __global__ void gather(const void* data, u64 size, u64 count, u64* indices) {
    EACH(i, count) indices[i] = load(data, size, indices[i]);
}

// One block's share of a batched copy. Both addresses are equal modulo 16, and the block has a thread for every 16 bytes.
struct Piece { const char* from; char* to; u64 bytes; };

// A load from the host takes microseconds, so all loads start before the first store.
extern "C" __global__ void carry(const Piece* pieces) {
    const Piece piece = pieces[blockIdx.x];
    const u64 i = threadIdx.x, head = min(-(u64)piece.from % 16, piece.bytes), vectors = (piece.bytes - head) / 16;
    const u64 unaligned = i < head ? i : i + 16 * vectors;
    const uint4 vector = i < vectors ? ((const uint4*)(piece.from + head))[i] : uint4{};
    const char byte = unaligned < piece.bytes ? piece.from[unaligned] : 0;
    if (i < vectors) ((uint4*)(piece.to + head))[i] = vector;
    if (unaligned < piece.bytes) piece.to[unaligned] = byte;
}

extern "C" __global__ void delay(u64 cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

// Each canary is launched as two warps, on a buffer of 64 integers that nothing has written.
extern "C" __global__ void canary_memcheck(int* data) { data[threadIdx.x + 1] = 1; }

extern "C" __global__ void canary_initcheck(int* data) { data[threadIdx.x] += 1; }

extern "C" __global__ void canary_racecheck(int* data) {
    __shared__ volatile int cells[64];
    cells[threadIdx.x] = threadIdx.x;
    data[threadIdx.x] = cells[63 - threadIdx.x];
}

extern "C" __global__ void canary_synccheck(int* data) {
    // The seventeenth lane is not in the mask that it gives.
    unsigned mask = __ballot_sync(0xffffffffu, threadIdx.x % 32 < 16);
    if (threadIdx.x % 32 <= 16) {
        data[threadIdx.x] = 1;
        __syncwarp(mask);
        data[threadIdx.x] += 1;
    }
}
