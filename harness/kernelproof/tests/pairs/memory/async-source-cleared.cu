#include <cuda_pipeline_primitives.h>

// Moves `queue` to `y` through shared memory, and leaves it empty.
template <int BUG>
__global__ void kernel(int* queue, int* y) {
    __shared__ int stage[64];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    __pipeline_memcpy_async(stage + t, queue + i, sizeof(int));
    __pipeline_commit();
    if (BUG) queue[i] = 0;
    __pipeline_wait_prior(0);
    if (!BUG) queue[i] = 0;
    y[i] = stage[t];
}

__global__ void reference(int* queue, int* y) {
    int i = blockIdx.x * 64 + threadIdx.x;
    y[i] = queue[i];
    queue[i] = 0;
}
