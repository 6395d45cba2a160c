// Counts the operations of statements. Index arithmetic is left out: most of it folds into addresses or is hoisted.
#include "plan/work.h"

#include "plan/select/select.h"
#include "target/mma.h"

#include <math.h>

enum { LIKELY_COUNT = 32, VECTOR_BYTES = 16 };

typedef struct {
    Planner *planner;
    const Costs *costs;
    Work work;
    const Stmt *loop; // the parallel loop being counted, or NULL
    double times;     // that each operation is made, over all threads
} Counter;

const char *unit_name(Unit unit) {
    static const char *const NAMES[UNIT_COUNT] = {"tensor cores", "issue slots", "special-function units",
                                                  "shared memory", "L2"};
    return NAMES[unit];
}

Unit busiest_unit(Work work) {
    Unit busiest = UNIT_TENSOR;
    for (Unit unit = 0; unit < UNIT_COUNT; unit++)
        if (work.cycles[unit] > work.cycles[busiest]) busiest = unit;
    return busiest;
}

bool has_idle_tensor_cores(Work work) {
    return work.cycles[UNIT_TENSOR] > 0 && work.cycles[UNIT_ISSUE] > 2 * work.cycles[UNIT_TENSOR];
}

void work_add(Work *total, Work more, double times) {
    for (Unit unit = 0; unit < UNIT_COUNT; unit++) total->cycles[unit] += times * more.cycles[unit];
    total->latency += times * more.latency;
}

double likely_count(const Expr *count) {
    if (count->max - LIKELY_COUNT * LIKELY_COUNT < count->min)
        return fmax(((double)count->min + (double)count->max) / 2, 0);
    return fmax((double)count->min, LIKELY_COUNT);
}

static void issue(Counter *counter, double instructions) {
    counter->work.cycles[UNIT_ISSUE] += instructions / counter->costs->instructions;
}

// A thread works out once what is the same along one of its own dimensions.
static double evaluations(const Counter *counter, Expr *expr) {
    const Parallel *loop = counter->loop ? &counter->loop->parallel : NULL;
    double times = counter->times;
    for (int i = 0; loop && loop->layout && i < loop->layout->count; i++) {
        const Digit *digit = &loop->layout->digits[i];
        if (digit->axis == AXIS_REG && digit->dim != REPLICA &&
            !expr_mentions(counter->planner->ir, expr, loop->vars[digit->dim]))
            times /= (double)digit->extent;
    }
    return times;
}

static void count_access(Counter *counter, const Buffer *buffer, double times) {
    if (buffer->space > SPACE_SHARED) return;
    double bytes = times * dtype_bits(buffer->type) / 8;
    issue(counter, counter->loop ? 2 * bytes / VECTOR_BYTES : times);
    if (!counter->loop) return;
    if (buffer->space == SPACE_SHARED)
        counter->work.cycles[UNIT_SHARED] += bytes / counter->costs->shared_bytes;
    else
        counter->work.cycles[UNIT_L2] += bytes / counter->costs->l2_bytes;
}

FunctionCost function_cost(MathCall call, bool fast_math) {
    static const struct {
        unsigned char accurate, fast, specials;
    } LENGTHS[MATH_COUNT] = {
        [MATH_SQRT] = {8, 1, 1},    [MATH_RSQRT] = {4, 1, 1},   [MATH_RECIPROCAL] = {8, 1, 1},
        [MATH_EXP] = {8, 2, 1},     [MATH_EXP2] = {4, 1, 1},    [MATH_EXP10] = {8, 2, 1},
        [MATH_EXPM1] = {20, 20, 1}, [MATH_LOG] = {22, 2, 1},    [MATH_LOG2] = {22, 1, 1},
        [MATH_LOG10] = {22, 2, 1},  [MATH_LOG1P] = {26, 26, 0}, [MATH_SIN] = {24, 2, 1},
        [MATH_COS] = {24, 2, 1},    [MATH_TAN] = {30, 5, 3},    [MATH_ASIN] = {24, 24, 1},
        [MATH_ACOS] = {24, 24, 1},  [MATH_ATAN] = {24, 24, 1},  [MATH_SINH] = {24, 24, 2},
        [MATH_COSH] = {16, 16, 2},  [MATH_TANH] = {16, 1, 1},   [MATH_SIGMOID] = {16, 4, 2},
        [MATH_ERF] = {24, 24, 1},   [MATH_POW] = {60, 3, 2},    [MATH_ATAN2] = {40, 40, 2},
        [MATH_FMOD] = {40, 40, 1},  [MATH_DIV] = {10, 2, 1},
    };
    bool is_fast = call.rounding == ROUND_FAST || (!call.rounding && fast_math);
    int length = is_fast ? LENGTHS[call.function].fast : LENGTHS[call.function].accurate;
    return (FunctionCost){length ? length : 1, LENGTHS[call.function].specials};
}

static void count_function(Counter *counter, MathCall call, double times) {
    FunctionCost cost = function_cost(call, counter->planner->options->fast_math);
    issue(counter, times * cost.instructions);
    counter->work.cycles[UNIT_SPECIAL] += times * cost.specials / counter->costs->specials;
}

static bool works_on_data(const Expr *expr) {
    return dtype_is_float(expr->type) || expr->uses & USES_MEMORY;
}

