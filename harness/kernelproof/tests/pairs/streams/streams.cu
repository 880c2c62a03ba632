// Host code that computes y = x + 2 in many ways, each with a defect that `bug` switches on. All the cases call `run`,
// so that one build serves them.
#include <cuda_runtime.h>

#include <vector>

#define TRY(call)                                     \
    do {                                              \
        if (cudaError_t error = (call)) return error; \
    } while (0)

struct Call {
    bool bug;
    const int* x;
    int* scratch;
    int* y;
    int n;
    cudaStream_t stream;

    size_t bytes() const { return n * sizeof(int); }
};

// Long enough on hardware, at about 100 microseconds, for work that should wait for it to overtake it.
__device__ void dawdle() {
    for (int round = 0; round < 10; ++round) __nanosleep(10000);
}

__device__ void add_all(const int* x, int* y, int n, int amount) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] + amount;
}

__global__ void add(const int* x, int* y, int n, int amount) { add_all(x, y, n, amount); }

__global__ void add_slowly(const int* x, int* y, int n, int amount) {
    dawdle();
    add_all(x, y, n, amount);
}

__global__ void nothing() {}

__global__ void reference(const int* x, int* y, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] + 2;
}

// A non-blocking stream that starts after the caller's work so far, and an event for joining it again.
struct SideStream {
    cudaStream_t stream;
    cudaEvent_t event;

    explicit SideStream(cudaStream_t parent) {
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
        cudaEventRecord(event, parent);
        cudaStreamWaitEvent(stream, event);
    }
    ~SideStream() {
        cudaEventDestroy(event);
        cudaStreamDestroy(stream);
    }
};

// Pinned memory, which the device can also reach by the same address.
struct Pinned {
    int* values;

    explicit Pinned(int n) {
        cudaMallocHost(&values, n * sizeof(int));
        for (int i = 0; i < n; ++i) values[i] = -5000;
    }
    ~Pinned() {
        cudaDeviceSynchronize();
        cudaFreeHost(values);
    }
};

// The second step of those cases whose first step ends on the host.
cudaError_t finish_from_host(const Call& c, const volatile int* values) {
    std::vector<int> result(c.n);
    for (int i = 0; i < c.n; ++i) result[i] = values[i] + 1;
    TRY(cudaMemcpyAsync(c.y, result.data(), c.bytes(), cudaMemcpyHostToDevice, c.stream));
    return cudaStreamSynchronize(c.stream);
}

// Order between streams

cudaError_t stream_forgets(const Call& c) {
    SideStream side(c.stream);
    add_slowly<<<1, 64, 0, side.stream>>>(c.x, c.scratch, c.n, 1);
    TRY(cudaEventRecord(side.event, side.stream));
    for (int i = 0; i < 600; ++i) nothing<<<1, 1, 0, c.stream>>>();
    if (!c.bug) TRY(cudaStreamWaitEvent(c.stream, side.event));
    add<<<1, 64, 0, c.stream>>>(c.scratch, c.y, c.n, 1);
    return cudaGetLastError();
}

cudaError_t large_path_on_default_stream(const Call& c) {
    const bool is_large = c.n > 6000;
    add<<<1, is_large ? 1024 : 64, 0, c.bug && is_large ? nullptr : c.stream>>>(c.x, c.y, c.n, 2);
    return cudaGetLastError();
}

cudaError_t query_not_repeated(const Call& c) {
    SideStream side(c.stream);
    add_slowly<<<1, 64, 0, side.stream>>>(c.x, c.scratch, c.n, 1);
    while (cudaStreamQuery(side.stream) == cudaErrorNotReady && !c.bug) {}
    add<<<1, 64, 0, c.stream>>>(c.scratch, c.y, c.n, 1);
    return cudaGetLastError();
}

// Stream-ordered allocation

cudaError_t malloc_async_other_stream(const Call& c) {
    SideStream allocator(c.stream);
    int* buffer;
    TRY(cudaMallocAsync(&buffer, c.bytes(), allocator.stream));
    TRY(cudaEventRecord(allocator.event, allocator.stream));
    if (!c.bug) TRY(cudaStreamWaitEvent(c.stream, allocator.event));
    add<<<1, 64, 0, c.stream>>>(c.x, buffer, c.n, 1);
    add<<<1, 64, 0, c.stream>>>(buffer, c.y, c.n, 1);
    TRY(cudaStreamSynchronize(c.stream));
    return cudaFreeAsync(buffer, allocator.stream);
}

