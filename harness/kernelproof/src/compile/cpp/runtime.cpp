// The CUDA runtime, on top of the driver, for the virtual GPU. NVIDIA's own needs private tables of the real driver.
//
// It is built against the user's toolkit, whose headers give the layouts and the versioned names. Every export of that
// toolkit's runtime that is not defined here is a stub that calls `kernelproof_not_modelled`.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <string.h>

// The worker reads the first after each call, and sets the second before it.
extern "C" {
const char* kernelproof_missing;
void (*kernelproof_abandon)();
}

// The launcher does not get to go on: with its results unset, it might crash or hang.
extern "C" int kernelproof_not_modelled(const char* what) {
    if (!kernelproof_missing) kernelproof_missing = what;
    if (kernelproof_abandon) kernelproof_abandon();
    return cudaErrorNotSupported;
}

// A private call of the virtual driver. While an error is unread, the program cannot have handled it.
extern "C" int kernelproofSetErrorUnread(int unread);

// The driver's plain calls on the per-thread stream, which cuda.h declares only for code built to use that stream.
extern "C" CUresult cuMemcpy2D_v2_ptds(const CUDA_MEMCPY2D* copy);
extern "C" CUresult cuMemsetD2D8_v2_ptds(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height);

namespace {

constexpr int MOST_DEVICES = 16;
constexpr int MOST_NESTED_LAUNCHES = 16;

struct Image {
    const void* fatbin;
    CUmodule modules[MOST_DEVICES];
};

// A kernel or a variable, by the address that stands for it on the host.
struct Symbol {
    const void* host;
    Image* image;
    const char* name;
    Symbol* next;
};

struct Configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
};

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Symbol* symbols;
CUcontext primaries[MOST_DEVICES];
thread_local cudaError_t last_error;
thread_local Configuration configurations[MOST_NESTED_LAUNCHES];
thread_local int pushed;

struct Lock {
    Lock() { pthread_mutex_lock(&mutex); }
    ~Lock() { pthread_mutex_unlock(&mutex); }
};

// The two interfaces give their errors the same numbers.
cudaError_t noted(int status) {
    if (status != cudaSuccess && status != cudaErrorNotReady) {
        last_error = cudaError_t(status);
        kernelproofSetErrorUnread(true);
    }
    return cudaError_t(status);
}

#define TRY(call) \
    if (int status = (call)) return status

int primary(CUcontext* context, int device) {
    if (device < 0 || device >= MOST_DEVICES) return cudaErrorInvalidDevice;
    Lock lock;
    if (!primaries[device]) TRY(cuDevicePrimaryCtxRetain(&primaries[device], device));
    *context = primaries[device];
    return cudaSuccess;
}

int set_device(int device) {
    CUcontext context;
    TRY(primary(&context, device));
    return cuCtxSetCurrent(context);
}

// A thread that has no context gets the first device's.
int start() {
    CUcontext context;
    TRY(cuCtxGetCurrent(&context));
    return context ? cudaSuccess : set_device(0);
}

// Loads a symbol's image on the current device, the first time.
int find(const void* host, int if_unknown, CUmodule* module, const char** name) {
    int device;
    TRY(cuCtxGetDevice(&device));
    Lock lock;
    Symbol* symbol = symbols;
    while (symbol && symbol->host != host) symbol = symbol->next;
    if (!symbol) return if_unknown;
    CUmodule& loaded = symbol->image->modules[device];
    if (!loaded) TRY(cuModuleLoadData(&loaded, symbol->image->fatbin));
    *module = loaded, *name = symbol->name;
    return cudaSuccess;
}

int function_of(const void* host, CUfunction* function) {
    CUmodule module;
    const char* name;
    TRY(find(host, cudaErrorInvalidDeviceFunction, &module, &name));
    return cuModuleGetFunction(function, module, name);
}

int variable_of(const void* host, CUdeviceptr* address, size_t* bytes) {
    CUmodule module;
    const char* name;
    TRY(find(host, cudaErrorInvalidSymbol, &module, &name));
    return cuModuleGetGlobal(address, bytes, module, name);
}

