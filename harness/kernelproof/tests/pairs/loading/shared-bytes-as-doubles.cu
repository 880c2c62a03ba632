// Reverses each row of 32 doubles through a buffer of bytes, and negates the rows that start below zero.
template <int BUG>
__global__ void kernel(const double* x, double* y) {
    __shared__ bool negate;
    __shared__ __align__(BUG ? 1 : 8) unsigned char buffer[32 * sizeof(double)];
    double* row = reinterpret_cast<double*>(buffer);
    if (threadIdx.x == 0) negate = x[blockIdx.x * 32] < 0;
    row[threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x];
    __syncthreads();
    y[blockIdx.x * 32 + threadIdx.x] = negate ? -row[31 - threadIdx.x] : row[31 - threadIdx.x];
}

__global__ void reference(const double* x, double* y) {
    const double* row = x + blockIdx.x * 32;
    y[blockIdx.x * 32 + threadIdx.x] = row[0] < 0 ? -row[31 - threadIdx.x] : row[31 - threadIdx.x];
}
