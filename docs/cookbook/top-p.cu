// The share of a row's weight that lies on tokens likelier than token `t`.
__device__ float share_above(const float* row, int vocabulary, int t) {
    float above = 0, total = 0;
    for (int j = 0; j < vocabulary; ++j) {
        total += row[j];
        above += row[j] > row[t] ? row[j] : 0;
    }
    return above / total;
}

template <int BUG> __global__ void sample(const float* weights, const float* u, int* token, int vocabulary, float p) {
    const float* row = weights + blockIdx.x * vocabulary;
    float kept = 0, sum = 0;
    for (int t = 0; t < vocabulary; ++t) kept += share_above(row, vocabulary, t) < p ? row[t] : 0;
    int last = 0;
    for (int t = 0; t < vocabulary && sum <= u[blockIdx.x] * kept; ++t) {
        if (share_above(row, vocabulary, t) < p) sum += row[last = t];
    }
    // curand_uniform can give 1, which no sum exceeds. The last token may not be in the nucleus.
    token[blockIdx.x] = BUG && sum <= u[blockIdx.x] * kept ? vocabulary - 1 : last;
}

__global__ void is_in_nucleus(const float* weights, const int* token, int vocabulary, float p) {
    int t = token[blockIdx.x];
    if (t < 0 || t >= vocabulary || share_above(weights + blockIdx.x * vocabulary, vocabulary, t) > p + 1e-5f) __trap();
}
