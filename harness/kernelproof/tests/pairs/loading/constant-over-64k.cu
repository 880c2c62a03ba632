// Each table fits in constant memory, but the two together must fit too.
__constant__ int low[ENTRIES] = {1, 2, 3, 4}, high[ENTRIES] = {10, 20, 30, 40};

__global__ void kernel(const int* x, int* y) { y[threadIdx.x] = low[x[threadIdx.x]] + high[x[threadIdx.x]]; }

__global__ void reference(const int* x, int* y) { y[threadIdx.x] = 11 * (x[threadIdx.x] + 1); }
