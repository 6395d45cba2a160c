// Compiles a kernel at run time and launches it: on the first GPU if there is one, or else in the simulator.
//
//     cc with_library.c $(pkg-config --cflags --libs tilecc) -o with_library && ./with_library
#include <stdio.h>
#include <string.h>
#include <tilecc.h>

enum { COUNT = 1000 };

static const char SOURCE[] = "n = T.dynamic('n')\n"
                             "@T.prim_func\n"
                             "def scale(X: T.Tensor((n,), T.float32), factor: T.float32):\n"
                             "    with T.Kernel(T.ceildiv(n, 256), threads=128) as x:\n"
                             "        for i in T.Parallel(256):\n"
                             "            X[x * 256 + i] *= factor\n";

static bool launch(tilecc_kernel *kernel, void *data, int device, tilecc_error *error) {
    tilecc_argument arguments[] = {tilecc_tensor(data, "float32", device, 1, (int64_t[]){COUNT}), tilecc_real(2.5)};
    return tilecc_launch(kernel, arguments, 2, NULL, error);
}

static bool launch_on_gpu(tilecc_kernel *kernel, float *values, tilecc_error *error) {
    size_t bytes = COUNT * sizeof *values;
    void *memory = tilecc_gpu_allocate(0, bytes, error);
    bool succeeded = memory && tilecc_gpu_copy(0, memory, values, bytes, error) && launch(kernel, memory, 0, error) &&
                     tilecc_gpu_copy(0, values, memory, bytes, error);
    tilecc_gpu_free(0, memory);
    return succeeded;
}

int main(void) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = (float)i;

    tilecc_error error;
    tilecc_function *function = tilecc_parse(SOURCE, strlen(SOURCE), NULL, &error);
    tilecc_kernel *kernel = function ? tilecc_compile(function, NULL, &error) : NULL;
    bool on_gpu = tilecc_gpu_count() > 0;
    bool succeeded =
        kernel && (on_gpu ? launch_on_gpu(kernel, values, &error) : launch(kernel, values, TILECC_HOST, &error));
    tilecc_kernel_free(kernel);
    tilecc_builder_free(function);

    if (succeeded)
        printf("2.5 x 999 = %g, %s\n", values[999], on_gpu ? "on the GPU" : "in the simulator");
    else
        fprintf(stderr, "error: %s\n", error.message);
    return !succeeded;
}
