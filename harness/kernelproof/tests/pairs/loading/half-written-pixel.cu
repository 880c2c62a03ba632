// Packs four channels into a pixel in shared memory, and drops the lowest. With BUG the highest is never set.
template <int BUG>
__global__ void kernel(const unsigned char* channels, unsigned* y) {
    __shared__ unsigned pixels[32];
    for (int i = threadIdx.x; i < 128; i += blockDim.x) {
        if (!BUG || i % 4 != 3) reinterpret_cast<unsigned char*>(pixels)[i] = channels[blockIdx.x * 128 + i];
    }
    __syncthreads();
    y[blockIdx.x * 32 + threadIdx.x] = pixels[threadIdx.x] / 256;
}
