// The synchronisation of libcu++ and of cooperative groups, within blocks and between them.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

// Each step moves `x` to its own row of `y`, by way of other threads.
constexpr int THREADS = 128, STEPS = 9;

struct Between {
    cuda::barrier<cuda::thread_scope_device> barrier;
    cuda::latch<cuda::thread_scope_device> latch;
    cuda::binary_semaphore<cuda::thread_scope_device> lock;
    int total;

    __device__ Between(int blocks) : barrier(blocks * THREADS), latch(blocks), lock(1), total(0) {}
};

__global__ void prepare(Between* between, int blocks) { new (between) Between(blocks); }

// The first two warps produce, and the others consume.
__device__ void specialised_pipeline(const int* x, int* y) {
    constexpr int HALF = THREADS / 2, TILE = 16;
    __shared__ int stage[2][TILE];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    int t = threadIdx.x;
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state, size_t{HALF});
    for (int tile = 0; tile < THREADS / TILE; ++tile) {
        if (t < HALF) {
            pipeline.producer_acquire();
            if (t < TILE)
                cuda::memcpy_async(&stage[tile % 2][t], x + tile * TILE + t, cuda::aligned_size_t<4>(4), pipeline);
            pipeline.producer_commit();
        } else {
            pipeline.consumer_wait();
            if (t >= THREADS - TILE) y[tile * TILE + t % TILE] = stage[tile % 2][t % TILE];
            pipeline.consumer_release();
        }
    }
}

__device__ void within_block(const int* x, int* y, int n) {
    __shared__ int copied[THREADS], own[THREADS], passed[THREADS], flags[THREADS], tiled[THREADS];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cg::block_tile_memory<THREADS> memory;
    auto block = cg::this_thread_block(memory);
    int t = threadIdx.x, mirror = THREADS - 1 - t;
    if (t == 0) init(&barrier, THREADS);
    flags[t] = 0;
    block.sync();

    cuda::memcpy_async(block, copied, x, cuda::aligned_size_t<4>(sizeof copied), barrier);
    barrier.arrive_and_wait();
    y[mirror] = copied[mirror];

    auto pipeline = cuda::make_pipeline();
    pipeline.producer_acquire();
    cuda::memcpy_async(own + t, x + t, cuda::aligned_size_t<4>(4), pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    y[n + t] = own[t];
    pipeline.consumer_release();

    passed[t] = x[t];
    cuda::atomic_ref<int, cuda::thread_scope_block>(flags[t]).store(1, cuda::memory_order_release);
    cuda::atomic_ref<int, cuda::thread_scope_block>(flags[mirror]).wait(0, cuda::memory_order_acquire);
    y[2 * n + mirror] = passed[mirror];

    auto tile = cg::tiled_partition<64>(block);
    tiled[t] = cg::inclusive_scan(tile, x[t]) - cg::reduce(tile, x[t], cg::plus<int>());
    tile.sync();
    y[3 * n + (t ^ 63)] = (t ^ 63) % 64 ? tiled[t ^ 63] - tiled[(t ^ 63) - 1] : x[t ^ 63];

    specialised_pipeline(x, y + 4 * n);
}

__global__ void steps(const int* x, int* y, int* posted, Between* between) {
    int n = gridDim.x * THREADS, start = blockIdx.x * THREADS, i = start + threadIdx.x, mirror = n - 1 - i;
    within_block(x + start, y + start, n);

    posted[i] = x[i];
    cg::this_grid().sync();
    y[5 * n + mirror] = posted[mirror];

    posted[n + i] = x[i];
    between->barrier.arrive_and_wait();
    y[6 * n + mirror] = posted[n + mirror];

    posted[2 * n + i] = x[i];
    __syncthreads();
    if (threadIdx.x == 0) between->latch.count_down();
    between->latch.wait();
    y[7 * n + mirror] = posted[2 * n + mirror];

    if (threadIdx.x % 16 == 0) {
        between->lock.acquire();
        between->total += 16;
        between->lock.release();
    }
    cg::this_grid().sync();
    y[8 * n + i] = x[i] + between->total - n;
}

cudaError_t libraries(const int* x, int* y, int* posted, int blocks) {
    Between* between;
    cudaMalloc(&between, sizeof(Between));
    prepare<<<1, 1>>>(between, blocks);
    void* arguments[] = {&x, &y, &posted, &between};
    cudaError_t status = cudaLaunchCooperativeKernel((void*)steps, blocks, THREADS, arguments, 0, nullptr);
    cudaFree(between);
    return status;
}

__global__ void plain(const int* x, int* y) {
    int n = gridDim.x * THREADS, i = blockIdx.x * THREADS + threadIdx.x;
    for (int step = 0; step < STEPS; ++step) y[step * n + i] = x[i];
}
