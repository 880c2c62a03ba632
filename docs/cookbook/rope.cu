#include <cuda_bf16.h>

template <int BUG> __global__ void rope(const __nv_bfloat16* x, long long pitch, const int* position, float2* y) {
    int token = blockIdx.x, pair = threadIdx.x, pairs = blockDim.x;
    // A slice of a fused QKV projection has dense rows, which lie further apart than their length.
    const __nv_bfloat16* row = x + token * (BUG ? 2 * pairs : pitch);
    float angle = position[token] * powf(10000, -(float)pair / pairs), a = row[2 * pair], b = row[2 * pair + 1];
    y[token * pairs + pair] = {a * cosf(angle) - b * sinf(angle), a * sinf(angle) + b * cosf(angle)};
}

__global__ void plain(const __nv_bfloat16* x, long long pitch, const int* position, float2* y) {
    int token = blockIdx.x, pair = threadIdx.x, pairs = blockDim.x;
    double angle = position[token] * pow(10000.0, -(double)pair / pairs);
    double a = (float)x[token * pitch + 2 * pair], b = (float)x[token * pitch + 2 * pair + 1];
    y[token * pairs + pair] = {(float)(a * cos(angle) - b * sin(angle)), (float)(a * sin(angle) + b * cos(angle))};
}
