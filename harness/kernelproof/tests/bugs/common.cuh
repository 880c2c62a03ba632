#include <cuda_fp16.h>
#include <math.h>

#define THREAD ((long long)blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, n) for (long long i = THREAD; i < (n); i += (long long)gridDim.x * blockDim.x)

__device__ inline float warp_sum(float v) {
    for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(0xffffffffu, v, d);
    return v;
}

__device__ inline float warp_max(float v) {
    for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffffu, v, d));
    return v;
}

__device__ inline void layer_norm(const float* x, float* y, long long rows, long long cols) {
    EACH(r, rows) {
        const float* row = x + r * cols;
        double mean = 0.0, variance = 0.0;
        for (long long c = 0; c < cols; ++c) mean += (double)row[c] / cols;
        for (long long c = 0; c < cols; ++c) variance += (row[c] - mean) * (row[c] - mean) / cols;
        for (long long c = 0; c < cols; ++c) y[r * cols + c] = (row[c] - mean) / sqrt(variance + 1e-5);
    }
}
