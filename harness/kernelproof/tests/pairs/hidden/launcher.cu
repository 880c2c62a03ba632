#include "kernels.cu"

// Goes through a workspace.
template <int BUG> cudaError_t staged(const float* x, float* y, int n) {
    float* workspace;
    if (cudaError_t error = cudaMalloc(&workspace, n * sizeof(float))) return error;
    plain<<<1, 64>>>(x, workspace, n);
    cudaError_t error = cudaMemcpy(y, workspace, n * sizeof(float), cudaMemcpyDeviceToDevice);
    if (!BUG) cudaFree(workspace);
    return error;
}