void add_symbol(void** image, const void* host, const char* name) {
    Lock lock;
    symbols = new Symbol{host, (Image*)image, name, symbols};
}

CUdeviceptr at(const void* pointer) { return (CUdeviceptr)pointer; }

int launch(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, CUstream stream, bool cooperative) {
    CUfunction f;
    TRY(function_of(kernel, &f));
    unsigned bytes = shared > ~0u ? ~0u : shared;
    if (cooperative) return cuLaunchCooperativeKernel(f, grid.x, grid.y, grid.z, block.x, block.y, block.z, bytes, stream, args);
    return cuLaunchKernel(f, grid.x, grid.y, grid.z, block.x, block.y, block.z, bytes, stream, args, nullptr);
}

enum class Form { plain, async };

// Every copy goes to the driver as a 2D one, which can say of each end what the kind claims it to be.
int copy(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
         cudaMemcpyKind kind, Form form, CUstream stream) {
    if (unsigned(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
    if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
    auto type = [&](cudaMemcpyKind one, cudaMemcpyKind other) {
        if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
        return kind == one || kind == other ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    };
    CUDA_MEMCPY2D request = {};
    request.srcMemoryType = type(cudaMemcpyHostToHost, cudaMemcpyHostToDevice);
    request.dstMemoryType = type(cudaMemcpyHostToHost, cudaMemcpyDeviceToHost);
    request.srcHost = from, request.srcDevice = at(from), request.srcPitch = from_pitch;
    request.dstHost = to, request.dstDevice = at(to), request.dstPitch = to_pitch;
    request.WidthInBytes = width, request.Height = height;
    if (form == Form::async) return cuMemcpy2DAsync(&request, stream);
    return stream ? cuMemcpy2D_v2_ptds(&request) : cuMemcpy2D(&request);
}

int copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Form form, CUstream stream) {
    return copy(to, bytes, from, bytes, bytes, 1, kind, form, stream);
}

// The address of some bytes of a variable. A copy of them is of the kind `with_host`, or stays on the device.
int in_variable(void** out, const void* symbol, size_t offset, size_t bytes, cudaMemcpyKind kind, cudaMemcpyKind with_host) {
    CUdeviceptr address;
    size_t size;
    TRY(variable_of(symbol, &address, &size));
    if (offset > size || bytes > size - offset) return cudaErrorInvalidValue;
    *out = (void*)(address + offset);
    bool fits = kind == with_host || kind == cudaMemcpyDeviceToDevice || kind == cudaMemcpyDefault;
    return fits ? cudaSuccess : cudaErrorInvalidMemcpyDirection;
}

int copy_to_symbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind, Form form,
                   CUstream stream) {
    void* to;
    TRY(in_variable(&to, symbol, offset, bytes, kind, cudaMemcpyHostToDevice));
    return copy(to, from, bytes, kind, form, stream);
}

int copy_from_symbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind, Form form,
                     CUstream stream) {
    void* from;
    TRY(in_variable(&from, symbol, offset, bytes, kind, cudaMemcpyDeviceToHost));
    return copy(to, from, bytes, kind, form, stream);
}

int plain_memset(void* to, size_t pitch, int value, size_t width, size_t height, CUstream stream) {
    return (stream ? cuMemsetD2D8_v2_ptds : cuMemsetD2D8)(at(to), pitch, value, width, height);
}

}  // namespace

// Each body gives a status of either interface, and runs with a current context.
#define CALL(name, params, ...)                   \
    extern "C" cudaError_t name params {          \
        return noted([&]() -> int {               \
            TRY(start());                         \
            __VA_ARGS__;                          \
        }());                                     \
    }

