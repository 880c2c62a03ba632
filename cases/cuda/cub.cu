// CUB's block and warp primitives. Each kernel has a plain twin, with a thread for each value.
#include <type_traits>  // CUB 2.8 uses it without including it.

#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

constexpr int THREADS = 96, ITEMS = 3, TILE = THREADS * ITEMS, BINS = 64;

struct Less {
    __device__ bool operator()(int a, int b) const { return a < b; }
};

// Of up to TILE values: their running sums, their total, themselves in order, and a histogram of their low bits.
__global__ void block_primitives(const int* x, int n, int* running, float* total, int* sorted, unsigned* counts) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_TRANSPOSE>;
    using Scan = cub::BlockScan<int, THREADS>;
    using Reduce = cub::BlockReduce<float, THREADS, cub::BLOCK_REDUCE_RAKING>;
    using Sort = cub::BlockRadixSort<int, THREADS, ITEMS>;
    using Histogram = cub::BlockHistogram<unsigned char, THREADS, ITEMS, BINS>;
    __shared__ union {
        Load::TempStorage load;
        Store::TempStorage store;
        Scan::TempStorage scan;
        Reduce::TempStorage reduce;
        Sort::TempStorage sort;
        Histogram::TempStorage histogram;
    } shared;
    __shared__ unsigned bins[BINS];

    int items[ITEMS], sums[ITEMS];
    Load(shared.load).Load(x, items, n, 0);
    __syncthreads();
    Scan(shared.scan).InclusiveSum(items, sums);
    __syncthreads();
    Store(shared.store).Store(running, sums, n);
    __syncthreads();
    float sum = Reduce(shared.reduce).Sum(float(items[0] + items[1] + items[2]));
    if (threadIdx.x == 0) *total = sum;
    __syncthreads();

    unsigned char low[ITEMS];
    for (int i = 0; i < ITEMS; i++) low[i] = items[i] & (BINS - 1);
    Histogram(shared.histogram).Histogram(low, bins);
    __syncthreads();
    if (threadIdx.x < BINS) counts[threadIdx.x] = bins[threadIdx.x];

    for (int i = 0; i < ITEMS; i++)
        if (threadIdx.x * ITEMS + i >= n) items[i] = 0x7fffffff;
    Sort(shared.sort).Sort(items);
    __syncthreads();
    Store(shared.store).Store(sorted, items, n);
}

// Each thread puts one value after all those that come before it.
__device__ void sort_by_rank(const int* x, int* sorted) {
    int own = x[threadIdx.x], rank = 0;
    for (int i = 0; i < blockDim.x; i++) rank += x[i] < own || (x[i] == own && i < threadIdx.x);
    sorted[rank] = own;
}

__global__ void block_plain(const int* x, int n, int* running, float* total, int* sorted, unsigned* counts) {
    sort_by_rank(x, sorted);
    if (threadIdx.x > 0) return;
    for (int bin = 0; bin < BINS; bin++) counts[bin] = bin == 0 ? TILE - n : 0;
    for (int i = 0, sum = 0; i < n; i++) *total = running[i] = sum += x[i], counts[x[i] & (BINS - 1)]++;
}

// The same for each group of WIDTH lanes. A width that is no power of two takes CUB's path through shared memory.
template <int WIDTH> __global__ void warp_primitives(const int* x, int* running, int* total, int* sorted) {
    constexpr int GROUPS = (WIDTH & (WIDTH - 1)) == 0 ? 32 / WIDTH : 1;
    __shared__ typename cub::WarpScan<int, WIDTH>::TempStorage scan[GROUPS];
    __shared__ typename cub::WarpReduce<int, WIDTH>::TempStorage reduce[GROUPS];
    int group = threadIdx.x / WIDTH, at = blockIdx.x * blockDim.x + threadIdx.x;
    int items[1] = {x[at]};
    cub::WarpScan<int, WIDTH>(scan[group]).InclusiveSum(items[0], running[at]);
    int sum = cub::WarpReduce<int, WIDTH>(reduce[group]).Sum(items[0]);
    if (threadIdx.x % WIDTH == 0) total[at / WIDTH] = sum;
    if constexpr ((WIDTH & (WIDTH - 1)) == 0) {
        __shared__ typename cub::WarpMergeSort<int, 1, WIDTH>::TempStorage sort[GROUPS];
        cub::WarpMergeSort<int, 1, WIDTH>(sort[group]).Sort(items, Less());
        sorted[at] = items[0];
    }
}

__global__ void warp_plain(const int* x, int* running, int* total, int* sorted, int width) {
    int start = blockIdx.x * width;
    if (sorted) sort_by_rank(x + start, sorted + start);
    if (threadIdx.x > 0) return;
    for (int i = start, sum = 0; i < start + width; i++) total[blockIdx.x] = running[i] = sum += x[i];
}
