// A hash of x[0..n], by recursion. Each level keeps a few registers on the stack.
template <int BUG>
__device__ __noinline__ unsigned fold(const unsigned* x, int n) {
    if (n == 1) return x[0];
    // Splitting in the middle keeps the depth to log n. Splitting off one element makes it n.
    int left = BUG ? n - 1 : n / 2;
    unsigned a = fold<BUG>(x, left), b = fold<BUG>(x + left, n - left);
    return __funnelshift_l(a, a, n - left) ^ b;
}

template <int BUG>
__global__ void kernel(const unsigned* x, unsigned* y, int n) { *y = fold<BUG>(x, n); }

__global__ void reference(const unsigned* x, unsigned* y, int n) {
    unsigned hash = 0;
    for (int i = 0; i < n; ++i) hash = __funnelshift_l(hash, hash, 1) ^ x[i];
    *y = hash;
}
