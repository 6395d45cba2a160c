// The C interface from source text to results, and the parts of the runtime that stand alone.
#include "check.h"

#include "runtime/digest.h"
#include "target/tensor_map.h"
#include "tilecc.h"

#include <pthread.h>
#include <string.h>

enum { THREADS = 16, ROWS = 5, MOST_COLUMNS = 48 };

static const char TRANSPOSE[] = "n = T.dynamic('n')\n"
                                "@T.prim_func\n"
                                "def transpose(X: T.Tensor((5, n), T.int32), Y: T.Tensor((n, 5), T.int32)):\n"
                                "    with T.Kernel(T.ceildiv(n, 16), threads=32) as x:\n"
                                "        tile = T.alloc_shared((5, 16), T.int32)\n"
                                "        T.copy(X[0, x * 16], tile)\n"
                                "        for j, i in T.Parallel(16, 5):\n"
                                "            Y[x * 16 + j, i] = tile[i, j]\n";

// The function is freed at once, since the kernel keeps it.
static tilecc_kernel *compile_transpose(void) {
    tilecc_function *function = tilecc_parse(TRANSPOSE, strlen(TRANSPOSE), NULL, NULL);
    tilecc_kernel *kernel = tilecc_compile(function, &(tilecc_compile_options){.arch = "sm_90a"}, NULL);
    tilecc_builder_free(function);
    return kernel;
}

static bool provide(void *memory, int parameter, tilecc_argument *tensor) {
    tensor->data = memory;
    return parameter == 1 && tensor->shape[1] == ROWS && tensor->strides[0] == ROWS;
}

static bool transposes(tilecc_kernel *kernel, int columns) {
    _Alignas(16) int32_t x[ROWS * MOST_COLUMNS], y[ROWS * MOST_COLUMNS] = {0};
    for (int i = 0; i < ROWS * columns; i++) x[i] = i + 1;
    tilecc_argument arguments[] = {tilecc_tensor(x, "i32", TILECC_HOST, 2, (int64_t[]){ROWS, columns}),
                                   {.kind = TILECC_ARGUMENT_OUTPUT}};
    bool right = kernel && tilecc_launch(kernel, arguments, 2,
                                         &(tilecc_launch_options){.allocate = provide, .user = y, .threads = 1}, NULL);
    for (int i = 0; i < ROWS * columns; i++) right &= y[i] == x[i % ROWS * columns + i / ROWS];
    return right;
}

typedef struct {
    pthread_t thread;
    tilecc_kernel *shared;
    int columns;
    bool right;
} Worker;

static void *work(void *data) {
    Worker *worker = data;
    tilecc_kernel *own = compile_transpose();
    worker->right = transposes(own, worker->columns) && transposes(worker->shared, worker->columns);
    tilecc_kernel_free(own);
    return NULL;
}

static void threads_compile_and_launch_at_once(Context *context) {
    tilecc_kernel *shared = compile_transpose();
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.shared = shared, .columns = 32 + i};
        CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) CHECK(workers[i].right);
    for (int i = 1; tilecc_variant_ptx(shared, i); i++) // threads that want the same code share it
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(strcmp(tilecc_variant_ptx(shared, i), tilecc_variant_ptx(shared, earlier)) != 0);
    CHECK(tilecc_variant_ptx(shared, 1) && !tilecc_variant_ptx(shared, 5)); // 32, 8, 4, 2 or 1 divides the width
    tilecc_kernel_free(shared);
}

