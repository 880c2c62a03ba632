#include <cuda_fp16.h>

#include "warp.cuh"

// Adds `x` to the residual, and gives the RMS norm of the sum.
template <int BUG> __global__ void forward(const __half* x, __half* residual, const __half* w, __half* y, int width) {
    int row = blockIdx.x * width;
    float squares = 0;
    for (int j = threadIdx.x; j < width; j += 32) {
        __half sum = residual[row + j] += x[row + j];
        // An activation over 256 overflows f16 when squared.
        squares += BUG ? (float)(sum * sum) : (float)sum * (float)sum;
    }
    float scale = rsqrtf(warp_sum(squares) / width + 1e-6f);
    for (int j = threadIdx.x; j < width; j += 32) y[row + j] = (float)residual[row + j] * scale * (float)w[j];
}

__global__ void plain_forward(const __half* x, __half* residual, const __half* w, __half* y, int width) {
    int row = blockIdx.x * width;
    double squares = 0;
    for (int j = 0; j < width; ++j) {
        residual[row + j] = (float)residual[row + j] + (float)x[row + j];
        squares += (double)(float)residual[row + j] * (float)residual[row + j];
    }
    double rms = sqrt(squares / width + 1e-6);
    for (int j = 0; j < width; ++j) y[row + j] = (float)((float)residual[row + j] / rms * (float)w[j]);
}

// The gradient of the norm with respect to the sum `h`.
template <int BUG> __global__ void backward(const float* h, const float* w, const float* dy, float* dh, int width) {
    int row = blockIdx.x * width;
    float squares = 0, dot = 0;
    for (int j = threadIdx.x; j < width; j += 32) {
        squares += h[row + j] * h[row + j];
        // Leaving the weight out shows only once training has moved it from 1.
        dot += dy[row + j] * (BUG ? 1 : w[j]) * h[row + j];
    }
    float scale = rsqrtf(warp_sum(squares) / width + 1e-6f), along = warp_sum(dot) / width * scale * scale;
    for (int j = threadIdx.x; j < width; j += 32) dh[row + j] = scale * (dy[row + j] * w[j] - h[row + j] * along);
}

__global__ void plain_backward(const float* h, const float* w, const float* dy, float* dh, int width) {
    int row = blockIdx.x * width;
    double mean_square = 1e-6, dot = 0;
    for (int j = 0; j < width; ++j) {
        mean_square += (double)h[row + j] * h[row + j] / width;
        dot += (double)dy[row + j] * w[j] * h[row + j] / width;
    }
    for (int j = 0; j < width; ++j)
        dh[row + j] = ((double)dy[row + j] * w[j] - h[row + j] * dot / mean_square) / sqrt(mean_square);
}
