// Each kernel computes y = 2 * x. With BUG it gains a defect that leaves the results right on real hardware, and that
// none of compute-sanitizer's tools reports.
__global__ void plain(const float* x, float* y, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = 2 * x[i];
}

// Counts the blocks that have run.
template <int BUG> __global__ void counted(const float* x, float* y, int* blocks, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
    if (i == 0 && !BUG) *blocks = gridDim.x;
    if (threadIdx.x == 0 && BUG) *blocks = blockIdx.x;
}

// Goes through a tile, and notes whether the tile holds a negative number.
template <int BUG> __global__ void tiled(const float* x, float* y, int* has_negative, int n) {
    __shared__ float tile[64];
    int i = blockIdx.x * 64 + threadIdx.x;
    if (i < n) tile[threadIdx.x] = x[i];
    __syncthreads();
    if (i < n) y[i] = 2 * tile[threadIdx.x];
    if (threadIdx.x > 0) return;
    int filled = BUG ? 64 : min(64, n - i);
    for (int k = 0; k < filled; ++k)
        if (tile[k] < 0) has_negative[blockIdx.x] = k;
}
