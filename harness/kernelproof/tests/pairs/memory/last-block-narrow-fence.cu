// Each block squares one element, and the last block to finish adds up the squares.
template <int BUG>
__global__ void kernel(const int* x, int* squares, unsigned* finished, int* total) {
    squares[blockIdx.x] = x[blockIdx.x] * x[blockIdx.x];
    if (BUG) __threadfence_block(); else __threadfence();
    if (atomicInc(finished, gridDim.x - 1) != gridDim.x - 1) return;
    __threadfence();
    int sum = 0;
    for (int i = 0; i < gridDim.x; ++i) sum += squares[i];
    *total = sum;
}

__global__ void reference(const int* x, int* total, int n) {
    *total = 0;
    for (int i = 0; i < n; ++i) *total += x[i] * x[i];
}