cudaError_t pool_memory_freed_without_wait(const Call& c) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    TRY(cudaGetDevice(&properties.location.id));
    cudaMemPool_t pool;
    TRY(cudaMemPoolCreate(&pool, &properties));
    int* buffer;
    TRY(cudaMallocFromPoolAsync(&buffer, c.bytes(), pool, c.stream));
    add_slowly<<<1, 64, 0, c.stream>>>(c.x, buffer, c.n, 1);
    add<<<1, 64, 0, c.stream>>>(buffer, c.y, c.n, 1);
    if (!c.bug) TRY(cudaStreamSynchronize(c.stream));
    TRY(cudaFree(buffer));
    return cudaMemPoolDestroy(pool);
}

// Copies

cudaError_t pageable_copy_then_stream(const Call& c) {
    std::vector<int> host(c.n);
    TRY(cudaMemcpyAsync(host.data(), c.x, c.bytes(), cudaMemcpyDeviceToHost, c.stream));
    TRY(cudaStreamSynchronize(c.stream));
    SideStream side(c.stream);
    if (c.bug) {
        TRY(cudaMemcpy(c.scratch, host.data(), c.bytes(), cudaMemcpyHostToDevice));
    } else {
        TRY(cudaMemcpyAsync(c.scratch, host.data(), c.bytes(), cudaMemcpyHostToDevice, side.stream));
    }
    add<<<1, 64, 0, side.stream>>>(c.scratch, c.y, c.n, 2);
    return cudaStreamSynchronize(side.stream);
}

cudaError_t wrong_memcpy_kind(const Call& c) {
    std::vector<int> host(c.n);
    TRY(cudaMemcpyAsync(host.data(), c.x, c.bytes(), cudaMemcpyDeviceToHost, c.stream));
    TRY(cudaStreamSynchronize(c.stream));
    cudaMemcpyKind kind = c.bug ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    TRY(cudaMemcpyAsync(c.scratch, host.data(), c.bytes(), kind, c.stream));
    add<<<1, 64, 0, c.stream>>>(c.scratch, c.y, c.n, 2);
    return cudaStreamSynchronize(c.stream);
}

__constant__ int constant_amount;

__global__ void add_constant(const int* x, int* y, int n) { add_all(x, y, n, constant_amount); }

cudaError_t wrong_kind_to_symbol(const Call& c) {
    static const int two = 2;
    cudaMemcpyKind kind = c.bug ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    TRY(cudaMemcpyToSymbolAsync(constant_amount, &two, sizeof two, 0, kind, c.stream));
    add_constant<<<1, 64, 0, c.stream>>>(c.x, c.y, c.n);
    return cudaGetLastError();
}

// The host's own accesses

cudaError_t pinned_read_before_wait(const Call& c) {
    Pinned pinned(c.n);
    add_slowly<<<1, 64, 0, c.stream>>>(c.x, c.scratch, c.n, 1);
    TRY(cudaMemcpyAsync(pinned.values, c.scratch, c.bytes(), cudaMemcpyDeviceToHost, c.stream));
    if (!c.bug) TRY(cudaStreamSynchronize(c.stream));
    return finish_from_host(c, pinned.values);
}

__global__ void add_from(const int* x, int* y, int n, const int* amount) { add_all(x, y, n, *amount); }

cudaError_t staging_buffer_reused(const Call& c) {
    Pinned staging(1);
    add_slowly<<<1, 64, 0, c.stream>>>(c.x, c.y, c.n, 0);
    for (int amount : {5, -3}) {
        if (!c.bug) TRY(cudaStreamSynchronize(c.stream));
        *staging.values = amount;
        TRY(cudaMemcpyAsync(c.scratch, staging.values, sizeof(int), cudaMemcpyHostToDevice, c.stream));
        add_from<<<1, 64, 0, c.stream>>>(c.y, c.y, c.n, c.scratch);
    }
    return cudaGetLastError();
}

cudaError_t managed_read_after_early_event(const Call& c) {
    SideStream side(c.stream);
    int* managed;
    TRY(cudaMallocManaged(&managed, c.bytes()));
    for (int i = 0; i < c.n; ++i) managed[i] = -5000;
    if (c.bug) TRY(cudaEventRecord(side.event, side.stream));
    add_slowly<<<1, 64, 0, side.stream>>>(c.x, managed, c.n, 1);
    if (!c.bug) TRY(cudaEventRecord(side.event, side.stream));
    TRY(cudaEventSynchronize(side.event));
    TRY(finish_from_host(c, managed));
    TRY(cudaStreamSynchronize(side.stream));
    return cudaFree(managed);
}

__global__ void raise_flag(volatile int* flag) {
    __threadfence_system();
    *flag = 1;
}

