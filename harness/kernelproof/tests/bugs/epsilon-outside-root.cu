#include "common.cuh"

template <int BUG>
__global__ void kernel(const float* x, float* y, int cols) {
    x += (long long)blockIdx.x * cols;
    y += (long long)blockIdx.x * cols;
    float sum = 0.0f, squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) sum += x[c];
    float mean = warp_sum(sum) / cols;
    for (int c = threadIdx.x; c < cols; c += 32) squares += (x[c] - mean) * (x[c] - mean);
    float variance = warp_sum(squares) / cols;
    float scale = BUG ? 1.0f / (sqrtf(variance) + 1e-5f) : rsqrtf(variance + 1e-5f);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = (x[c] - mean) * scale;
}

__global__ void reference(const float* x, float* y, long long rows, long long cols) {
    layer_norm(x, y, rows, cols);
}
