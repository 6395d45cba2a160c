// Rewrites other spellings of a pipelined loop into those that the scheduler can do the most with.
//
//     if c: continue; rest               ->  if not c: rest
//     work; if c: break; rest            ->  work; if not c: rest; if c: break
//     for h in T.serial(2): T.gemm(...)  ->  T.gemm(...); T.gemm(...)
//
// So no jump lies between a load and its last use, and each MMA is a statement of the body. An inner loop that loads
// tiles for MMAs takes the stages of the loop around it, and a long serial one is pipelined if no other loop is.
// A clear is folded into the masked fill after it, and barriers that program order implies are dropped.
#include "analysis/dependence.h"
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/schedule/fills.h"
#include "plan/sweeps.h"

#include <string.h>

enum { MOST_UNROLLED = 16, MOST_UNROLLED_WORK = 32 }; // iterations; and statements, in a loop with MMAs
enum { FEWEST_ITERATIONS = 8, MANY_REGISTERS = 64 };  // of a serial loop that is worth a producer

static bool ends_in(const Planner *planner, const Stmt *stmt, StmtKind jump) {
    return stmt->kind == STMT_IF && stmt->body.count && vec_last(stmt->body)->kind == jump &&
           is_uniform(planner->uniformity, stmt->value, stmt->group);
}

void nest_after_jumps(Planner *planner, Block *block, StmtKind jump) {
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        if (!ends_in(planner, stmt, jump)) continue;
        stmt->body.count--;
        block_append(planner->ir, &stmt->otherwise, (Block){block->items + i + 1, block->count - i - 1, 0});
        block->count = i + 1;
        if (!stmt->body.count)
            *stmt = (Stmt){STMT_IF, stmt->at, stmt->group, .value = ix_not(planner->ir, stmt->value),
                           .body = stmt->otherwise};
    }
    if (!block->count || vec_last(*block)->kind != STMT_IF) return;
    nest_after_jumps(planner, &vec_last(*block)->body, jump);
    nest_after_jumps(planner, &vec_last(*block)->otherwise, jump);
}

static void put_off_break(Planner *planner, Block *body) {
    Ir *ir = planner->ir;
    for (int i = 1; i < body->count; i++) {
        Stmt *stmt = body->items[i];
        Block before = {body->items, i, 0}, rest = {body->items + i + 1, body->count - i - 1, 0}, out = {0};
        if (!ends_in(planner, stmt, STMT_BREAK) || stmt->body.count > 1 || stmt->otherwise.count ||
            !block_contains(before, is_plain_load) || !block_contains(rest, is_tile_operation))
            continue;
        block_append(ir, &out, before);
        if (stmt->value->uses & USES_MEMORY) stmt->value = block_let(ir, &out, stmt->at, "is_last", stmt->value);
        block_append(ir, &block_if(ir, &out, stmt->at, ix_not(ir, stmt->value))->body, rest);
        add_stmt(planner, &out, stmt);
        *body = out;
        return;
    }
}

// ---- Masks ----

static bool clears(Ir *ir, Stmt *stmt, Buffer *buffer) {
    const Stmt *store = only_store(stmt);
    return store && is_all_zero_bits(store->value) && overwrites(ir, stmt, buffer);
}

// `T.clear(a)` and then `if c: a[i, j] = x` for every element become one store of x or zero.
static void absorb_clear(Planner *planner, Stmt *loop, Block *earlier) {
    Ir *ir = planner->ir;
    Stmt *branch = loop->kind == STMT_PARALLEL && loop->body.count == 1 ? loop->body.items[0] : NULL;
    if (!branch || branch->kind != STMT_IF || branch->otherwise.count) return;
    Stmt unmasked = *loop;
    unmasked.body = branch->body;
    Expr *target = moved_element(&unmasked) ? only_store(&unmasked)->store.target : NULL;
    double iterations = 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) iterations *= (double)loop->parallel.extents[dim]->max;
    if (!target || !overwrites(ir, &unmasked, target->buffer) || iterations > (double)buffer_elements(target->buffer) ||
        stmt_touches(ir, &(Stmt){STMT_IF, .value = branch->value}, target->buffer))
        return;
    int at = earlier->count - 1;
    while (at >= 0 && is_tile_operation(earlier->items[at]) && !stmt_touches(ir, earlier->items[at], target->buffer))
        at--;
    if (at < 0 || !clears(ir, earlier->items[at], target->buffer)) return;
    block_store(ir, &branch->otherwise, branch->at, target, expr_const(ir, target->buffer->type, 0));
    memmove(earlier->items + at, earlier->items + at + 1, (size_t)(--earlier->count - at) * sizeof(Stmt *));
}

// ---- Inner loops ----

static bool loads_a_tile(const Stmt *stmt) {
    return (is_plain_load(stmt) && stmt->copy.target.buffer->space == SPACE_SHARED) || moved_element(stmt);
}

static bool is_worth_unrolling(const Stmt *loop) {
    if (loop->kind != STMT_FOR || !expr_is_const(loop->value) || loop->value->max > MOST_UNROLLED) return false;
    int copies = 0, gemms = 0, others = 0;
    vec_each (inner, loop->body) {
        const Stmt *stmt = *inner;
        if (stmt->kind != STMT_LET && !is_tile_operation(stmt)) return false;
        copies += stmt->kind == STMT_COPY && loads_a_tile(stmt);
        gemms += is_gemm(stmt) && stmt->gemm.mode == GEMM_PLAIN;
        others += stmt->kind != STMT_LET;
    }
    if (copies) return copies == others;
    return gemms && !is_pipelined(loop) && !block_contains(loop->body, loads_a_tile) &&
           loop->value->max * loop->body.count <= MOST_UNROLLED_WORK;
}

