#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include "warp.cuh"

template <int BUG> __global__ void quantise(const __nv_bfloat16* x, __nv_fp8_e4m3* q, float* scale, int width) {
    int row = blockIdx.x * width;
    float largest = 0;
    for (int j = threadIdx.x; j < width; j += 32) largest = fmaxf(largest, fabsf((float)x[row + j]));
    // With no floor, a token of zeros divides 0 by 0.
    float step = fmaxf(warp_max(largest), BUG ? 0.0f : 1e-10f) / 448;
    for (int j = threadIdx.x; j < width; j += 32) q[row + j] = __nv_fp8_e4m3((float)x[row + j] * (1 / step));
    if (threadIdx.x == 0) scale[blockIdx.x] = fmaxf(step, 1e-10f / 448);
}

__global__ void plain(const __nv_bfloat16* x, __nv_fp8_e4m3* q, float* scale, int width) {
    int row = blockIdx.x * width;
    float largest = 1e-10f;
    for (int j = 0; j < width; ++j) largest = fmaxf(largest, fabsf((float)x[row + j]));
    scale[blockIdx.x] = largest / 448;
    for (int j = 0; j < width; ++j) q[row + j] = __nv_fp8_e4m3((float)x[row + j] / (largest / 448));
}
