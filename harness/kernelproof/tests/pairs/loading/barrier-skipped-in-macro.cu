// Only the threads that publish come to the first barrier. Both barriers are on the line that uses the macro.
#define PUBLISH_THEN_SYNC(publishes, publish) \
    if (publishes) {                          \
        publish;                              \
        if (BUG) __syncthreads();             \
    }                                         \
    __syncthreads();

// Adds the first 32 elements to every run of 32.
template <int BUG>
__global__ void kernel(const int* x, int* y, int n) {
    __shared__ int first[32];
    PUBLISH_THEN_SYNC(threadIdx.x < 32, first[threadIdx.x] = x[threadIdx.x])
    // The compiler unrolls this loop. Its barrier is still one barrier.
    for (int i = threadIdx.x; i - threadIdx.x < n; i += 64) {
        if (i < n) y[i] = x[i] + first[i % 32];
        __syncthreads();
    }
}

__global__ void reference(const int* x, int* y) {
    y[blockIdx.x * 32 + threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x] + x[threadIdx.x];
}
