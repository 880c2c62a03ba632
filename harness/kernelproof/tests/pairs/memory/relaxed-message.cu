// Each block posts one element and counts itself. The last to do so copies what was posted.
template <int BUG>
__global__ void kernel(const int* x, int* posted, unsigned* count, int* y) {
    unsigned before;
    asm volatile("st.relaxed.gpu.b32 [%0], %1;" ::"l"(posted + blockIdx.x), "r"(x[blockIdx.x]) : "memory");
    if (BUG) asm volatile("atom.relaxed.gpu.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(count) : "memory");
    if (!BUG) asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(count) : "memory");
    if (before != gridDim.x - 1) return;
    for (int i = 0; i < gridDim.x; ++i)
        asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(y[i]) : "l"(posted + i) : "memory");
}

__global__ void reference(const int* x, int* posted, unsigned* count, int* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = posted[i] = x[i];
    *count = n;
}
