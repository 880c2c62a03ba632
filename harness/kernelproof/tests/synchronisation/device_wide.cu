// CUB's device-wide algorithms, whose blocks hand results to each other by decoupled look-back.
#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <vector>

// Too wide to share a word with a tile's status, so its scan needs a release and an acquire.
struct Wide {
    long long sum, count;
};

struct AddWide {
    __host__ __device__ Wide operator()(Wide a, Wide b) const { return {a.sum + b.sum, a.count + b.count}; }
};

struct Positive {
    __host__ __device__ bool operator()(int value) const { return value > 0; }
};

// Asks an algorithm how much scratch it needs, and then runs it.
template <class Algorithm>
void with_scratch(Algorithm algorithm) {
    size_t bytes = 0;
    void* scratch = nullptr;
    algorithm(nullptr, bytes);
    cudaMalloc(&scratch, bytes);
    algorithm(scratch, bytes);
    cudaFree(scratch);
}

// The rows of `y` are the running sums, the sorted values, and the positive values followed by zeros.
cudaError_t device_wide(const int* x, int* y, int* totals, long long* pairs, int n) {
    Wide* wide = reinterpret_cast<Wide*>(pairs);
    cudaMemset(y + 2 * n, 0, n * sizeof(int));
    with_scratch([=](void* p, size_t& size) { cub::DeviceScan::InclusiveSum(p, size, x, y, n); });
    with_scratch([=](void* p, size_t& size) { cub::DeviceRadixSort::SortKeys(p, size, x, y + n, n); });
    with_scratch([=](void* p, size_t& size) { cub::DeviceSelect::If(p, size, x, y + 2 * n, totals, n, Positive{}); });
    with_scratch([=](void* p, size_t& size) { cub::DeviceReduce::Sum(p, size, x, totals + 1, n); });
    with_scratch([=](void* p, size_t& size) { cub::DeviceScan::InclusiveScan(p, size, wide, wide, AddWide{}, n); });
    return cudaGetLastError();
}

cudaError_t on_host(const int* x, int* y, int* totals, long long* pairs, int n) {
    std::vector<int> in(n), out(3 * n);
    std::vector<Wide> wide(n);
    cudaMemcpy(in.data(), x, n * sizeof(int), cudaMemcpyDeviceToHost);
    cudaMemcpy(wide.data(), pairs, n * sizeof(Wide), cudaMemcpyDeviceToHost);
    int counts[2] = {0, 0};
    for (int i = 0; i < n; ++i) {
        out[i] = counts[1] += out[n + i] = in[i];
        if (in[i] > 0) out[2 * n + counts[0]++] = in[i];
        if (i > 0) wide[i] = AddWide{}(wide[i - 1], wide[i]);
    }
    std::sort(out.begin() + n, out.begin() + 2 * n);
    cudaMemcpy(y, out.data(), 3 * n * sizeof(int), cudaMemcpyHostToDevice);
    cudaMemcpy(pairs, wide.data(), n * sizeof(Wide), cudaMemcpyHostToDevice);
    return cudaMemcpy(totals, counts, sizeof counts, cudaMemcpyHostToDevice);
}
