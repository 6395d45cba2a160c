// Sixteen threads parse, compile and launch at once. Build with -DTILECC_SANITIZE=thread to look for races.
#include "check.h"

#include "tilecc.h"

#include <pthread.h>
#include <string.h>

enum { THREADS = 16, SIZE = 64 };

static const char SOURCE[] = "@T.prim_func\n"
                             "def gemm(A: T.Tensor((64, 64), T.float16), C: T.Tensor((64, 64), T.float32)):\n"
                             "    with T.Kernel(1, threads=128):\n"
                             "        a = T.alloc_shared((64, 32), T.float16)\n"
                             "        c = T.alloc_fragment((64, 64), T.float32)\n"
                             "        T.clear(c)\n"
                             "        for k in T.Pipelined(2, num_stages=2):\n"
                             "            T.copy(A[0, k * 32], a)\n"
                             "            T.gemm(a, a, c, transpose_B=True)\n"
                             "        T.copy(c, C)\n";

typedef struct {
    pthread_t thread;
    int number;
    tilecc_function *shared_function;
    tilecc_kernel *shared_kernel, *kernels[2];
    tilecc_error error;
    bool launched;
    _Alignas(16) uint16_t a[SIZE * SIZE + 1];
    _Alignas(16) float c[SIZE * SIZE];
} Job;

// Every other thread passes a misaligned tensor, so that they race to add a variant to the shared kernel.
static bool launch(Job *job) {
    uint16_t *a = job->a + job->number % 2;
    for (int i = 0; i < SIZE * SIZE; i++) tilecc_encode("float16", a, (size_t)i, 1, &(double){job->number});
    const int64_t shape[] = {SIZE, SIZE};
    tilecc_argument arguments[] = {tilecc_tensor(a, "float16", TILECC_HOST, 2, shape),
                                   tilecc_tensor(job->c, "float32", TILECC_HOST, 2, shape)};
    return tilecc_launch(job->shared_kernel, arguments, 2, NULL, &job->error);
}

static void *work(void *data) {
    static const char *const ARCHES[] = {"sm_80", "sm_90a", "sm_100a"};
    Job *job = data;
    tilecc_compile_options options = {.arch = ARCHES[job->number % 3]};
    tilecc_function *own = tilecc_parse(SOURCE, strlen(SOURCE), NULL, &job->error);
    if (!own) return NULL;
    job->kernels[0] = tilecc_compile(own, &options, &job->error);
    job->kernels[1] = tilecc_compile(job->shared_function, &options, &job->error);
    tilecc_builder_free(own);
    job->launched = launch(job);
    return NULL;
}

static void test_threads_get_what_one_would(Context *context) {
    tilecc_function *function = tilecc_parse(SOURCE, strlen(SOURCE), NULL, NULL);
    tilecc_kernel *kernel = tilecc_compile(function, &(tilecc_compile_options){.arch = "sm_90a"}, NULL);
    CHECK(kernel);
    Job *jobs = NEW_ARRAY(context, Job, THREADS);
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (Job){.number = i, .shared_function = function, .shared_kernel = kernel};
        CHECK(pthread_create(&jobs[i].thread, NULL, work, &jobs[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(jobs[i].thread, NULL) == 0);
    for (int i = 0; i < THREADS; i++) {
        if (!jobs[i].kernels[0] || !jobs[i].kernels[1] || !jobs[i].launched)
            fail(context, NOWHERE, "%s", jobs[i].error.message);
        for (int k = 0; k < 2; k++)
            CHECK(!strcmp(tilecc_kernel_ptx(jobs[i].kernels[k]), tilecc_kernel_ptx(jobs[i % 3].kernels[0])));
        for (int e = 0; e < SIZE * SIZE; e++) CHECK(jobs[i].c[e] == (float)(SIZE * i * i));
    }
    CHECK(!strcmp(tilecc_kernel_ptx(kernel), tilecc_kernel_ptx(jobs[1].kernels[0])));
    CHECK(tilecc_variant_ptx(kernel, 1) && !tilecc_variant_ptx(kernel, 2));
    for (int i = 0; i < 2 * THREADS; i++) tilecc_kernel_free(jobs[i / 2].kernels[i % 2]);
    tilecc_kernel_free(kernel);
    tilecc_builder_free(function);
}

int main(void) {
    const Test tests[] = {test_threads_get_what_one_would};
    return run_tests(tests, COUNT_OF(tests));
}