cudaError_t flag_raised_before_copy(const Call& c) {
    Pinned pinned(c.n), flag(1);
    if (c.bug) raise_flag<<<1, 1, 0, c.stream>>>(flag.values);
    add_slowly<<<1, 64, 0, c.stream>>>(c.x, c.scratch, c.n, 1);
    TRY(cudaMemcpyAsync(pinned.values, c.scratch, c.bytes(), cudaMemcpyDeviceToHost, c.stream));
    if (!c.bug) raise_flag<<<1, 1, 0, c.stream>>>(flag.values);
    TRY(cudaGetLastError());
    while (__atomic_load_n(flag.values, __ATOMIC_ACQUIRE) != 1) {}
    return finish_from_host(c, pinned.values);
}

cudaError_t host_function_not_awaited(const Call& c) {
    Pinned amount(1);
    add_slowly<<<1, 64, 0, c.stream>>>(c.x, c.scratch, c.n, 1);
    TRY(cudaLaunchHostFunc(c.stream, [](void* amount) { *static_cast<int*>(amount) = 1; }, amount.values));
    if (!c.bug) TRY(cudaStreamSynchronize(c.stream));
    add<<<1, 64, 0, c.stream>>>(c.scratch, c.y, c.n, *amount.values);
    return cudaGetLastError();
}

// Programmatic dependent launches

enum Step { trigger = 1, synchronize = 2, trigger_afterwards = 4 };

__global__ void add_overlapped(const int* x, int* y, int n, int amount, int steps) {
#if __CUDA_ARCH__ >= 900
    if (steps & trigger) cudaTriggerProgrammaticLaunchCompletion();
    if (steps & synchronize) cudaGridDependencySynchronize();
    if (steps & trigger_afterwards) cudaTriggerProgrammaticLaunchCompletion();
#endif
    if (steps & trigger) dawdle();
    add_all(x, y, n, amount);
}

cudaError_t launch_dependent(cudaStream_t stream, const int* x, int* y, int n, int amount, int steps) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{dim3(1), dim3(64), 0, stream, &overlap, 1};
    return cudaLaunchKernelEx(&config, add_overlapped, x, y, n, amount, steps);
}

cudaError_t dependent_launch_no_wait(const Call& c) {
    add_overlapped<<<1, 64, 0, c.stream>>>(c.x, c.scratch, c.n, 1, trigger);
    return launch_dependent(c.stream, c.scratch, c.y, c.n, 1, c.bug ? 0 : synchronize);
}

// The third kernel needs only the first, and counts on the second, which has no elements, to have waited for that.
cudaError_t dependent_launch_overtakes_two(const Call& c) {
    add_overlapped<<<1, 64, 0, c.stream>>>(c.x, c.scratch, c.n, 1, trigger);
    TRY(launch_dependent(c.stream, c.x, c.y, 0, 0, synchronize | (c.bug ? trigger : trigger_afterwards)));
    return launch_dependent(c.stream, c.scratch, c.y, c.n, 1, 0);
}

// Errors that the caller handles

cudaError_t shared_opt_in_fallback(const Call& c) {
    int bytes = 256 * 1024;
    if (cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes) != cudaSuccess) {
        cudaGetLastError();
        if (!c.bug) bytes = 16 * 1024;
    }
    add<<<1, 64, bytes, c.stream>>>(c.x, c.y, c.n, 2);
    return cudaGetLastError();
}

cudaError_t block_size_fallback(const Call& c) {
    add<<<1, 2048, 0, c.stream>>>(c.x, c.y, c.n, 2);
    if ((c.bug ? cudaPeekAtLastError() : cudaGetLastError()) != cudaSuccess) add<<<1, 64, 0, c.stream>>>(c.x, c.y, c.n, 2);
    return cudaGetLastError();
}

cudaError_t run(int which, int bug, const int* x, int* scratch, int* y, int n, cudaStream_t stream) {
    const Call call{bug != 0, x, scratch, y, n, stream};
    switch (which) {
        case 0: return stream_forgets(call);
        case 1: return query_not_repeated(call);
        case 2: return malloc_async_other_stream(call);
        case 3: return pool_memory_freed_without_wait(call);
        case 4: return pageable_copy_then_stream(call);
        case 5: return wrong_memcpy_kind(call);
        case 6: return wrong_kind_to_symbol(call);
        case 7: return pinned_read_before_wait(call);
        case 8: return staging_buffer_reused(call);
        case 9: return managed_read_after_early_event(call);
        case 10: return flag_raised_before_copy(call);
        case 11: return host_function_not_awaited(call);
        case 12: return dependent_launch_no_wait(call);
        case 13: return dependent_launch_overtakes_two(call);
        case 14: return shared_opt_in_fallback(call);
        case 15: return block_size_fallback(call);
        case 16: return large_path_on_default_stream(call);
        default: return cudaErrorInvalidValue;
    }
}
