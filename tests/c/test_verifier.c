// Corrupts one number of a finished plan at a time: lowering must refuse every one.
#include "check.h"
#include "language/result.h"
#include "lower/lower.h"
#include "plan/select/select.h"
#include "tilecc.h"

#include <string.h>

// By TMA on sm_90a: two loads in panels, a bulk load and a store. By cp.async and loops on sm_80.
static const char SOURCE[] = "@T.prim_func\n"
                             "def main(A: T.Tensor((256, 512), 'float16'), B: T.Tensor((512, 128), 'float16'),\n"
                             "         Bias: T.Tensor((2048,), 'float32'), C: T.Tensor((256, 128), 'float16')):\n"
                             "    with T.Kernel(4, threads=128) as y:\n"
                             "        a = T.alloc_shared((64, 128), 'float16')\n"
                             "        b = T.alloc_shared((128, 128), 'float16')\n"
                             "        bias = T.alloc_shared((512,), 'float32')\n"
                             "        c = T.alloc_fragment((64, 128), 'float32')\n"
                             "        T.copy(Bias[y * 512], bias, prefer_instruction='tma')\n"
                             "        for i, j in T.Parallel(64, 128):\n"
                             "            c[i, j] = bias[j]\n"
                             "        for k in T.Pipelined(4, num_stages=2):\n"
                             "            T.copy(A[y * 64, k * 128], a)\n"
                             "            T.copy(B[k * 128, 0], b)\n"
                             "            T.gemm(a, b, c)\n"
                             "        T.copy(c, C[y * 64, 0])\n";

typedef enum {
    BOX_STRIDE,
    BOX_STEP,
    BOX_COUNT,
    BOX_ROWS,
    MAP_SWIZZLE,
    MAP_STRIDE,
    MAP_ORDER,
    RUN_LENGTH,
    BYTE_COUNT,
    ANNOUNCED_BYTES,
    BUFFER_OFFSET,
    BUFFER_SIZE,
    BUFFER_SWIZZLE,
    BUFFER_STRIDE,
    LOOP_STRIDE,
    LOOP_EXTENT,
    LOOP_PLACE,
    CORRUPTION_COUNT
} Corruption;

typedef struct {
    Compilation compilation;
    Corruption corruption;
    int skip; // this many copies that it applies to
    bool done;
} Trial;

static Layout *own_copy(Trial *trial, const Layout **layout) {
    Layout *copy = duplicate(trial->compilation.ir->context, *layout, sizeof *copy);
    *layout = copy;
    return copy;
}

static Digit *thread_digit(Trial *trial, Stmt *copy) {
    Layout *layout = own_copy(trial, &copy->body.items[0]->parallel.layout);
    Digit *digit = layout->digits;
    while (digit->axis != AXIS_THREAD) digit++;
    return digit;
}

static bool applies(Corruption corruption, const Stmt *stmt, const Buffer *shared) {
    const CopyPlan *plan = stmt->copy.plan;
    if (corruption <= BOX_COUNT) return uses_tma(stmt) && plan->repeat_count;
    if (corruption <= MAP_ORDER) return plan->kind == MOVE_TILED;
    if (corruption == RUN_LENGTH) return plan->kind == MOVE_BULK;
    if (corruption <= ANNOUNCED_BYTES) return uses_tma(stmt) && (corruption == BYTE_COUNT || plan->arrives);
    if (corruption == BUFFER_SWIZZLE) return plan->kind == MOVE_TILED;
    if (corruption == BUFFER_SIZE) return shared->space == SPACE_SHARED && !shared->plan->is_ring;
    return corruption <= BUFFER_STRIDE
               ? shared->space == SPACE_SHARED && (corruption == BUFFER_OFFSET || shared->layout->count > 1)
               : stmt->body.count > 0;
}

static void corrupt(Stmt *stmt, void *data) {
    Trial *trial = data;
    if (stmt->kind != STMT_COPY) return;
    CopyPlan *plan = stmt->copy.plan;
    Buffer *shared =
        stmt->copy.source.buffer->space == SPACE_SHARED ? stmt->copy.source.buffer : stmt->copy.target.buffer;
    if (!applies(trial->corruption, stmt, shared) || trial->skip--) return;
    trial->done = true;
    switch (trial->corruption) {
    case BOX_STRIDE: plan->repeats[0].stride -= 64; break;
    case BOX_STEP: plan->repeats[0].step += 8; break;
    case BOX_COUNT: plan->repeats[0].extent--; break;
    case BOX_ROWS: plan->map.fields.box[1]--; break;
    case MAP_SWIZZLE: plan->map.fields.swizzle /= 2; break;
    case MAP_STRIDE: plan->map.strides[0] = ix_plus(trial->compilation.ir, plan->map.strides[0], 16); break;
    case MAP_ORDER: plan->dims[0] = plan->dims[1]; break;
    case RUN_LENGTH: plan->run -= 4; break;
    case BYTE_COUNT: plan->bytes -= 16; break;
    case ANNOUNCED_BYTES: plan->announced += 16; break;
    case BUFFER_OFFSET: shared->plan->offset += 8; break;
    case BUFFER_SIZE: shared->plan->bytes -= 16; break;
    case BUFFER_SWIZZLE: own_copy(trial, &shared->layout)->swizzle.shift++; break;
    case BUFFER_STRIDE: own_copy(trial, &shared->layout)->digits[shared->plan->is_ring].stride /= 2; break;
    case LOOP_STRIDE: thread_digit(trial, stmt)->stride *= 2; break;
    case LOOP_EXTENT: thread_digit(trial, stmt)->extent /= 2; break;
    default: thread_digit(trial, stmt)->place *= 2;
    }
}

static void lower(void *compilation) {
    lower_function(compilation);
}

// Returns whether there was such a copy to corrupt.
static bool is_caught(Context *context, const Function *function, const char *arch, Corruption corruption, int which) {
    Ir ir = {.context = context};
    Trial trial = {{&ir, function_clone(&ir, function, NULL), .target = target_named(arch)}, corruption, .skip = which};
    plan_function(&trial.compilation);
    block_visit(trial.compilation.function->kernels.items[0]->body, corrupt, &trial);
    bool lowered = context_protect(context, lower, &trial.compilation);
    const char *message = context->fault.message;
    bool is_refused = !lowered && (strstr(message, "the verifier rejected") || strstr(message, "layout needs threads"));
    if (trial.done ? !is_refused : !lowered)
        fail(context, NOWHERE, "corruption %d of copy %d on %s: %s", corruption, which, arch,
             lowered ? "not caught" : context->fault.message);
    return trial.done;
}

static void every_corruption_is_caught(Context *context) {
    tilecc_function *parsed = tilecc_parse(SOURCE, strlen(SOURCE), NULL, &(tilecc_error){0});
    CHECK(parsed);
    for (int corruption = 0; corruption < CORRUPTION_COUNT; corruption++) {
        int hopper = 0, ampere = 0;
        while (is_caught(context, builder_function(parsed), "sm_90a", (Corruption)corruption, hopper)) hopper++;
        while (is_caught(context, builder_function(parsed), "sm_80", (Corruption)corruption, ampere)) ampere++;
        CHECK(hopper + ampere > 0);
    }
    tilecc_builder_free(parsed);
}

int main(void) {
    const Test tests[] = {every_corruption_is_caught};
    return run_tests(tests, COUNT_OF(tests));
}
