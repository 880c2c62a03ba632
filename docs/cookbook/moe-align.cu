// Groups the tokens by expert, and pads each group to a multiple of `tile` with the number `tokens`.
template <int BUG> __global__ void align(const int* expert, int* order, int* used, int tokens, int experts, int tile) {
    __shared__ int count[32], start[33];
    count[threadIdx.x] = 0;
    __syncthreads();
    for (int t = threadIdx.x; t < tokens; t += 32) atomicAdd(&count[expert[t]], 1);
    __syncthreads();
    if (threadIdx.x == 0) {
        start[0] = 0;
        // A group that fills its tiles needs no further one.
        for (int e = 0; e < experts; ++e) start[e + 1] = start[e] + (count[e] + tile - !BUG) / tile * tile;
        *used = start[experts];
    }
    __syncthreads();
    for (int at = threadIdx.x; at < start[experts]; at += 32) order[at] = tokens;
    __syncthreads();
    for (int t = threadIdx.x; t < tokens; t += 32) order[atomicAdd(&start[expert[t]], 1)] = t;
}

// Each token stands once, and each tile has one expert and starts with a token.
__global__ void is_aligned(const int* expert, const int* order, const int* used, int tokens, int tile) {
    for (int t = threadIdx.x; t < tokens; t += 32) {
        int times = 0;
        for (int at = 0; at < *used; ++at) times += order[at] == t;
        if (times != 1) __trap();
    }
    for (int at = threadIdx.x; at < *used; at += 32) {
        int first = order[at / tile * tile];
        if (first == tokens || (order[at] != tokens && expert[order[at]] != expert[first])) __trap();
    }
}
