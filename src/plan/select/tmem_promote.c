// Moves the accumulators of plain products from fragments into tensor memory.
//
// The product is given a twin of its fragment. The value goes over before a run of statements that touch only the twin,
// and comes back before the next that touches the fragment. So a GEMM's accumulator stays in tensor memory for its
// whole loop, while attention's comes back on every trip to be rescaled.
#include "plan/memory/memory.h"
#include "plan/schedule/schedule.h"
#include "plan/select/tmem.h"

typedef struct {
    Planner *planner;
    Buffer *fragment, *twin;
    ThreadGroup group;
} Twins;

typedef struct {
    Planner *planner;
    Buffers buffers; // all that are in tensor memory so far
    Vec(Twins) twins;
} Promotion;

// A block could then hold the columns that the one it waits for, on the same SM, is waiting to be given.
static bool may_wait_for_a_neighbour(Planner *planner) {
    bool waits = planner->plan->cooperative || kernel_cluster_size(planner->kernel) > 1 ||
                 block_contains(planner->kernel->body, polls);
    return waits && 2 * estimate_shared_bytes(planner) <= planner->target->shared_limit;
}

static bool same_group(ThreadGroup a, ThreadGroup b) {
    return a.first == b.first && a.count == b.count && a.divergent == b.divergent;
}

static const char *why_not_here(Planner *planner, const Stmt *stmt) {
    if (planner->options->disable_wgmma) return "it is disabled";
    if (!group_is_aligned(stmt->group, WARPGROUP)) return "reading tensor memory needs whole warpgroups of 128 threads";
    if (planner->plan->tmem->paired) return "the kernel's other products are for pairs of blocks";
    if (may_wait_for_a_neighbour(planner))
        return "blocks that wait for each other must not also wait for tensor memory";
    if (block_contains(planner->kernel->body, ends_thread)) return "a thread that returns early could not release it";
    return NULL;
}

static Buffer *twin_of(const Promotion *promotion, const Stmt *stmt, DType sum) {
    vec_each (twins, promotion->twins)
        if (twins->fragment == stmt->gemm.c.buffer && region_is_whole(&stmt->gemm.c) && twins->twin->type == sum &&
            same_group(twins->group, stmt->group))
            return twins->twin;
    return NULL;
}

static bool has_twin(const Promotion *promotion, Buffer *fragment) {
    vec_each (twins, promotion->twins)
        if (buffer_root(twins->fragment) == buffer_root(fragment)) return true;
    return false;
}

static bool has_room(const Promotion *promotion, const Product *product, const GemmPlan *plan, bool needs_twin) {
    const Buffer *a = product->stmt->gemm.a.buffer;
    int widths[2], count = 0;
    if (needs_twin) widths[count++] = plan->tiles_m * (int)product->n;
    if (a->space == SPACE_FRAGMENT) widths[count++] = plan->tiles_m * (int)product->k * dtype_bits(a->type) / CELL_BITS;
    return tmem_has_room(promotion->planner, promotion->buffers, widths, count);
}

static const char *promote(Promotion *promotion, Stmt *stmt, Block *out) {
    Planner *planner = promotion->planner;
    Gemm *gemm = &stmt->gemm;
    Product product = product_of(planner, stmt);
    GemmPlan plan;
    DType sum = mma_accumulator(gemm->a.buffer->type, gemm->b.buffer->type, gemm->c.buffer->type);
    const char *refusal = why_not_here(planner, stmt);
    if (!refusal && dtype_bits(gemm->c.buffer->type) > 32) refusal = "it has no 64-bit sums";
    if (!refusal) refusal = shape_tmem_product(&product, sum ? sum : TYPE_F32, &plan);
    if (refusal) return refusal;
    Buffer *twin = twin_of(promotion, stmt, plan.tmem->mma.sum);
    if (!has_room(promotion, &product, &plan, !twin)) return "tensor memory has no room left in its 512 columns";

    Region c = gemm->c;
    bool is_new = !twin, stays = twin || (region_is_whole(&c) && !has_twin(promotion, c.buffer));
    bool moves_a = gemm->a.buffer->space == SPACE_FRAGMENT;
    if (is_new) twin = buffer_for_region(planner, &c, SPACE_TMEM, plan.tmem->mma.sum, "tmem");
    gemm->c = region_whole(planner->ir, twin);
    Block planned = {0};
    if ((refusal = add_tmem_product(&product, &plan, &planned))) {
        gemm->c = c;
        return refusal;
    }
    if (!stays && !expr_is(gemm->clear, true)) add_copy(planner, out, stmt->at, c, gemm->c);
    block_append(planner->ir, out, planned);
    if (!stays) add_copy(planner, out, stmt->at, gemm->c, c);
    if (is_new && stays) vec_push(planner->context, &promotion->twins, (Twins){planner, c.buffer, twin, stmt->group});
    if (is_new) vec_push(planner->context, &promotion->buffers, twin);
    if (moves_a) vec_push(planner->context, &promotion->buffers, gemm->a.buffer);
    return NULL;
}

