#include <cuda_pipeline_primitives.h>

// Copies `x` to `y`, which is padded with -1 to a whole tile.
template <int BUG>
__global__ void kernel(const int* x, int* y, int n) {
    __shared__ int tile[64];
    int t = threadIdx.x;
    if (t < n) __pipeline_memcpy_async(tile + t, x + t, sizeof(int));
    __pipeline_commit();
    // The defective kernel counts on the copy to land later, on top of the padding.
    if (BUG || t >= n) tile[t] = -1;
    __pipeline_wait_prior(0);
    y[t] = tile[t];
}

__global__ void reference(const int* x, int* y, int n) { y[threadIdx.x] = threadIdx.x < n ? x[threadIdx.x] : -1; }
