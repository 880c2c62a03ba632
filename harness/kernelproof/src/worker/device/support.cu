// The harness's own kernels: moving small tensors, filling and checking those that are too large for the host, and
// faults that prove a sanitizer. A dtype is its position in `base/dtype.rs`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef unsigned long long u64;

// The twin of `mix` in `example/elements.rs`.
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

__device__ double decode(u64 bits, u64 dtype) {
    return dtype == 0   ? __longlong_as_double(bits)
           : dtype == 1 ? __uint_as_float(bits)
           : dtype == 2 ? __half2float(__ushort_as_half(bits))
                        : __bfloat162float(__ushort_as_bfloat16(bits));
}

#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, len) for (u64 i = THREAD; i < (len); i += (u64)gridDim.x * blockDim.x)

// `pattern` is a palette of `mask + 1` elements, followed by `plants` triples of start, end and bits.
__device__ u64 generated(const u64* pattern, u64 mask, u64 plants, u64 seed, u64 i) {
    const u64* plant = pattern + mask + 1;
    for (u64 p = plants; p-- > 0;)
        if (plant[3 * p] <= i && i < plant[3 * p + 1]) return plant[3 * p + 2];
    return pattern[mix(seed, i) & mask];
}

extern "C" __global__ void fill(void* data, u64 size, u64 len, const u64* pattern, u64 mask, u64 plants, u64 seed) {
    EACH(i, len) store(data, size, i, generated(pattern, mask, plants, seed, i));
}

// Counts in found[0] the elements whose being as generated is `wanted`, and leaves the least index of them in found[1].
extern "C" __global__ void search(const void* data, u64 size, u64 len, const u64* pattern, u64 mask, u64 plants,
                                  u64 seed, u64 wanted, u64* found) {
    u64 count = 0, first = ~0ull;
    EACH(i, len) {
        if ((load(data, size, i) == generated(pattern, mask, plants, seed, i)) == (wanted != 0)) {
            first = min(first, i);
            ++count;
        }
    }
    if (count > 0) {
        atomicAdd(found, count);
        atomicMin(found + 1, first);
    }
}

// Each thread leaves the index of its worst element outside the allowance, or ~0. found[0] counts all such elements.
extern "C" __global__ void compare(const void* got, const void* want, u64 size, u64 dtype, u64 len, u64 relative_bits,
                                   u64 absolute_bits, u64* found) {
    const double relative = __longlong_as_double(relative_bits), absolute = __longlong_as_double(absolute_bits);
    u64 count = 0, worst = ~0ull;
    double worst_error = -1.0;
    EACH(i, len) {
        u64 a = load(got, size, i), b = load(want, size, i);
        if (a == b) continue;
        double error = 1.0;
        if (dtype <= 3) {
            double x = decode(a, dtype), y = decode(b, dtype);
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
extern "C" __global__ void gather(const void* data, u64 size, u64* indices, u64 count) {
    EACH(i, count) indices[i] = load(data, size, indices[i]);
}

// Both ends are equally far from a multiple of 16, and a block has a thread for every 16 bytes.
struct Parcel {
    const char* from;
    char* to;
    u64 bytes;
};

// A load from the host takes microseconds, so all are under way before the first store.
extern "C" __global__ void carry(const Parcel* parcels) {
    const Parcel parcel = parcels[blockIdx.x];
    const u64 i = threadIdx.x, head = min(-(u64)parcel.from % 16, parcel.bytes), cells = (parcel.bytes - head) / 16;
    const u64 loose = i < head ? i : i + 16 * cells;
    const uint4 cell = i < cells ? ((const uint4*)(parcel.from + head))[i] : uint4{};
    const char byte = loose < parcel.bytes ? parcel.from[loose] : 0;
    if (i < cells) ((uint4*)(parcel.to + head))[i] = cell;
    if (loose < parcel.bytes) parcel.to[loose] = byte;
}

extern "C" __global__ void delay(u64 cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

// One warp pair is launched on a buffer of 64 integers that nothing has written.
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
