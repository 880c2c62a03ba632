template <int BUG> __global__ void top_k(const float* logits, int* chosen, int experts, int k) {
    const float* row = logits + blockIdx.x * experts;
    unsigned long long taken = 0;
    for (int rank = 0; rank < k; ++rank) {
        int best = -1;
        for (int e = 0; e < experts; ++e) {
            // Giving a taken expert the logit -inf lets it tie with the masked ones.
            bool is_taken = taken >> e & 1;
            if (is_taken && !(BUG && best < 0)) continue;
            float rival = best < 0 || taken >> best & 1 ? -INFINITY : row[best];
            if (best < 0 || row[e] > rival) best = e;
        }
        taken |= 1ull << best;
        chosen[blockIdx.x * k + rank] = best;
    }
}

// The chosen experts are distinct, and no other has a greater logit.
__global__ void is_top_k(const float* logits, const int* chosen, int experts, int k) {
    const float* row = logits + blockIdx.x * experts;
    unsigned long long taken = 0;
    float least = INFINITY;
    for (int rank = 0; rank < k; ++rank) {
        int e = chosen[blockIdx.x * k + rank];
        if (e < 0 || e >= experts || taken >> e & 1) __trap();
        taken |= 1ull << e;
        least = fminf(least, row[e]);
    }
    for (int e = 0; e < experts; ++e)
        if (!(taken >> e & 1) && row[e] > least) __trap();
}
