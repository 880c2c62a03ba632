#include <cuda_fp16.h>

template <int BUG> __global__ void store(const __half* key, const long long* slots, __half* cache, int width) {
    long long slot = slots[blockIdx.x];
    // A padding token has the slot -1.
    if (!BUG && slot < 0) return;
    for (int j = threadIdx.x; j < width; j += 32) cache[slot * width + j] = key[blockIdx.x * width + j];
}

__global__ void plain(const __half* key, const long long* slots, __half* cache, int tokens, int width) {
    for (int at = 0; at < tokens * width; ++at)
        if (slots[at / width] >= 0) cache[slots[at / width] * width + at % width] = key[at];
}
