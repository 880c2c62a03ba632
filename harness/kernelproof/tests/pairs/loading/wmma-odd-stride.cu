#include <mma.h>

using namespace nvcuda;

// Squares a 16 x 16 matrix. Its rows are padded in shared memory, by 8 elements or with BUG by 4.
template <int BUG>
__global__ void kernel(const __half* x, float* y) {
    constexpr int STRIDE = BUG ? 20 : 24;
    __shared__ __align__(32) __half tile[16 * STRIDE];
    __shared__ __align__(32) float square[256];
    for (int i = threadIdx.x; i < 256; i += 32) tile[i / 16 * STRIDE + i % 16] = x[blockIdx.x * 256 + i];
    __syncthreads();
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    wmma::load_matrix_sync(a, tile, STRIDE);
    wmma::load_matrix_sync(b, tile, STRIDE);
    wmma::mma_sync(sum, a, b, sum);
    wmma::store_matrix_sync(square, sum, 16, wmma::mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += 32) y[blockIdx.x * 256 + i] = square[i];
}
