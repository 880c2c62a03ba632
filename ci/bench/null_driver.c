// A CUDA driver whose memory is the host's and whose only kernels are `carry` and those of cases/scale.cu, for f32.
// ci/bench/host adds a function that just succeeds for every other entry point.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define GRANULE (2ul << 20)
enum { KERNEL = 1, REFERENCE, CARRY };

static __thread void* current;

// NVRTC asks for these, and does without.
int cuGetExportTable(void) { return 801; }
int cuGetProcAddress_v2(void) { return 801; }

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "no GPU"), 0; }
int cuDeviceGetUuid(char* uuid) { return memset(uuid, 0, 16), 0; }
int cuDeviceGetUuid_v2(char* uuid) { return cuDeviceGetUuid(uuid); }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 1ul << 33, 0; }

// An sm_90, whose every limit is large enough.
int cuDeviceGetAttribute(int* value, int attribute) {
    enum { MAJOR = 75, MINOR };
    return *value = attribute == MAJOR ? 9 : attribute == MINOR ? 0 : 65535, 0;
}

int cuDevicePrimaryCtxRetain(void** context) { return *context = &current, 0; }
int cuCtxGetCurrent(void** context) { return *context = current, 0; }
int cuCtxSetCurrent(void* context) { return current = context, 0; }
int cuModuleGetFunction(intptr_t* function, void* module, const char* name) {
    return *function = strstr(name, "reference") ? REFERENCE : strstr(name, "carry") ? CARRY : KERNEL, 0;
}

int cuMemAddressReserve(uintptr_t* address, size_t bytes) {
    void* start = mmap(0, bytes + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *address = ((uintptr_t)start + GRANULE - 1) / GRANULE * GRANULE, start == MAP_FAILED ? 2 : 0;
}
int cuMemMap(void* address, size_t bytes) { return mprotect(address, bytes, PROT_READ | PROT_WRITE); }
int cuMemHostAlloc(void** start, size_t bytes) { return *start = malloc(bytes), 0; }
int cuMemHostGetDevicePointer_v2(void** address, void* start) { return *address = start, 0; }

int cuLaunchKernel(intptr_t function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void* stream, void** params) {
    if (function == CARRY) {
        const struct { void *from, *to; size_t bytes; }* parcels = *(void**)params[0];
        for (int i = 0; i < gx; ++i) memcpy(parcels[i].to, parcels[i].from, parcels[i].bytes);
        return 0;
    }
    const float *x = *(float**)params[0], factor = function == KERNEL ? *(float*)params[2] : *(double*)params[2];
    float* y = *(float**)params[1];
    for (int64_t i = 0, n = *(int64_t*)params[3]; i < n; ++i) y[i] = factor * x[i];
    return 0;
}
