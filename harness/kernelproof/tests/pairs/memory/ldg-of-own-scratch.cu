// Stages the magnitudes of a row in global scratch, and then reads them mirrored.
template <int BUG>
__global__ void kernel(const int* x, int* scratch, int* y) {
    int start = blockIdx.x * 64, t = threadIdx.x;
    scratch[start + t] = abs(x[start + t]);
    __threadfence();
    __syncthreads();
    const int* mirrored = scratch + start + 63 - t;
    y[start + t] = BUG ? __ldg(mirrored) : *mirrored;
}

__global__ void reference(const int* x, int* y) {
    int start = blockIdx.x * 64;
    y[start + threadIdx.x] = abs(x[start + 63 - threadIdx.x]);
}
