constexpr int THREADS = 64, ROWS = 3;

// Sums the rows of x, mirrored. Each row is staged in shared memory, and one mbarrier tracks the copies of them all.
template <int BUG>
__global__ void kernel(const int* x, int* sums) {
    __shared__ int stage[THREADS];
    __shared__ unsigned long long full;
    unsigned t = threadIdx.x, barrier = __cvta_generic_to_shared(&full), slot = __cvta_generic_to_shared(stage + t);
    if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(THREADS) : "memory");
    __syncthreads();
    int sum = 0;
    for (int r = 0; r < ROWS; ++r) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(slot), "l"(x + r * THREADS + t) : "memory");
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
        // The wait for the last row should name parity 0 again. With 1 it is over at once, as the phase before is.
        unsigned parity = BUG ? r > 0 : r % 2, done = 0;
        for (int tries = 0; !done && (!BUG || tries < 100000); ++tries)
            asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
        sum += stage[THREADS - 1 - t];
        __syncthreads();
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    sums[t] = sum;
}

__global__ void reference(const int* x, int* sums) {
    int sum = 0;
    for (int r = 0; r < ROWS; ++r) sum += x[r * THREADS + THREADS - 1 - threadIdx.x];
    sums[threadIdx.x] = sum;
}
