// Plans a product on wgmma: how the warpgroups share it, and the widest instruction that its operands' layouts allow.
#include "plan/memory/memory.h"
#include "plan/schedule/schedule.h"
#include "plan/select/gemm.h"
#include "target/costs.h"

#include <math.h>

enum { IDLING_CYCLES = 300 };
enum { WIDEST = 256, SPARE_REGISTERS = 26 }; // ptxas wants that many beside one instruction's accumulators

int register_limit(int threads) {
    return (int)min64(512 / ceil_div(threads, WARPGROUP) / 8 * 8, 255);
}

static const char *why_not_these_operands(const Product *product) {
    Planner *planner = product->planner;
    const Gemm *gemm = &product->stmt->gemm;
    DType a = gemm->a.buffer->type, b = gemm->b.buffer->type;
    if (!planner->target->has_wgmma) return format_string(planner->context, "%s has none", planner->target->name);
    if (planner->options->disable_wgmma && gemm->mode == GEMM_PLAIN) return "it is disabled";
    if (!group_is_aligned(product->stmt->group, WARPGROUP)) return "it needs whole warpgroups of 128 threads";
    if (!mma_accumulator(a, b, gemm->c.buffer->type) || dtype_bits(gemm->c.buffer->type) > 32)
        return format_string(planner->context, "it has no form for %s times %s", dtype_name(a), dtype_name(b));
    if (gemm->scale_a.buffer) return "it takes no scale factors";
    if (gemm->b.buffer->space != SPACE_SHARED) return "B is not in shared memory";
    if (product->m % WGMMA_M || product->n % MMA_N || product->k * dtype_bits(a) % MMA_K_BITS)
        return format_string(planner->context, "%lld x %lld x %lld is no multiple of 64 x 8 x %d",
                             (long long)product->m, (long long)product->n, (long long)product->k,
                             MMA_K_BITS / dtype_bits(a));
    return NULL;
}

bool suits_wgmma(const Product *product) {
    const Gemm *gemm = &product->stmt->gemm;
    return !why_not_these_operands(product) && (gemm->transpose_b || dtype_bits(gemm->b.buffer->type) == 16);
}

static bool is_in_loop_with_stages(Block block, const Stmt *wanted, bool is_inside) {
    vec_each (each, block) {
        const Stmt *stmt = *each;
        bool has_stages = is_inside || (is_pipelined(stmt) && stmt->loop.stages > 1);
        if (stmt == wanted) return is_inside;
        if (is_in_loop_with_stages(stmt->body, wanted, has_stages) ||
            is_in_loop_with_stages(stmt->otherwise, wanted, is_inside))
            return true;
    }
    return false;
}

// Warpgroups side by side each read all of A. Where that outlasts their MMAs by more than the conversions cost that
// follow from leaving one idle, fewer and wider ones are faster. That takes a producer, so that the idle one can go on
// with other MMAs meanwhile.
static bool starves_on_a(const Product *product, int columns) {
    const Gemm *gemm = &product->stmt->gemm;
    const Costs *costs = target_costs(product->planner->target);
    if (columns == 1 || gemm->a.buffer->space != SPACE_SHARED || product->planner->by_hand) return false;
    double halves = (double)product->k * dtype_bits(gemm->a.buffer->type) / 16, m = (double)product->m,
           n = (double)product->n;
    double reading = (m * columns + n * m / WGMMA_M) * halves * 2 / costs->shared_bytes;
    double by_fewer = fmax((m * (columns >> 1) + n * m / WGMMA_M) * halves * 2 / costs->shared_bytes,
                           m * n * halves / costs->mma_terms);
    return reading - by_fewer > IDLING_CYCLES && !product->planner->options->disable_warp_specialization &&
           is_in_loop_with_stages(product->planner->kernel->body, product->stmt, false);
}

// Splitting along m comes first: each warpgroup then reads less of shared memory, and holds whole rows.
static MmaGrid choose_grid(const Product *product, DType type) {
    const Stmt *stmt = product->stmt;
    int groups = stmt->group.count / WARPGROUP, best_score = -1;
    MmaGrid best = {0};
    for (int rows = 1; rows <= groups; rows++)
        for (int columns = 1; columns * rows <= groups; columns++) {
            if (product->m % (INT64_C(1) * WGMMA_M * rows) || product->n % (INT64_C(1) * MMA_N * columns)) continue;
            MmaGrid grid = {stmt->group.first,
                            4,
                            rows,
                            columns,
                            (int)(product->m / WGMMA_M / rows),
                            (int)(product->n / MMA_N / columns)};
            int score = 16 * rows * columns + (stmt->gemm.policy == POLICY_FULL_COLUMN ? columns : rows);
            if (starves_on_a(product, columns)) score = 0;
            if (stmt->gemm.c.buffer->layout && can_hold(&stmt->gemm.c, type, accumulator_layout(product, grid)))
                score += 1000;
            if (score <= best_score) continue;
            best = grid;
            best_score = score;
        }
    return best;
}

