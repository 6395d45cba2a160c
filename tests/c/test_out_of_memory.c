// Fails each of the library's allocations in turn. Every call must then report exhausted memory or still be right, leak
// nothing, and leave its kernel usable. The linker sends the library's malloc, calloc and free through this file.
#include "check.h"

#include "tilecc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 64, NEVER = -1 };

static atomic_long made, held, refused;
static long failing = NEVER;
static bool stays_exhausted;

static bool may_allocate(void) {
    long number = made++;
    bool fails = failing != NEVER && (number == failing || (stays_exhausted && number > failing));
    ++*(fails ? &refused : &held);
    return !fails;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void __real_free(void *memory);

void *__wrap_malloc(size_t bytes) {
    return may_allocate() ? __real_malloc(bytes) : NULL;
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return may_allocate() ? __real_calloc(count, bytes) : NULL;
}

void __wrap_free(void *memory) {
    held -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char SOURCE[] = "@T.prim_func\n"
                             "def gemm(A: T.Tensor((64, 64), T.float16), C: T.Tensor((2, 64, 64), T.float32)):\n"
                             "    with T.Kernel(2, threads=128) as x:\n"
                             "        a = T.alloc_shared((64, 32), T.float16)\n"
                             "        c = T.alloc_fragment((64, 64), T.float32)\n"
                             "        T.clear(c)\n"
                             "        for k in T.Pipelined(2, num_stages=2):\n"
                             "            T.copy(A[0, k * 32], a)\n"
                             "            T.gemm(a, a, c, transpose_B=True)\n"
                             "        T.copy(c, C[x, 0, 0])\n";

typedef struct {
    Context *context;
    tilecc_function *function;
    tilecc_kernel *kernel;
    tilecc_error error;
    _Alignas(16) uint16_t a[SIZE * SIZE + 1];
    _Alignas(16) float c[2 * SIZE * SIZE];
} Subject;

static bool given(char *text) {
    tilecc_free(text);
    return text != NULL;
}

static bool parse(Subject *subject) {
    tilecc_function *function = tilecc_parse(SOURCE, strlen(SOURCE), NULL, &subject->error);
    tilecc_builder_free(function);
    return function != NULL;
}

static bool compile(Subject *subject) {
    Context *context = subject->context;
    tilecc_kernel *kernel =
        tilecc_compile(subject->function, &(tilecc_compile_options){.arch = "sm_90a"}, &subject->error);
    CHECK(!kernel || !strcmp(tilecc_kernel_ptx(kernel), tilecc_kernel_ptx(subject->kernel)));
    tilecc_kernel_free(kernel);
    return kernel != NULL;
}

static bool multiply(Subject *subject, int misalignment, bool by_evaluator) {
    Context *context = subject->context;
    tilecc_argument arguments[] = {
        tilecc_tensor(subject->a + misalignment, "float16", TILECC_HOST, 2, (int64_t[]){SIZE, SIZE}),
        tilecc_tensor(subject->c, "float32", TILECC_HOST, 3, (int64_t[]){2, SIZE, SIZE})};
    memset(subject->c, 0, sizeof subject->c);
    bool ran = by_evaluator
                   ? tilecc_evaluate(subject->function, arguments, 2, NULL, &(tilecc_evaluation){0}, &subject->error)
                   : tilecc_launch(subject->kernel, arguments, 2, NULL, &subject->error);
    for (int i = 0; ran && i < COUNT_OF(subject->c); i++) CHECK(subject->c[i] == SIZE);
    return ran;
}

static bool simulate(Subject *subject) {
    return multiply(subject, 0, false);
}

static bool add_a_variant(Subject *subject) {
    return multiply(subject, 1, false);
}

static bool evaluate(Subject *subject) {
    return multiply(subject, 0, true);
}

static bool explain(Subject *subject) {
    return given(tilecc_explain(subject->kernel, TILECC_REPORT_JSON, &subject->error)) &&
           given(tilecc_explain_html(subject->kernel, NULL, NULL, &subject->error)) &&
           given(tilecc_function_text(subject->function, &subject->error));
}

static bool export_as_c(Subject *subject) {
    char *source, *header;
    return tilecc_export(subject->kernel, NULL, &source, &header, &subject->error) && given(source) && given(header);
}

// Returns whether the step got as far as that allocation.
static bool try_failing(Subject *subject, bool (*step)(Subject *), long allocation) {
    Context *context = subject->context;
    long before = held;
    subject->function = tilecc_parse(SOURCE, strlen(SOURCE), NULL, NULL);
    subject->kernel = tilecc_compile(subject->function, &(tilecc_compile_options){.arch = "sm_90a"}, NULL);
    CHECK(subject->kernel);
    made = refused = 0;
    failing = allocation;
    bool succeeded = step(subject);
    failing = NEVER;
    if (!succeeded && (subject->error.status != TILECC_ERROR_MEMORY || !strstr(subject->error.message, "memory")))
        fail(context, NOWHERE, "allocation %ld gave status %d: %s", allocation, subject->error.status,
             subject->error.message);
    CHECK(succeeded || (refused && step(subject)));
    tilecc_kernel_free(subject->kernel);
    tilecc_builder_free(subject->function);
    CHECK(held == before);
    return refused > 0;
}

static void fail_each_allocation(Context *context, bool (*step)(Subject *)) {
    Subject *subject = NEW(context, Subject);
    subject->context = context;
    for (size_t i = 0; i <= SIZE * SIZE; i++) tilecc_encode("float16", subject->a, i, 1, &(double){1});
    long allocation = 0;
    for (; stays_exhausted = allocation % 2, try_failing(subject, step, allocation); allocation++) continue;
    CHECK(allocation > 1);
}

#define EXHAUSTING(step)                                                                                               \
    static void test_##step(Context *context) {                                                                        \
        fail_each_allocation(context, step);                                                                           \
    }

EXHAUSTING(parse)
EXHAUSTING(compile)
EXHAUSTING(simulate)
EXHAUSTING(add_a_variant)
EXHAUSTING(evaluate)
EXHAUSTING(explain)
EXHAUSTING(export_as_c)

int main(void) {
    setenv("TILECC_PTXAS", "", 1);
    setenv("TILECC_LIBCUDA", "no-driver.so", 1); // code loaded on a GPU is kept for good
    const Test tests[] = {test_parse,    test_compile, test_simulate,   test_add_a_variant,
                          test_evaluate, test_explain, test_export_as_c};
    return run_tests(tests, COUNT_OF(tests));
}
