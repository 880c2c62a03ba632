constexpr int ROWS = 96;

// Reverses each column in place. A thread keeps its whole column in registers.
__global__ void kernel(int* x, int cols) {
    int c = blockIdx.x * blockDim.x + threadIdx.x, column[ROWS];
    if (c >= cols) return;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) column[r] = x[r * cols + c];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) x[r * cols + c] = column[ROWS - 1 - r];
}

// Launches the largest block there is: the device's, where it should ask for the kernel's.
cudaError_t reverse(int* x, int cols, int bug) {
    cudaFuncAttributes attributes;
    cudaDeviceProp device;
    if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
    if (cudaError_t error = cudaGetDeviceProperties(&device, 0)) return error;
    int threads = bug ? device.maxThreadsPerBlock : attributes.maxThreadsPerBlock;
    kernel<<<(cols + threads - 1) / threads, threads>>>(x, cols);
    return cudaGetLastError();
}
