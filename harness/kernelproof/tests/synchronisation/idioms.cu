// Synchronisation that people write by hand. Each kernel adds up the rows of `x`, with one block a row.
constexpr int THREADS = 64;

// Reduces by shuffles, and writes the total over a partial sum that another lane has read.
__device__ int block_sum(int value) {
    __shared__ int partial[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        value = partial[threadIdx.x % 2];
        value += __shfl_xor_sync(~0u, value, 1);
        if (threadIdx.x == 0) partial[0] = value;
    }
    __syncthreads();
    value = partial[0];
    __syncthreads();
    return value;
}

// The last block to arrive has no fence after its count, and resets the count with a plain store.
template <class Partial>
__device__ void last_block(int sum, Partial* partials, int* count, int* total) {
    __shared__ bool is_last;
    if (threadIdx.x == THREADS - 1) partials[blockIdx.x] = sum;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd(count, 1) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    sum = block_sum(threadIdx.x < gridDim.x ? partials[threadIdx.x] : 0);
    if (threadIdx.x == 0) *total = sum, *count = 0;
}

// Each block polls a flag of the one before, and fences on both sides.
__device__ void chain(int sum, int* sums, volatile int* ready, int* total) {
    int block = blockIdx.x;
    if (block > 0) {
        while (!ready[block - 1]) {}
        __threadfence();
        sum += sums[block - 1];
    }
    sums[block] = sum;
    __threadfence();
    ready[block] = 1;
    if (block == gridDim.x - 1) *total = sum;
}

// Decoupled look-back: a word holds a sum and whether it includes the blocks before, so it needs no fence.
__device__ void look_back(int sum, volatile int* words, int* total) {
    constexpr int OWN = 1, INCLUSIVE = 2;
    words[blockIdx.x] = 4 * sum + OWN;
    for (int block = blockIdx.x, word = 0; block > 0 && word % 4 != INCLUSIVE; sum += word / 4) {
        --block;
        while (!(word = words[block])) {}
    }
    words[blockIdx.x] = 4 * sum + INCLUSIVE;
    if (blockIdx.x == gridDim.x - 1) *total = sum;
}

__global__ void clear(int* work) { work[blockIdx.x * THREADS + threadIdx.x] = 0; }

__global__ void idioms(const int* x, int* work, int* totals, int* any_large) {
    int value = x[blockIdx.x * THREADS + threadIdx.x], sum = block_sum(value);
    // Threads that store the same value need no order.
    if (value > 900) *any_large = 1;
    last_block(sum, work, work + THREADS, totals);
    __syncthreads();
    last_block<volatile int>(sum, work + 2 * THREADS, work + THREADS + 1, totals + 1);
    if (threadIdx.x == 0) chain(sum, work + 3 * THREADS, work + 4 * THREADS, totals + 2);
    if (threadIdx.x == 32) look_back(sum, work + 5 * THREADS, totals + 3);
}

__global__ void plain(const int* x, int* totals, int* any_large, int rows) {
    int sum = 0;
    for (int i = 0; i < rows * THREADS; ++i) sum += x[i], *any_large |= x[i] > 900;
    for (int i = 0; i < 4; ++i) totals[i] = sum;
}