// A call and its twin for `--default-stream per-thread`. In the body, `on(stream)` is the driver's stream.
#define ON(fallback) auto on = [](cudaStream_t stream) -> CUstream { return stream ? stream : fallback; }
#define STREAMED(name, suffix, params, ...)         \
    CALL(name, params, ON(nullptr); __VA_ARGS__)    \
    CALL(name##suffix, params, ON(CU_STREAM_PER_THREAD); __VA_ARGS__)

#define FUNCTION(kernel) \
    CUfunction f;        \
    TRY(function_of(kernel, &f))

// What nvcc's generated code calls.

extern "C" {
void** __cudaRegisterFatBinary(void* wrapper) {
    // The wrapper is a magic number, a version and a pointer to the fatbin.
    return (void**)new Image{((const void**)wrapper)[1], {}};
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void** image, const char* host, char*, const char* name) { add_symbol(image, host, name); }
void __cudaRegisterVar(void** image, char* host, char*, const char* name) { add_symbol(image, host, name); }
void __cudaRegisterManagedVar() {}
char __cudaInitModule() { return !kernelproof_not_modelled("__cudaInitModule, which `__managed__` variables need"); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    if (pushed == MOST_NESTED_LAUNCHES) return kernelproof_not_modelled("__cudaPushCallConfiguration, nested this deep");
    configurations[pushed++] = {grid, block, shared, stream};
    return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
    if (pushed == 0) return noted(cudaErrorMissingConfiguration);
    const Configuration& top = configurations[--pushed];
    *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
    return cudaSuccess;
}
// Generated code keeps one handle for all devices, so the handle is the kernel's address on the host.
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return *handle = kernel, cudaSuccess; }
}

// Errors

extern "C" cudaError_t cudaPeekAtLastError() { return last_error; }
extern "C" cudaError_t cudaGetLastError() {
    cudaError_t error = last_error;
    kernelproofSetErrorUnread(false);
    return last_error = cudaSuccess, error;
}

// `error_names.h` is made from the toolkit's own list.
extern "C" const char* cudaGetErrorName(cudaError_t error) {
#define NAME(name) \
    if (error == name) return #name;
#include "error_names.h"
    return "unrecognized error code";
}
extern "C" const char* cudaGetErrorString(cudaError_t error) {
    const char* words;
    return cuGetErrorString(CUresult(error), &words) == CUDA_SUCCESS ? words : cudaGetErrorName(error);
}

// Devices

CALL(cudaSetDevice, (int device), return set_device(device))
CALL(cudaGetDevice, (int* device), return cuCtxGetDevice(device))
CALL(cudaGetDeviceCount, (int* count), return cuDeviceGetCount(count))
CALL(cudaDeviceSynchronize, (), return cuCtxSynchronize())
CALL(cudaDriverGetVersion, (int* version), return cuDriverGetVersion(version))
CALL(cudaRuntimeGetVersion, (int* version), *version = CUDART_VERSION; return cudaSuccess)
CALL(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr which, int device),
     return cuDeviceGetAttribute(value, CUdevice_attribute(which), device))
CALL(cudaDeviceGetPCIBusId, (char* name, int capacity, int device), return cuDeviceGetPCIBusId(name, capacity, device))
CALL(cudaDeviceGetLimit, (size_t* value, cudaLimit which), return cuCtxGetLimit(value, CUlimit(which)))
CALL(cudaDeviceSetLimit, (cudaLimit which, size_t value), return cuCtxSetLimit(CUlimit(which), value))
CALL(cudaDeviceSetCacheConfig, (cudaFuncCache config), return cuCtxSetCacheConfig(CUfunc_cache(config)))
CALL(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest), return cuCtxGetStreamPriorityRange(least, greatest))
CALL(cudaDeviceCanAccessPeer, (int* can, int device, int peer), return cuDeviceCanAccessPeer(can, device, peer))
CALL(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), CUcontext theirs; TRY(primary(&theirs, peer));
     return cuCtxEnablePeerAccess(theirs, flags))
CALL(cudaDeviceDisablePeerAccess, (int peer), CUcontext theirs; TRY(primary(&theirs, peer));
     return cuCtxDisablePeerAccess(theirs))
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