static bool can_read(Planner *planner, const Matrix *matrix, int64_t outer, int64_t k, MatrixView *view) {
    prefer_swizzled(planner, matrix);
    int64_t bytes = k * dtype_bits(matrix->region->buffer->type) / 8; // a swizzled row must hold them all
    return describe_matrix(planner, matrix, outer, k, view) &&
           (!view->along_k || view->swizzle == 16 || view->swizzle >= bytes) &&
           (view->along_k || dtype_bits(matrix->region->buffer->type) == 16);
}

static bool choose_width(const Product *product, MmaGrid grid, DType type, GemmPlan *plan) {
    int columns = grid.tiles_n * MMA_N;
    int room = (register_limit(product->planner->kernel->threads) - SPARE_REGISTERS) * 64 / dtype_bits(type);
    for (plan->n = (int)min64(min64(columns, WIDEST), room) / MMA_N * MMA_N; plan->n; plan->n -= MMA_N) {
        bool exists = type != TYPE_I32 || plan->n <= 32 || plan->n % 16 == 0;
        if (exists && columns % plan->n == 0 &&
            can_read(product->planner, &product->b, plan->n, plan->k, &plan->b_view))
            break;
    }
    plan->tiles_n = plan->n ? columns / plan->n : 0;
    return plan->n > 0;
}

static void hold_a_in_registers(const Product *product, MmaGrid grid, Block *out) {
    Planner *planner = product->planner;
    Gemm *gemm = &product->stmt->gemm;
    Buffer *a = gemm->a.buffer;
    const Layout *layout = mma_layout_a(planner->context, grid, product->m, product->k, dtype_bits(a->type));
    if (!gemm->transpose_a && can_hold(&gemm->a, a->type, layout)) {
        if (!a->layout) set_layout(planner, a, layout, "a matrix operand");
        return;
    }
    a = load_operand(product, out, &product->a, a->type, layout, false, expr_int(planner->ir, 0));
    gemm->a = region_whole(planner->ir, a);
    gemm->transpose_a = false;
}

const char *plan_wgmma(const Product *product, Block *out) {
    Planner *planner = product->planner;
    Stmt *stmt = product->stmt;
    Gemm *gemm = &stmt->gemm;
    const char *refusal = why_not_these_operands(product);
    if (refusal) return refusal;
    DType type = mma_accumulator(gemm->a.buffer->type, gemm->b.buffer->type, gemm->c.buffer->type);
    MmaGrid grid = choose_grid(product, type);
    int bits = dtype_bits(gemm->a.buffer->type), depth = MMA_K_BITS / bits;
    GemmPlan plan = {MMA_WGMMA,
                     WGMMA_M,
                     0,
                     depth * (gemm->metadata.buffer ? 2 : 1),
                     grid.groups_m,
                     grid.groups_n,
                     .tiles_m = grid.tiles_m};
    if (!choose_width(product, grid, type, &plan))
        return format_string(planner->context, "no descriptor can show `%s` with this layout, origin and operand order",
                             gemm->b.buffer->name);
    const Layout *layout = accumulator_layout(product, grid);
    if (gemm->mode == GEMM_WGMMA && !can_hold(&gemm->c, type, layout))
        return format_string(planner->context,
                             "`%s` is not a whole %s fragment that is free to take the accumulator's layout",
                             gemm->c.buffer->name, dtype_name(type));

    Block after = {0};
    gemm->c = region_whole(planner->ir, accumulator_for(product, type, layout, out, &after));
    if (gemm->a.buffer->space != SPACE_SHARED || !can_read(planner, &product->a, WGMMA_M, depth, &plan.a_view))
        hold_a_in_registers(product, grid, out);
    if (gemm->metadata.buffer)
        gemm->metadata = load_metadata(product, out, grid, bits, (int)(product->k / depth), expr_int(planner->ir, 0));
    gemm->transpose_metadata = false;
    buffer_plan(planner->ir, gemm->a.buffer)->async_access = buffer_plan(planner->ir, gemm->b.buffer)->async_access =
        true;
    gemm->plan = duplicate(planner->context, &plan, sizeof plan);
    add_stmt(planner, out, stmt);
    block_append(planner->ir, out, after);
    note(planner, "gemm", stmt->at, "%swgmma m64n%dk%d on %s, A from %s, %d x %d warpgroups with %d x %d tiles each",
         gemm->metadata.buffer ? "sparse " : "", plan.n, plan.k, dtype_name(gemm->b.buffer->type),
         gemm->a.buffer->space == SPACE_SHARED ? "shared memory" : "registers", grid.groups_m, grid.groups_n,
         plan.tiles_m, plan.tiles_n);
    return NULL;
}
