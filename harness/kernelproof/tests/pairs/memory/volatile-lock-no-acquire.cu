// Each block adds its row to the totals, under a lock that its first thread takes for it.
template <int BUG>
__global__ void kernel(const int* x, int* lock, volatile int* totals) {
    int t = threadIdx.x;
    if (t == 0) {
        while (atomicExch(lock, 1)) {}
        if (!BUG) __threadfence();
    }
    __syncthreads();
    totals[t] = totals[t] + x[blockIdx.x * 64 + t];
    __syncthreads();
    if (t == 0) {
        __threadfence();
        atomicExch(lock, 0);
    }
}

__global__ void reference(const int* x, int* totals, int rows) {
    for (int r = 0; r < rows; ++r) totals[threadIdx.x] += x[r * 64 + threadIdx.x];
}