static int properties(cudaDeviceProp* p, int device) {
    if (!p) return cudaErrorInvalidValue;
    memset(p, 0, sizeof *p);
    TRY(cuDeviceGetName(p->name, sizeof p->name, device));
    TRY(cuDeviceGetUuid(&p->uuid, device));
    TRY(cuDeviceTotalMem(&p->totalGlobalMem, device));
    int value;
#define FIELD(field, attribute)                                                 \
    TRY(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_##attribute, device)); \
    p->field = value
    FIELD(major, COMPUTE_CAPABILITY_MAJOR);
    FIELD(minor, COMPUTE_CAPABILITY_MINOR);
    FIELD(multiProcessorCount, MULTIPROCESSOR_COUNT);
    FIELD(warpSize, WARP_SIZE);
    FIELD(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    FIELD(maxThreadsDim[0], MAX_BLOCK_DIM_X);
    FIELD(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
    FIELD(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
    FIELD(maxGridSize[0], MAX_GRID_DIM_X);
    FIELD(maxGridSize[1], MAX_GRID_DIM_Y);
    FIELD(maxGridSize[2], MAX_GRID_DIM_Z);
    FIELD(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
    FIELD(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
    FIELD(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
    FIELD(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    FIELD(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    FIELD(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK);
    FIELD(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
    FIELD(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
    FIELD(totalConstMem, TOTAL_CONSTANT_MEMORY);
    FIELD(memPitch, MAX_PITCH);
    FIELD(textureAlignment, TEXTURE_ALIGNMENT);
    FIELD(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT);
    FIELD(l2CacheSize, L2_CACHE_SIZE);
    FIELD(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH);
    FIELD(pciBusID, PCI_BUS_ID);
    FIELD(asyncEngineCount, ASYNC_ENGINE_COUNT);
    FIELD(canMapHostMemory, CAN_MAP_HOST_MEMORY);
    FIELD(concurrentKernels, CONCURRENT_KERNELS);
    FIELD(unifiedAddressing, UNIFIED_ADDRESSING);
    FIELD(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED);
    FIELD(globalL1CacheSupported, GLOBAL_L1_CACHE_SUPPORTED);
    FIELD(localL1CacheSupported, LOCAL_L1_CACHE_SUPPORTED);
    FIELD(managedMemory, MANAGED_MEMORY);
    FIELD(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS);
    FIELD(cooperativeLaunch, COOPERATIVE_LAUNCH);
#if CUDART_VERSION >= 12000
    FIELD(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED);
#endif
#if CUDART_VERSION < 13000
    FIELD(clockRate, CLOCK_RATE);
    FIELD(memoryClockRate, MEMORY_CLOCK_RATE);
#endif
    return cudaSuccess;
}
CALL(cudaGetDeviceProperties, (cudaDeviceProp* p, int device), return properties(p, device))

// Memory. Unlike the driver, the runtime gives a null pointer for no bytes.

#define ALLOCATE(call) \
    if (!out) return cudaErrorInvalidValue; \
    *out = nullptr;    \
    return bytes ? call : CUDA_SUCCESS

CALL(cudaMalloc, (void** out, size_t bytes), ALLOCATE(cuMemAlloc((CUdeviceptr*)out, bytes)))
CALL(cudaMallocManaged, (void** out, size_t bytes, unsigned flags), ALLOCATE(cuMemAllocManaged((CUdeviceptr*)out, bytes, flags)))
CALL(cudaMallocHost, (void** out, size_t bytes), ALLOCATE(cuMemHostAlloc(out, bytes, 0)))
CALL(cudaHostAlloc, (void** out, size_t bytes, unsigned flags), ALLOCATE(cuMemHostAlloc(out, bytes, flags)))
CALL(cudaMallocPitch, (void** out, size_t* pitch, size_t width, size_t height), bool bytes = width && height;
     ALLOCATE(cuMemAllocPitch((CUdeviceptr*)out, pitch, width, height, 16)))
STREAMED(cudaMallocAsync, _ptsz, (void** out, size_t bytes, cudaStream_t stream),
         ALLOCATE(cuMemAllocAsync((CUdeviceptr*)out, bytes, on(stream))))
STREAMED(cudaMallocFromPoolAsync, _ptsz, (void** out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),
         ALLOCATE(cuMemAllocFromPoolAsync((CUdeviceptr*)out, bytes, pool, on(stream))))
CALL(cudaFree, (void* pointer), return cuMemFree(at(pointer)))
CALL(cudaFreeHost, (void* pointer), return cuMemFreeHost(pointer))
STREAMED(cudaFreeAsync, _ptsz, (void* pointer, cudaStream_t stream), return cuMemFreeAsync(at(pointer), on(stream)))
CALL(cudaMemGetInfo, (size_t* free, size_t* total), return cuMemGetInfo(free, total))
CALL(cudaHostGetDevicePointer, (void** out, void* host, unsigned flags),
     return cuMemHostGetDevicePointer((CUdeviceptr*)out, host, flags))
CALL(cudaDeviceGetDefaultMemPool, (cudaMemPool_t* pool, int device), return cuDeviceGetDefaultMemPool(pool, device))
CALL(cudaDeviceGetMemPool, (cudaMemPool_t* pool, int device), return cuDeviceGetMemPool(pool, device))
CALL(cudaDeviceSetMemPool, (int device, cudaMemPool_t pool), return cuDeviceSetMemPool(device, pool))
CALL(cudaMemPoolCreate, (cudaMemPool_t* out, const cudaMemPoolProps* properties),
     return cuMemPoolCreate(out, (const CUmemPoolProps*)properties))
CALL(cudaMemPoolDestroy, (cudaMemPool_t pool), return cuMemPoolDestroy(pool))
CALL(cudaMemPoolGetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr which, void* value),
     return cuMemPoolGetAttribute(pool, CUmemPool_attribute(which), value))
CALL(cudaMemPoolSetAttribute, (cudaMemPool_t pool, cudaMemPoolAttr which, void* value),
     return cuMemPoolSetAttribute(pool, CUmemPool_attribute(which), value))
CALL(cudaMemPoolSetAccess, (cudaMemPool_t pool, const cudaMemAccessDesc* grants, size_t count),
     return cuMemPoolSetAccess(pool, (const CUmemAccessDesc*)grants, count))
CALL(cudaMemPoolGetAccess, (cudaMemAccessFlags* flags, cudaMemPool_t pool, cudaMemLocation* location),
     return cuMemPoolGetAccess((CUmemAccess_flags*)flags, pool, (CUmemLocation*)location))
CALL(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t bytes), return cuMemPoolTrimTo(pool, bytes))
CALL(cudaGetSymbolAddress, (void** out, const void* symbol), return variable_of(symbol, (CUdeviceptr*)out, nullptr))
CALL(cudaGetSymbolSize, (size_t* out, const void* symbol), return variable_of(symbol, nullptr, out))

static int pointer_attributes(cudaPointerAttributes* out, const void* pointer) {
    if (!out) return cudaErrorInvalidValue;
    unsigned type, managed;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void* places[] = {&type, &managed, &out->device, &out->devicePointer, &out->hostPointer};
    TRY(cuPointerGetAttributes(5, which, places, at(pointer)));
    out->type = managed ? cudaMemoryTypeManaged : cudaMemoryType(type);
    if (out->type == cudaMemoryTypeUnregistered) out->device = cudaInvalidDeviceId, out->hostPointer = (void*)pointer;
    return cudaSuccess;
}
CALL(cudaPointerGetAttributes, (cudaPointerAttributes* out, const void* pointer), return pointer_attributes(out, pointer))

// Copies and memsets

STREAMED(cudaMemcpy, _ptds, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind),
         return copy(to, from, bytes, kind, Form::plain, on(nullptr)))
STREAMED(cudaMemcpyAsync, _ptsz, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
         return copy(to, from, bytes, kind, Form::async, on(stream)))
CALL(cudaMemcpyPeer, (void* to, int, const void* from, int, size_t bytes),
     return cuMemcpyPeer(at(to), nullptr, at(from), nullptr, bytes))
CALL(cudaMemcpyPeerAsync, (void* to, int, const void* from, int, size_t bytes, cudaStream_t stream),
     return cuMemcpyPeerAsync(at(to), nullptr, at(from), nullptr, bytes, stream))
STREAMED(cudaMemcpy2D, _ptds,
         (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind),
         return copy(to, to_pitch, from, from_pitch, width, height, kind, Form::plain, on(nullptr)))
STREAMED(cudaMemcpy2DAsync, _ptsz,
         (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind,
          cudaStream_t stream),
         return copy(to, to_pitch, from, from_pitch, width, height, kind, Form::async, on(stream)))
STREAMED(cudaMemcpyToSymbol, _ptds, (const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind),
         return copy_to_symbol(symbol, from, bytes, offset, kind, Form::plain, on(nullptr)))
STREAMED(cudaMemcpyFromSymbol, _ptds, (void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind),
         return copy_from_symbol(to, symbol, bytes, offset, kind, Form::plain, on(nullptr)))
STREAMED(cudaMemcpyToSymbolAsync, _ptsz,
         (const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind, cudaStream_t stream),
         return copy_to_symbol(symbol, from, bytes, offset, kind, Form::async, on(stream)))
STREAMED(cudaMemcpyFromSymbolAsync, _ptsz,
         (void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind, cudaStream_t stream),
         return copy_from_symbol(to, symbol, bytes, offset, kind, Form::async, on(stream)))
STREAMED(cudaMemset, _ptds, (void* to, int value, size_t bytes), return plain_memset(to, bytes, value, bytes, 1, on(nullptr)))
STREAMED(cudaMemsetAsync, _ptsz, (void* to, int value, size_t bytes, cudaStream_t stream),
         return cuMemsetD8Async(at(to), value, bytes, on(stream)))
STREAMED(cudaMemset2D, _ptds, (void* to, size_t pitch, int value, size_t width, size_t height),
         return plain_memset(to, pitch, value, width, height, on(nullptr)))
STREAMED(cudaMemset2DAsync, _ptsz, (void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream),
         return cuMemsetD2D8Async(at(to), pitch, value, width, height, on(stream)))

// Streams and events

CALL(cudaStreamCreate, (cudaStream_t* out), return cuStreamCreate(out, 0))
CALL(cudaStreamCreateWithFlags, (cudaStream_t* out, unsigned flags), return cuStreamCreate(out, flags))
CALL(cudaStreamCreateWithPriority, (cudaStream_t* out, unsigned flags, int priority),
     return cuStreamCreateWithPriority(out, flags, priority))
CALL(cudaStreamDestroy, (cudaStream_t stream), return cuStreamDestroy(stream))
STREAMED(cudaStreamSynchronize, _ptsz, (cudaStream_t stream), return cuStreamSynchronize(on(stream)))
STREAMED(cudaStreamQuery, _ptsz, (cudaStream_t stream), return cuStreamQuery(on(stream)))
STREAMED(cudaStreamWaitEvent, _ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
         return cuStreamWaitEvent(on(stream), event, flags))
STREAMED(cudaStreamGetFlags, _ptsz, (cudaStream_t stream, unsigned* out), return cuStreamGetFlags(on(stream), out))
STREAMED(cudaStreamGetPriority, _ptsz, (cudaStream_t stream, int* out), return cuStreamGetPriority(on(stream), out))
STREAMED(cudaStreamIsCapturing, _ptsz, (cudaStream_t stream, cudaStreamCaptureStatus* out),
         return cuStreamIsCapturing(on(stream), (CUstreamCaptureStatus*)out))
STREAMED(cudaLaunchHostFunc, _ptsz, (cudaStream_t stream, cudaHostFn_t function, void* data),
         return cuLaunchHostFunc(on(stream), function, data))
STREAMED(cudaStreamAddCallback, _ptsz, (cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned flags),
         return cuStreamAddCallback(on(stream), (CUstreamCallback)callback, data, flags))
#if CUDART_VERSION >= 12080
STREAMED(cudaStreamGetDevice, _ptsz, (cudaStream_t stream, int* out), return cuStreamGetDevice(on(stream), out))
STREAMED(cudaStreamGetId, _ptsz, (cudaStream_t stream, unsigned long long* out), return cuStreamGetId(on(stream), out))
#endif
CALL(cudaEventCreate, (cudaEvent_t* out), return cuEventCreate(out, 0))
CALL(cudaEventCreateWithFlags, (cudaEvent_t* out, unsigned flags), return cuEventCreate(out, flags))
CALL(cudaEventDestroy, (cudaEvent_t event), return cuEventDestroy(event))
CALL(cudaEventQuery, (cudaEvent_t event), return cuEventQuery(event))
CALL(cudaEventSynchronize, (cudaEvent_t event), return cuEventSynchronize(event))
CALL(cudaEventElapsedTime, (float* out, cudaEvent_t first, cudaEvent_t last), return cuEventElapsedTime(out, first, last))
STREAMED(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream), return cuEventRecord(event, on(stream)))
STREAMED(cudaEventRecordWithFlags, _ptsz, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
         return cuEventRecordWithFlags(event, on(stream), flags))

// Kernels

#define LAUNCH(name, cooperative)                                                                                    \
    STREAMED(name, _ptsz, (const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t stream), \
             return launch(kernel, grid, block, args, shared, on(stream), cooperative))
LAUNCH(cudaLaunchKernel, false)
LAUNCH(__cudaLaunchKernel, false)
LAUNCH(cudaLaunchCooperativeKernel, true)

#if CUDART_VERSION >= 11080
STREAMED(cudaLaunchKernelExC, _ptsz, (const cudaLaunchConfig_t* c, const void* kernel, void** args), FUNCTION(kernel);
         CUlaunchConfig config = {c->gridDim.x, c->gridDim.y, c->gridDim.z, c->blockDim.x, c->blockDim.y, c->blockDim.z,
                                  unsigned(c->dynamicSmemBytes), on(c->stream), (CUlaunchAttribute*)c->attrs, c->numAttrs};
         return cuLaunchKernelEx(&config, f, args, nullptr))
#endif

static int function_attributes(cudaFuncAttributes* p, const void* kernel) {
    FUNCTION(kernel);
    if (!p) return cudaErrorInvalidValue;
    memset(p, 0, sizeof *p);
    int value;
#undef FIELD
#define FIELD(field, attribute)                                        \
    TRY(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_##attribute, f)); \
    p->field = value
    FIELD(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    FIELD(sharedSizeBytes, SHARED_SIZE_BYTES);
    FIELD(constSizeBytes, CONST_SIZE_BYTES);
    FIELD(localSizeBytes, LOCAL_SIZE_BYTES);
    FIELD(numRegs, NUM_REGS);
    FIELD(ptxVersion, PTX_VERSION);
    FIELD(binaryVersion, BINARY_VERSION);
    FIELD(maxDynamicSharedSizeBytes, MAX_DYNAMIC_SHARED_SIZE_BYTES);
    FIELD(preferredShmemCarveout, PREFERRED_SHARED_MEMORY_CARVEOUT);
    return cudaSuccess;
}
CALL(cudaFuncGetAttributes, (cudaFuncAttributes* p, const void* kernel), return function_attributes(p, kernel))
CALL(cudaGetFuncBySymbol, (cudaFunction_t* out, const void* kernel), return function_of(kernel, out))
CALL(cudaFuncSetAttribute, (const void* kernel, cudaFuncAttribute which, int value), FUNCTION(kernel);
     return cuFuncSetAttribute(f, CUfunction_attribute(which), value))
CALL(cudaFuncSetCacheConfig, (const void* kernel, cudaFuncCache config), FUNCTION(kernel);
     return cuFuncSetCacheConfig(f, CUfunc_cache(config)))
CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* out, const void* kernel, int threads, size_t shared),
     FUNCTION(kernel); return cuOccupancyMaxActiveBlocksPerMultiprocessor(out, f, threads, shared))
CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
     (int* out, const void* kernel, int threads, size_t shared, unsigned), FUNCTION(kernel);
     return cuOccupancyMaxActiveBlocksPerMultiprocessor(out, f, threads, shared))
CALL(cudaOccupancyAvailableDynamicSMemPerBlock, (size_t* out, const void* kernel, int blocks, int threads),
     FUNCTION(kernel); return cuOccupancyAvailableDynamicSMemPerBlock(out, f, blocks, threads))