static void promote_in(Promotion *promotion, Block *block) {
    Planner *planner = promotion->planner;
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (stmt->kind == STMT_GEMM && !stmt->gemm.plan && stmt->gemm.mode == GEMM_PLAIN &&
            !stmt->gemm.metadata.buffer && !stmt->gemm.scale_a.buffer) {
            const char *refusal = promote(promotion, stmt, &out);
            if (!refusal) continue;
            if (stmt->gemm.a.buffer->space == SPACE_TMEM) take_from_tmem(planner, stmt->at, &stmt->gemm.a, true, &out);
            note(planner, "gemm", stmt->at, "not tcgen05.mma: %s", refusal);
        } else if (!is_tile_operation(stmt)) {
            promote_in(promotion, &stmt->body);
            promote_in(promotion, &stmt->otherwise);
        }
        add_stmt(planner, &out, stmt);
    }
    *block = out;
}

// ---- Where the value changes sides ----

static bool fills_with_zero(Planner *planner, Stmt *stmt, Buffer *fragment) {
    if (!stmt || stmt->kind != STMT_PARALLEL || stmt->body.count != 1 || !overwrites(planner->ir, stmt, fragment))
        return false;
    const Expr *value = stmt->body.items[0]->value;
    return expr_is_const(value) && !scalar_to_bits(value->type, value->value);
}

// Whether the first product to run in the statement overwrites the twin. It is made to, if the old value is zero.
static bool starts_afresh(const Twins *twins, Stmt *stmt, bool is_zero, Expr *first_trip, Rewriter *at_start) {
    Ir *ir = twins->planner->ir;
    if (stmt->kind == STMT_GEMM) {
        if (expr_is(rewrite_expr(at_start, stmt->gemm.clear), true)) return true;
        if (is_zero) stmt->gemm.clear = expr_binary(ir, EXPR_OR, first_trip, stmt->gemm.clear);
        return is_zero;
    }
    if (stmt->kind != STMT_FOR || stmt->value->min < 1 || stmt_contains(stmt, is_jump)) return false;
    rewriter_bind(at_start, stmt->var, expr_const(ir, stmt->var->expr->type, 0));
    Stmt **inner = stmt->body.items;
    while (!stmt_touches(twins->planner->ir, *inner, twins->twin)) inner++;
    return starts_afresh(twins, *inner, is_zero, ix_and(ir, first_trip, ix_is(ir, stmt->var->expr, 0)), at_start);
}

static void add_crossing(const Twins *twins, Block *out, Position at, Buffer *from, Buffer *to) {
    Ir *ir = twins->planner->ir;
    add_copy(twins->planner, out, at, region_whole(ir, from), region_whole(ir, to));
}

static bool leaves_block(Stmt *stmt) {
    return stmt->kind != STMT_FOR && stmt->kind != STMT_FOREVER && stmt_contains(stmt, is_jump);
}

// The value is in the fragment where the block begins and wherever it is left.
static void place_crossings(const Twins *twins, Block *block) {
    Planner *planner = twins->planner;
    Block out = {0};
    Stmt *in_tmem = NULL, *last_in_registers = NULL;
    vec_each (each, *block) {
        Stmt *stmt = *each;
        bool has_products = stmt_touches(planner->ir, stmt, twins->twin);
        bool needs_fragment = stmt_touches(planner->ir, stmt, twins->fragment) || leaves_block(stmt) ||
                              (has_products && !same_group(stmt->group, twins->group));
        if (needs_fragment) {
            if (in_tmem && !overwrites(planner->ir, stmt, twins->fragment))
                add_crossing(twins, &out, stmt->at, twins->twin, twins->fragment);
            if (has_products) place_crossings(twins, &stmt->body);
            if (has_products) place_crossings(twins, &stmt->otherwise);
            in_tmem = NULL;
            last_in_registers = stmt;
        } else if (has_products) {
            bool is_zero = !in_tmem && fills_with_zero(planner, last_in_registers, twins->fragment);
            if (!in_tmem &&
                !starts_afresh(twins, stmt, is_zero, expr_bool(planner->ir, true), &(Rewriter){.ir = planner->ir}))
                add_crossing(twins, &out, stmt->at, twins->fragment, twins->twin);
            in_tmem = stmt;
        }
        add_stmt(planner, &out, stmt);
    }
    if (in_tmem) add_crossing(twins, &out, in_tmem->at, twins->twin, twins->fragment);
    *block = out;
}

void promote_accumulators(Planner *planner) {
    Promotion promotion = {planner, .buffers = tmem_buffers(planner)};
    mark_thread_groups(planner);
    promote_in(&promotion, &planner->kernel->body);
    vec_each (twins, promotion.twins) {
        mark_thread_groups(planner);
        place_crossings(twins, &planner->kernel->body);
    }
}