static void count_node(Expr *expr, void *data) {
    Counter *counter = data;
    if (!expr->count || expr->op == EXPR_REINTERPRET || (expr->op != EXPR_ADDRESS && !works_on_data(expr))) return;
    double times = evaluations(counter, expr);
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) {
        count_access(counter, expr->buffer, times);
    } else if (expr->op == EXPR_MATH || expr->op == EXPR_DIV) {
        count_function(counter, expr->op == EXPR_DIV ? (MathCall){MATH_DIV, ROUND_DEFAULT} : expr->math, times);
    } else if (expr->type == TYPE_F64) {
        issue(counter, times * counter->costs->instructions / counter->costs->doubles);
    } else {
        bool fuses = (expr->op == EXPR_ADD || expr->op == EXPR_SUB) &&
                     (expr->args[0]->op == EXPR_MUL || expr->args[1]->op == EXPR_MUL) &&
                     !counter->planner->options->disable_fma;
        issue(counter, fuses ? 0 : dtype_bits(expr->type) <= 16 ? times / 2 : times);
    }
}

static void count_slot(Expr **slot, void *data) {
    Counter *counter = data;
    expr_visit(counter->planner->ir, *slot, USES_MEMORY | USES_BOUND, count_node, counter);
}

// An instruction that reads its operands from shared memory runs no faster than that delivers them.
static void count_mma(Counter *counter, const Gemm *gemm) {
    const Costs *costs = counter->costs;
    const GemmPlan *plan = gemm->plan;
    double k = (double)gemm->a.extent[gemm->a.buffer->rank - 1 - gemm->transpose_a]->max;
    double sums = (double)region_elements(&gemm->c), halves = k * dtype_bits(gemm->b.buffer->type) / 16;
    if (!plan || plan->kind == MMA_SYNC) {
        counter->work.cycles[UNIT_TENSOR] += sums * halves / costs->mma_sync_terms;
        issue(counter, sums * halves / (MMA_M * MMA_N * 16) * WARP);
        return;
    }
    double rows = plan->n + (gemm->a.buffer->space == SPACE_SHARED ? plan->m : 0);
    double shared = sums / (plan->m * plan->n) * rows * halves * 2 / costs->shared_bytes;
    counter->work.cycles[UNIT_TENSOR] += fmax(sums * halves / costs->mma_terms, shared);
    counter->work.cycles[UNIT_SHARED] += shared;
}

static void count_merge(Counter *counter, const Reduce *reduce) {
    const Costs *costs = counter->costs;
    if (!reduce->plan || !reduce->source.buffer->layout) return;
    int steps = __builtin_popcount((unsigned)reduce->plan->shuffle_mask);
    double values = counter->times * (double)layout_span(reduce->source.buffer->layout, AXIS_REG);
    issue(counter, values * (2 * steps + (reduce->workspace ? 2 * (double)reduce->plan->parties : 0)));
    counter->work.cycles[UNIT_SHARED] += values * steps / costs->shuffles;
    counter->work.latency += steps * (costs->shuffle_latency + costs->alu_latency);
    if (reduce->workspace) counter->work.latency += 2 * costs->shared_latency + costs->barrier_latency;
}

static void count_block(Counter *counter, Block block, double times);

static void count_parallel(Counter *counter, const Stmt *loop) {
    double iterations = loop->parallel.layout ? (double)layout_replicas(loop->parallel.layout) : 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) iterations *= likely_count(loop->parallel.extents[dim]);
    Counter inner = {counter->planner, counter->costs, .loop = loop, .times = iterations};
    count_block(&inner, loop->body, 1);
    inner.work.latency += counter->costs->alu_latency;
    work_add(&counter->work, inner.work, 1);
}

static bool moves_or_multiplies(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM || stmt->kind == STMT_COPY;
}

// A branch around a part of the work is taken as often as not, and one around the work itself always.
static void count_branch(Counter *counter, Stmt *stmt) {
    bool is_main = block_contains(stmt->body, moves_or_multiplies);
    bool is_split = stmt->otherwise.count && stmt->otherwise.items[0]->group.count < stmt->group.count;
    double share = is_split || (!stmt->otherwise.count && (is_main || counter->loop)) ? 1 : 0.5;
    count_block(counter, stmt->body, share);
    count_block(counter, stmt->otherwise, share);
}

static void count_stmt(Counter *counter, Stmt *stmt) {
    if (!counter->loop) counter->times = stmt->group.count;
    if (stmt->kind == STMT_GEMM) {
        count_mma(counter, &stmt->gemm);
    } else if (stmt->kind == STMT_REDUCE) {
        count_merge(counter, &stmt->reduce);
    } else if (stmt->kind == STMT_PARALLEL) {
        count_parallel(counter, stmt);
    } else if (stmt->kind == STMT_COPY && stmt->copy.plan && uses_tma(stmt)) {
        counter->work.cycles[UNIT_L2] += (double)stmt->copy.plan->bytes / counter->costs->l2_bytes;
    } else if (stmt->kind == STMT_IF) {
        count_branch(counter, stmt);
    } else {
        if (stmt->kind != STMT_COPY) stmt_each_expr(stmt, count_slot, counter);
        count_block(counter, stmt->body,
                    stmt->kind == STMT_FOR       ? likely_count(stmt->value)
                    : stmt->kind == STMT_FOREVER ? LIKELY_COUNT
                                                 : 1);
    }
}

static void count_block(Counter *counter, Block block, double times) {
    Counter inner = *counter;
    inner.work = (Work){0};
    vec_each (stmt, block) count_stmt(&inner, *stmt);
    work_add(&counter->work, inner.work, times);
}

Work block_work(Planner *planner, Block block) {
    Counter counter = {.planner = planner, .costs = target_costs(planner->target)};
    count_block(&counter, block, 1);
    return counter.work;
}

Work stmt_work(Planner *planner, Stmt *stmt) {
    return block_work(planner, (Block){&stmt, 1, 1});
}
