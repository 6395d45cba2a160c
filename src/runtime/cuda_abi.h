// The little that tilecc uses of cuda.h, under the same names, so that it builds without the CUDA toolkit.
//
// With TILECC_USE_CUDA_H defined the types come from cuda.h instead, which is how a test compares the two.
#ifndef TILECC_RUNTIME_CUDA_ABI_H
#define TILECC_RUNTIME_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

// Each of these is X(name, value).
#define DRIVER_CONSTANTS(X)                                                                                            \
    X(CUDA_SUCCESS, 0)                                                                                                 \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                                     \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                     \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                                       \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                                    \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                                           \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                                \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                                       \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                                                                           \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                                                                   \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                                              \
    X(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14)                                                         \
    X(CU_JIT_INFO_LOG_BUFFER, 3)                                                                                       \
    X(CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, 4)                                                                            \
    X(CU_JIT_ERROR_LOG_BUFFER, 5)                                                                                      \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                                           \
    X(CU_JIT_LOG_VERBOSE, 12)                                                                                          \
    X(CU_JIT_GENERATE_LINE_INFO, 13)                                                                                   \
    X(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                                                                              \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                                                        \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                                        \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                                                \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                                               \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)

#ifdef TILECC_USE_CUDA_H
#include <cuda.h>
#else
#define DECLARE_CONSTANT(name, value) name = (value),
enum { DRIVER_CONSTANTS(DECLARE_CONSTANT) };

typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUjit_option, CUstreamCaptureStatus,
    CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUtensorMap_st CUtensorMap;

typedef struct {
    unsigned id;
    union {
        int cooperative, programmaticStreamSerializationAllowed;
        struct {
            unsigned x, y, z;
        } clusterDim;
        uint64_t pad[8];
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;
#endif

// Each is X(the library's symbol, its parameters), and returns a CUresult. CUDA 12.0 has them all.
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(cuInit, (unsigned))                                                                                              \
    X(cuDriverGetVersion, (int *))                                                                                     \
    X(cuGetErrorString, (CUresult, const char **))                                                                     \
    X(cuDeviceGetCount, (int *))                                                                                       \
    X(cuDeviceGet, (CUdevice *, int))                                                                                  \
    X(cuDeviceGetName, (char *, int, CUdevice))                                                                        \
    X(cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice))                                                     \
    X(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice))                                                               \
    X(cuCtxGetCurrent, (CUcontext *))                                                                                  \
    X(cuCtxGetDevice, (CUdevice *))                                                                                    \
    X(cuCtxGetId, (CUcontext, unsigned long long *))                                                                   \
    X(cuCtxPushCurrent_v2, (CUcontext))                                                                                \
    X(cuCtxPopCurrent_v2, (CUcontext *))                                                                               \
    X(cuModuleLoadDataEx, (CUmodule *, const void *, unsigned, CUjit_option *, void **))                               \
    X(cuModuleGetFunction, (CUfunction *, CUmodule, const char *))                                                     \
    X(cuFuncGetAttribute, (int *, CUfunction_attribute, CUfunction))                                                   \
    X(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int))                                                     \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, CUfunction, int, size_t))                                   \
    X(cuOccupancyMaxActiveClusters, (int *, CUfunction, const CUlaunchConfig *))                                       \
    X(cuLaunchKernel, (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, void **)) \
    X(cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **, void **))                                        \
    X(cuMemAlloc_v2, (CUdeviceptr *, size_t))                                                                          \
    X(cuMemFree_v2, (CUdeviceptr))                                                                                     \
    X(cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream))                                                              \
    X(cuMemFreeAsync, (CUdeviceptr, CUstream))                                                                         \
    X(cuMemHostRegister_v2, (void *, size_t, unsigned))                                                                \
    X(cuMemHostGetDevicePointer_v2, (CUdeviceptr *, void *, unsigned))                                                 \
    X(cuLaunchHostFunc, (CUstream, void (*)(void *), void *))                                                          \
    X(cuCtxSynchronize, (void))                                                                                        \
    X(cuMemcpy, (CUdeviceptr, CUdeviceptr, size_t))                                                                    \
    X(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))                                                 \
    X(cuStreamSynchronize, (CUstream))                                                                                 \
    X(cuStreamGetId, (CUstream, unsigned long long *)) \
    X(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *))                                                        \
    X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *))                                                      \
    X(cuEventCreate, (CUevent *, unsigned))                                                                            \
    X(cuEventRecord, (CUevent, CUstream))                                                                              \
    X(cuEventElapsedTime, (float *, CUevent, CUevent))                                                                 \
    X(cuEventDestroy_v2, (CUevent))                                                                                    \
    X(cuTensorMapEncodeTiled, (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *,          \
                               const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned))            \
    X(cuTensorMapEncodeIm2col, (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *,         \
                                const int *, const int *, uint32_t, uint32_t, const uint32_t *, unsigned, unsigned,    \
                                unsigned, unsigned))
// clang-format on

// Before 12.3, a graph cannot capture a launch that overlaps the one before it.
enum { OVERLAP_FIRST_DRIVER = 12030 };

// Drivers up to 13.1 set a bit in the map of a small tensor that must be clear. CUTLASS and Triton clear it too.
enum { SMALL_MAP_LAST_DRIVER = 13010, SMALL_MAP_BYTES = 128 * 1024, SMALL_MAP_BIT = 64 + 21 };

#endif
