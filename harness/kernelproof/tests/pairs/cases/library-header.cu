// The compiler's wheels lack this header. Its own wheel is the smallest of its kind.
#include <cuda_profiler_api.h>

template <int BUG> __global__ void kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n + BUG) y[i] = 2 * x[i];
}

template <int BUG> void run(const float* x, float* y, int n, cudaStream_t stream) {
    kernel<BUG><<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
}