static void unroll(Ir *ir, const Stmt *loop, Block *out) {
    for (int64_t iteration = 0; iteration < loop->value->max; iteration++) {
        Rewriter rewriter = {.ir = ir};
        rewriter_bind(&rewriter, loop->var, expr_int(ir, iteration));
        block_append(ir, out, rewrite_block(&rewriter, loop->body));
    }
}

static void reform_loops(Planner *planner, Block *block, int stages) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        bool may_change = stages > 1 && is_whole_block(planner, stmt->group);
        if (may_change && is_worth_unrolling(stmt)) {
            unroll(planner->ir, stmt, &out);
            continue;
        }
        if (may_change) absorb_clear(planner, stmt, &out);
        add_stmt(planner, &out, stmt);
        if (is_tile_operation(stmt)) continue;
        if (may_change && stmt->kind == STMT_FOR && stmt->loop.kind <= LOOP_UNROLLED && !planner->by_hand &&
            stmt_contains(stmt, is_gemm) && stmt_contains(stmt, loads_a_tile) &&
            estimate_shared_bytes(planner) < planner->target->shared_limit)
            stmt->loop = (Loop){.kind = LOOP_PIPELINED, .stages = stages + planner->restraint.fewer_stages};
        reform_loops(planner, &stmt->body, stmt_is_loop(stmt) ? stages_of(planner, stmt) : stages);
        reform_loops(planner, &stmt->otherwise, stages);
        if (!is_pipelined(stmt)) continue;
        nest_after_jumps(planner, &stmt->body, STMT_CONTINUE);
        put_off_break(planner, &stmt->body);
    }
    *block = out;
}

// Whether a loop's own statements load tiles that nothing changes, and multiply.
static bool streams_tiles(const Stmt *loop) {
    bool loads = false, multiplies = false;
    vec_each (each, loop->body) {
        const Stmt *stmt = *each;
        const Expr *element = moved_element(stmt);
        loads |=
            loads_a_tile(stmt) && !buffer_root(element ? element->buffer : stmt->copy.source.buffer)->plan->written;
        multiplies |= is_gemm(stmt) && stmt->gemm.mode == GEMM_PLAIN;
    }
    return loads && multiplies;
}

// Many small blocks on an SM hide each other's loads better than a producer does.
static bool has_few_blocks_on_sm(Planner *planner, const Stmt *loop) {
    const Kernel *kernel = planner->kernel;
    Footprint footprint = footprint_of(planner->ir, loop->body);
    double bits = 0, blocks = 1;
    vec_each (touch, footprint.touches)
        if (touch->root->space == SPACE_FRAGMENT)
            bits += (double)buffer_elements(touch->root) * dtype_bits(touch->root->type);
    for (int axis = 0; axis < 3; axis++) blocks *= (double)kernel->grid[axis]->max;
    return bits >= 32.0 * MANY_REGISTERS * kernel->threads || blocks <= 2 * target_costs(planner->target)->sms;
}

// One stage takes no more memory, and gets the loop a producer; depth.c adds what stages there is room for.
static void pipeline_unasked(Stmt *loop, void *data) {
    Planner *planner = data;
    if (loop->kind != STMT_FOR || loop->loop.kind != LOOP_SERIAL || loop->value->max < FEWEST_ITERATIONS ||
        !is_whole_block(planner, loop->group) || !streams_tiles(loop) || !has_few_blocks_on_sm(planner, loop))
        return;
    loop->loop = (Loop){.kind = LOOP_PIPELINED, .stages = 1};
    note(planner, "schedule", loop->at, "this serial loop is pipelined, since it loads tiles for MMAs");
}

// ---- Barriers ----

static bool is_plain_barrier(const Stmt *stmt) {
    return is_call(stmt, CALL_SYNC_THREADS) && !stmt->call.args.count;
}

// The pass `barriers` keeps all else in program order by itself.
static bool may_need_users_barrier(const Stmt *stmt) {
    if (stmt->kind == STMT_COPY) return stmt->copy.combine || stmt->copy.mode != COPY_PLAIN;
    if (stmt->kind == STMT_GEMM) return stmt->gemm.mode != GEMM_PLAIN;
    return stmt->kind == STMT_CALL && !is_plain_barrier(stmt);
}

static bool orders_itself(Planner *planner) {
    if (block_contains(planner->kernel->body, may_need_users_barrier)) return false;
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        if (use->escapes || (use->writes && use->element && !use->loop && use->buffer->space == SPACE_GLOBAL))
            return false;
    return true;
}

static void drop_barriers(Stmt *loop, void *data) {
    Planner *planner = data;
    if (!is_pipelined(loop) || !is_whole_block(planner, loop->group) || !block_contains(loop->body, is_plain_barrier) ||
        !block_contains(loop->body, is_gemm) || !orders_itself(planner))
        return;
    int kept = 0;
    vec_each (stmt, loop->body) {
        if (is_plain_barrier(*stmt))
            note(planner, "schedule", (*stmt)->at, "this barrier gives way to those that the loop's accesses need");
        else
            loop->body.items[kept++] = *stmt;
    }
    loop->body.count = kept;
}

void plan_loop_forms(Planner *planner) {
    Block *body = &planner->kernel->body;
    if (planner->kernel->mesh.count) return;
    if (planner->target->has_wgmma && !planner->by_hand && !planner->publishes &&
        !planner->options->disable_extra_stages && !block_contains(*body, is_pipelined))
        block_visit(*body, pipeline_unasked, planner);
    if (!block_contains(*body, is_pipelined)) return;
    bypass_buffers(planner);
    block_visit(*body, drop_barriers, planner);
    reform_loops(planner, body, 0);
}