static void refusals_leave_the_kernel_usable(Context *context) {
    tilecc_kernel *kernel = compile_transpose();
    tilecc_error error;
    tilecc_argument arguments[] = {tilecc_tensor(NULL, "int32", TILECC_HOST, 2, (int64_t[]){ROWS, 8}),
                                   {.kind = TILECC_ARGUMENT_OUTPUT}};
    CHECK(!tilecc_compile(NULL, NULL, &error) && error.status == TILECC_ERROR_VALUE);
    CHECK(!tilecc_launch(kernel, arguments, 1, NULL, &error) && error.status == TILECC_ERROR_TYPE);
    CHECK(!tilecc_launch(kernel, arguments, 2, NULL, &error) && strstr(error.message, "X has elements but no memory"));
    arguments[0].data = &error;
    CHECK(!tilecc_launch(kernel, arguments, 2, NULL, &error) && strstr(error.message, "no allocator"));
    arguments[0].strides[0] = INT64_MAX;
    CHECK(!tilecc_launch(kernel, arguments, 2, NULL, &error) && strstr(error.message, "X is impossibly large"));
    arguments[0].rank = 100;
    CHECK(!tilecc_launch(kernel, arguments, 2, NULL, &error) && strstr(error.message, "X has 100 dimensions"));
    CHECK(transposes(kernel, 7));
    tilecc_kernel_free(kernel);
}

static void a_kernel_describes_itself(Context *context) {
    tilecc_kernel *kernel = compile_transpose();
    tilecc_parameter_info y;
    CHECK(kernel && tilecc_parameter_at(kernel, 1, &y) && !tilecc_parameter_at(kernel, 2, &y));
    CHECK(y.is_written && y.is_row_major && y.shape[0] == -1 && y.shape[1] == ROWS && !strcmp(y.formulas[0], "n"));

    tilecc_argument both[] = {{.kind = TILECC_ARGUMENT_OUTPUT}, {.kind = TILECC_ARGUMENT_OUTPUT}};
    tilecc_launch_options options = {.symbols = &(tilecc_symbol){tilecc_symbol_name(kernel, 0), 9}, .symbol_count = 1};
    CHECK(tilecc_describe_outputs(kernel, both, 2, &options, NULL, NULL));
    CHECK(both[0].strides[0] == 9 && tilecc_tensor_bytes(&both[1]) == 9 * ROWS * sizeof(int32_t));

    char *source, *header, *report = tilecc_explain(kernel, TILECC_REPORT_JSON, NULL);
    CHECK(tilecc_export(kernel, NULL, &source, &header, NULL) && report && strstr(report, "shared_bytes"));
    CHECK(strstr(header, "int transpose(const int32_t *X, int32_t *Y, int32_t n, void *stream);"));
    tilecc_free(source);
    tilecc_free(header);
    tilecc_free(report);
    tilecc_kernel_free(kernel);
}

static void digests_are_sha_256(Context *context) {
    static const char TWO_BLOCKS[] = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    char *million = memset(allocate(context, 1000000), 'a', 1000000);
    CHECK(!strcmp(digest_of("abc", 3).hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"));
    CHECK(!strcmp(digest_of(TWO_BLOCKS, 56).hex, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"));
    CHECK(!strcmp(digest_of(million, 1000000).hex, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"));
}

static void im2col_maps_have_rules_of_their_own(Context *context) {
    const TensorMapFields legal = {.type = MAP_FLOAT16,
                                   .rank = 4,
                                   .sizes = {64, 7, 7, 2},
                                   .strides = {128, 896, 6272},
                                   .box = {64, 1024},
                                   .element_strides = {1, 2, 2, 1},
                                   .swizzle = 128,
                                   .im2col = true,
                                   .lower_corner = {-1, -1},
                                   .upper_corner = {-1, -1}};
    TensorMapFields broken[] = {legal, legal, legal, legal};
    broken[0].box[1] = 1025;
    broken[1].lower_corner[1] = -129;
    broken[2].upper_corner[0] = -8;
    broken[3].rank = 2;
    static const char *const RULES[] = {"1025 pixels", "-128 to 127", "leave nothing", "at least 3"};
    CHECK(!tensor_map_why_rejected(context, &legal));
    for (int i = 0; i < COUNT_OF(RULES); i++) {
        const char *reason = tensor_map_why_rejected(context, &broken[i]);
        CHECK(reason && strstr(reason, RULES[i]));
    }
}

int main(void) {
    static const Test TESTS[] = {threads_compile_and_launch_at_once, refusals_leave_the_kernel_usable,
                                 a_kernel_describes_itself, digests_are_sha_256, im2col_maps_have_rules_of_their_own};
    return run_tests(TESTS, COUNT_OF(TESTS));
}
