// Reverses each row of 32 through shared memory, and subtracts the row's first element. One warp a row.
template <int BUG>
__global__ void kernel(const int* x, int* y) {
    __shared__ int row[32];
    int lane = threadIdx.x, i = blockIdx.x * 32 + lane, value = x[i];
    row[lane] = value;
    int first = __shfl_sync(0xffffffffu, value, 0);
    if (!BUG) __syncwarp();
    y[i] = row[31 - lane] - first;
}

__global__ void reference(const int* x, int* y) {
    int start = blockIdx.x * 32;
    y[start + threadIdx.x] = x[start + 31 - threadIdx.x] - x[start];
}
