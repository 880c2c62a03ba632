#include "warp.cuh"

// One query for each sequence, and one lane for each of a head's 32 dimensions. A page has 4 slots.
template <int BUG>
__global__ void attend(const float* q, const float* k, const float* v, const int* table, const int* len, float* out,
                       int pages) {
    int b = blockIdx.x, d = threadIdx.x;
    float largest = -INFINITY, total = 0, sum = 0;
    for (int t = 0; t < (len[b] + 3) / 4 * 4; ++t) {
        int at = (table[b * pages + t / 4] * 4 + t % 4) * 32 + d;
        float score = t < len[b] ? warp_sum(q[b * 32 + d] * k[at]) / sqrtf(32) : -INFINITY;
        float rescale = expf(largest - fmaxf(largest, score));
        largest = fmaxf(largest, score);
        float weight = expf(score - largest);
        total = total * rescale + weight;
        // A weight of 0 does not mask a NaN.
        sum = sum * rescale + weight * (BUG || t < len[b] ? v[at] : 0);
    }
    out[b * 32 + d] = sum / total;
}

__global__ void plain(const float* q, const float* k, const float* v, const int* table, const int* len, float* out,
                      int pages) {
    int b = blockIdx.x, d = threadIdx.x;
    double total = 0, sum = 0;
    for (int t = 0; t < len[b]; ++t) {
        int slot = (table[b * pages + t / 4] * 4 + t % 4) * 32;
        double score = 0;
        for (int j = 0; j < 32; ++j) score += (double)q[b * 32 + j] * k[slot + j];
        double weight = exp(score / sqrt(32.0));
        total += weight;
        sum += weight * v[slot + d];
    }
    out[b * 32 + d] = sum / total;
}
