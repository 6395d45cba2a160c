// Launches a kernel that was exported as C. The program needs the CUDA driver, and nothing of tilecc's.
//
//     tilecc build add.tile --emit c -o add.c
//     cc exported.c add.c -I/usr/local/cuda/include -lcuda -o exported && ./exported
#include "add.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 3000 };

static void check(int result, const char *what) {
    if (result == CUDA_SUCCESS) return;
    fprintf(stderr, "%s failed with CUDA error %d\n", what, result);
    exit(1);
}

static float *upload(const float *values) {
    CUdeviceptr memory;
    check(cuMemAlloc(&memory, COUNT * sizeof *values), "cuMemAlloc");
    check(cuMemcpy(memory, (CUdeviceptr)values, COUNT * sizeof *values), "cuMemcpy");
    return (float *)memory;
}

int main(void) {
    CUcontext context;
    check(cuInit(0), "cuInit");
    check(cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
    check(cuCtxPushCurrent(context), "cuCtxPushCurrent");

    static float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = (float)i;
    float *a = upload(values), *b = upload(values), *c = upload(values);
    check(add(a, b, c, COUNT, NULL), "add");
    check(cuMemcpy((CUdeviceptr)values, (CUdeviceptr)c, sizeof values), "cuMemcpy");
    printf("2999 + 2999 = %g\n", values[2999]);
    return 0;
}
