#include <cuda_fp16.h>

// y = x * w^T, where a weight is (code - 8) * scale.
template <int BUG> __global__ void gemm(const __half* x, const int* w, const __half* scale, __half* y, int k) {
    int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int j = 0; j < k; ++j) {
        int shifted = w[(column * k + j) / 8] >> j % 8 * 4;
        // The last nibble needs its mask too, since the shift is signed.
        int code = BUG && j % 8 == 7 ? shifted : shifted & 15;
        sum += (float)x[row * k + j] * (code - 8);
    }
    y[row * blockDim.x + column] = sum * (float)scale[column];
}

__global__ void plain(const __half* x, const unsigned char* w, const __half* scale, __half* y, int k) {
    int row = blockIdx.x, column = threadIdx.x;
    double sum = 0;
    for (int j = 0; j < k; ++j) {
        unsigned pair = w[(column * k + j) / 2];
        int code = j % 2 ? pair / 16 : pair % 16;
        sum += (double)(float)x[row * k + j] * (code - 8) * (float)scale[column];
    }
    y[row * blockDim.x + column] = (float)sum;
}
