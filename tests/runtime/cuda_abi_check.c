// Prints the sizes and offsets in runtime/cuda_abi.h. Built against cuda.h, it also holds each constant and each
// function's type to the real one.
#include "runtime/cuda_abi.h"

#include <stdio.h>

#ifdef TILECC_USE_CUDA_H
#undef cuEventElapsedTime // the first version, which older drivers have too
__typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;

#define CHECK_CONSTANT(name, value) _Static_assert(name == (value), #name);
DRIVER_CONSTANTS(CHECK_CONSTANT)

#define CHECK_FUNCTION(name, parameters)                                                                               \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), CUresult parameters), #name);
DRIVER_FUNCTIONS(CHECK_FUNCTION)
#endif

#define SHOW(...) printf("%s = %zu\n", #__VA_ARGS__, (size_t)(__VA_ARGS__))
#define SHOW_FIELD(Type, field) SHOW(offsetof(Type, field)), SHOW(sizeof(((Type *)0)->field))

// cuda.h renames a function whose plain name is an outdated symbol, and then the two spellings differ.
#define QUOTE(name) #name
#define SHOW_SYMBOL(name, parameters) puts(QUOTE(name));

int main(void) {
    SHOW(sizeof(CUresult)), SHOW(sizeof(CUdevice)), SHOW(sizeof(CUdeviceptr)), SHOW(sizeof(CUjit_option));
    SHOW(sizeof(CUdevice_attribute)), SHOW(sizeof(CUfunction_attribute));
    SHOW(sizeof(CUstreamCaptureMode)), SHOW(sizeof(CUstreamCaptureStatus));
    SHOW(sizeof(CUlaunchAttribute)), SHOW(_Alignof(CUlaunchAttribute)), SHOW(sizeof(CUlaunchConfig));
    SHOW_FIELD(CUlaunchAttribute, id), SHOW_FIELD(CUlaunchAttribute, value.cooperative);
    SHOW_FIELD(CUlaunchAttribute, value.clusterDim.x), SHOW_FIELD(CUlaunchAttribute, value.clusterDim.z);
    SHOW_FIELD(CUlaunchConfig, gridDimX), SHOW_FIELD(CUlaunchConfig, gridDimY), SHOW_FIELD(CUlaunchConfig, gridDimZ);
    SHOW_FIELD(CUlaunchConfig, blockDimX), SHOW_FIELD(CUlaunchConfig, blockDimY), SHOW_FIELD(CUlaunchConfig, blockDimZ);
    SHOW_FIELD(CUlaunchConfig, sharedMemBytes), SHOW_FIELD(CUlaunchConfig, hStream);
    SHOW_FIELD(CUlaunchConfig, attrs), SHOW_FIELD(CUlaunchConfig, numAttrs);
    DRIVER_FUNCTIONS(SHOW_SYMBOL)
    return 0;
}
