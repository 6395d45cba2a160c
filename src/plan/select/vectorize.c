// Chooses which of a thread's iterations run side by side: enough for each access's widest vector, and for a whole
// ldmatrix. Lanes run each statement in turn, so a body whose iterations meet in what a thread keeps for itself has
// none.
#include "plan/layout/collisions.h"
#include "plan/layout/layouts.h"
#include "plan/select/select.h"
#include "plan/select/vectors.h"
#include "plan/sweeps.h"
#include "plan/sync/ownership.h"

// Lanes issue their loads together, even where those form no vector, or several.
enum { LOADS_IN_FLIGHT = 4, MOST_LANES_FOR_LOADS = 32 };

int64_t own_run(const Layout *layout, int dim) {
    int64_t run = 1;
    for (int i = layout->count - 1; i >= 0; i--) {
        if (layout->digits[i].dim != dim) continue;
        if (layout->digits[i].axis != AXIS_REG) break;
        run *= layout->digits[i].extent;
    }
    return run;
}

static bool needs_own_turn(const Stmt *stmt) {
    if (is_call(stmt, CALL_ASSUME) || is_call(stmt, CALL_PURE_ASM)) return false;
    if (stmt->kind == STMT_CALL) return stmt->call.callee != CALL_ATOMIC || stmt->var;
    return is_jump(stmt) || stmt->kind == STMT_FOREVER || is_tile_operation(stmt) ||
           (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTORIZED);
}

static bool meets_other_threads(const Stmt *stmt) {
    return stmt->kind == STMT_CALL && stmt->var && stmt->call.callee != CALL_ATOMIC &&
           stmt->call.callee != CALL_ATOMIC_LOAD;
}

// `total = total + x`, where x does not read it: lanes may do that one after another.
static bool only_accumulates(Uses uses, const Use *write) {
    int reads = 0;
    const Expr *value = write->stmt->value;
    vec_each (use, uses) {
        if (use == write || buffer_root(use->buffer) != buffer_root(write->buffer)) continue;
        if (use->stmt != write->stmt || reads++ || value->count != 2 || value->op == EXPR_LOAD ||
            (value->args[0] != use->element && value->args[1] != use->element))
            return false;
    }
    return true;
}

static bool lanes_are_independent(Planner *planner, Block body, Var *const *vars, int count) {
    if (planner->options->disable_vectorize || block_contains(body, needs_own_turn)) return false;
    Uses uses = block_uses(planner->ir, body);
    vec_each (use, uses) {
        if (use->escapes) return false;
        if (!use->writes || use->buffer->partial || use->buffer->space < SPACE_FRAGMENT) continue;
        bool has_own_element = true;
        for (int i = 0; i < count; i++)
            has_own_element &= vars[i]->expr->max == 0 || expr_mentions(planner->ir, use->element, vars[i]);
        if (!has_own_element && !only_accumulates(uses, use)) return false;
    }
    return true;
}

static bool is_read(Uses uses, Buffer *buffer) {
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == buffer_root(buffer)) return true;
    return false;
}

// Whether a thread's iterations may update one register in steps, or one element in memory, which lanes would
// interleave.
static bool iterations_share_elements(Planner *planner, Stmt *loop, Uses uses) {
    vec_each (write, uses) {
        bool is_in_memory = write->buffer->space < SPACE_FRAGMENT;
        if (!write->writes || write->buffer->partial || !is_read(uses, write->buffer) ||
            (is_in_memory ? write->stmt->kind != STMT_STORE : only_accumulates(uses, write)) ||
            iterations_are_apart(planner, loop, write->element))
            continue;
        if (!is_in_memory || repeats_within_thread(planner, write)) return true;
    }
    return false;
}

// Lanes all read before any writes, so those of an update such as `s[key[i]] += 1` must reach different elements.
static void list_scatters(Planner *planner, Stmt *loop, Uses uses) {
    vec_each (write, uses) {
        if (!write->writes || write->buffer->space >= SPACE_FRAGMENT || write->stmt->kind != STMT_STORE ||
            !is_read(uses, write->buffer) || iterations_are_apart(planner, loop, write->element))
            continue;
        vec_each (read, uses) {
            if (read->writes || !names_the_same(read, write) || !is_sure_beside(planner, write, read)) continue;
            if (compare_indices(planner, (Accesses){&(const Use *){write}, 1, 1}) != NEVER_MEET)
                map_put(planner->context, &loop->parallel.plan->scatters, read->element, read->element);
            break;
        }
    }
}

static int total_lanes(const Layout *layout, const LoopPlan *plan) {
    int total = 1;
    for (int i = 0; i < layout->count; i++) total *= plan->lanes[i];
    return total;
}

static bool widen(const Layout *layout, LoopPlan *plan, int digit) {
    const Digit *own = &layout->digits[digit];
    if (own->axis != AXIS_REG || own->extent % (INT64_C(2) * plan->lanes[digit]) ||
        total_lanes(layout, plan) == MAX_LANES)
        return false;
    plan->lanes[digit] *= 2;
    return true;
}

static void cover_vector(const Layout *layout, LoopPlan *plan, int dim, int width) {
    for (int i = layout->count - 1; i >= 0; i--) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim != dim) continue;
        while (digit->place * plan->lanes[i] < width && widen(layout, plan, i)) continue;
        if (plan->lanes[i] < digit->extent) return;
    }
}

// Takes the lowest registers first, so that the lanes fill whole words.
static void cover_registers(const Layout *layout, LoopPlan *plan, int count) {
    for (int64_t stride = 1; stride < count; stride *= 2) {
        int i = 0;
        while (i < layout->count && !(layout->digits[i].axis == AXIS_REG && layout->digits[i].stride <= stride &&
                                      stride < layout->digits[i].stride * layout->digits[i].extent))
            i++;
        if (i == layout->count) return;
        if (layout->digits[i].stride * plan->lanes[i] <= stride && !widen(layout, plan, i)) return;
    }
}

// How far an access moves when one of the loop's variables goes from 0 to `value`; 0 if that is not known.
static int64_t step_of(Ir *ir, const Use *use, int dim, int64_t value) {
    Expr *offsets[2];
    for (int side = 0; side < 2; side++) {
        Rewriter rewriter = {.ir = ir};
        for (int each = 0; each < use->loop->parallel.rank; each++) {
            const Var *var = use->loop->parallel.vars[each];
            rewriter_bind(&rewriter, var, expr_const(ir, var->expr->type, each == dim ? side * value : 0));
        }
        offsets[side] = unswizzled_offset(ir, use->buffer, rewrite_expr(&rewriter, use->element)->args);
    }
    Expr *step = ix_sub(ir, offsets[1], offsets[0]);
    return expr_is_const(step) ? step->min : 0;
}

// A thread's elements may form a vector in another order than the loop's, as repacked weights do.
static void cover_permuted_vector(Planner *planner, const Use *use, LoopPlan *plan, int known_width) {
    const Layout *layout = use->loop->parallel.layout;
    int64_t widest = 128 / dtype_grain(use->buffer->type), steps[MAX_DIGITS][8] = {0}, found = 0;
    if (known_width >= widest || use->element->args[use->buffer->rank - 1]->depth < 3) return;
    for (int i = 0; i < layout->count; i++)
        for (int bit = 0; layout->digits[i].axis == AXIS_REG && bit < 8 && layout->digits[i].extent % (2 << bit) == 0;
             bit++) {
            int64_t step = step_of(planner->ir, use, layout->digits[i].dim, layout->digits[i].place << bit);
            if (is_power_of_two(step) && step < widest) found |= steps[i][bit] = step;
        }
    int64_t width = ~found & (found + 1);
    for (int i = 0; width > known_width && i < layout->count; i++)
        for (int bit = 0; bit < 8; bit++)
            while (steps[i][bit] && steps[i][bit] < width && plan->lanes[i] <= 1 << bit && widen(layout, plan, i))
                continue;
}

// Whether a thread's later loads would wait behind its stores, or behind the branch that skips its padding.
static bool holds_loads_back(const Stmt *loop, Uses uses) {
    const Layout *layout = loop->parallel.layout;
    bool found = false;
    for (int dim = 0; dim < layout->rank; dim++)
        found |= !expr_is(loop->parallel.extents[dim], layout_padded(layout, dim));
    vec_each (use, uses)
        found |= use->reads && use->buffer->space == SPACE_GLOBAL && buffer_root(use->buffer)->plan->written;
    return found;
}

// The lanes of an access all reach one tensor.
static void keep_tensors_fixed(Planner *planner, Stmt *loop, Uses uses) {
    const Parallel *parallel = &loop->parallel;
    bool has_operands = false;
    vec_each (use, uses) has_operands |= tensor_has_operands(use->buffer);
    for (int i = 0; has_operands && i < parallel->layout->count; i++)
        if (parallel->plan->lanes[i] > 1 &&
            moves_a_tensor(planner->ir, loop, parallel->vars[parallel->layout->digits[i].dim]))
            parallel->plan->lanes[i] = 1;
}

static void plan_parallel(Planner *planner, Stmt *loop) {
    Parallel *parallel = &loop->parallel;
    if (!parallel->layout) { // a loop that a later pass added between shared and global memory
        int64_t shape[MAX_RANK];
        loop_shape(planner, loop, shape);
        parallel->layout = spread_loop(planner, loop, shape, false);
    }
    const Layout *layout = parallel->layout;
    LoopPlan *plan = parallel->plan = NEW(planner->context, LoopPlan);
    for (int i = 0; i < layout->count; i++) plan->lanes[i] = 1;
    int64_t shape[MAX_RANK];
    loop_shape(planner, loop, shape);
    for (int dim = 0; dim < layout->rank; dim++)
        if (shape[dim] > layout->shape[dim])
            plan->rounds[dim] = ix_div(
                planner->ir, ix_plus(planner->ir, parallel->extents[dim], layout->shape[dim] - 1), layout->shape[dim]);
    Uses uses = stmt_uses(planner->ir, loop);
    plan->first_replica_only = !block_contains(loop->body, meets_other_threads);
    vec_each (use, uses)
        plan->first_replica_only &= !use->buffer->is_shuffled && (!use->writes || use->buffer->space != SPACE_FRAGMENT);
    if (layout->table || !lanes_are_independent(planner, loop->body, parallel->vars, parallel->rank) ||
        iterations_share_elements(planner, loop, uses))
        return;

    cover_registers(layout, plan, parallel->coalesced_width);
    vec_each (use, uses) {
        int width, dim = wide_dimension(planner, use, &width), bits = dtype_grain(use->buffer->type);
        if (dim >= 0) cover_vector(layout, plan, dim, width);
        if (use->buffer->space <= SPACE_SHARED) cover_permuted_vector(planner, use, plan, width);
        if (use->buffer->space == SPACE_GLOBAL && use->reads) {
            int each = dim >= 0 && holds_loads_back(loop, uses) ? (int)gcd64(width, own_run(layout, dim)) : 1;
            cover_registers(layout, plan, (int)min64(LOADS_IN_FLIGHT * each, MOST_LANES_FOR_LOADS));
        }
        if (use->buffer->space != SPACE_GLOBAL)
            cover_registers(layout, plan, (use->buffer->space == SPACE_SHARED ? 128 : 32) / bits);
    }
    keep_tensors_fixed(planner, loop, uses);
    if (total_lanes(layout, plan) > 1) list_scatters(planner, loop, uses);
}

// A T.vectorized loop keeps that kind only if its iterations can be lanes; `stages` then says how many at a time. Where
// that depends on how far apart two tensors lie, the kernel gets the loop both ways, and chooses.
static void plan_vectorized(Planner *planner, Stmt *loop) {
    Ir *ir = planner->ir;
    int lanes = expr_is_const(loop->value) ? (int)gcd64(loop->value->max, 32) : 1;
    LoopKind in_order = loop->value->max <= 32 ? LOOP_UNROLLED : LOOP_SERIAL;
    loop->loop.stages = lanes;
    bool may_be_lanes = lanes > 1 && loop->value->max && lanes_are_independent(planner, loop->body, &loop->var, 1) &&
                        !moves_a_tensor(ir, loop, loop->var);
    Expr *is_safe = may_be_lanes ? lanes_keep_order(planner, loop) : expr_bool(ir, false);
    if (expr_is(is_safe, false)) loop->loop.kind = in_order;
    if (expr_is_const(is_safe)) return;
    Stmt *together = rewrite_stmt(&(Rewriter){.ir = ir}, loop), *in_turn = rewrite_stmt(&(Rewriter){.ir = ir}, loop);
    in_turn->loop.kind = in_order;
    *loop = (Stmt){.kind = STMT_IF, .at = loop->at, .group = loop->group, .value = is_safe};
    add_stmt(planner, &loop->body, together);
    add_stmt(planner, &loop->otherwise, in_turn);
}

static void plan_loop(Stmt *stmt, void *planner) {
    if (stmt->kind == STMT_PARALLEL) plan_parallel(planner, stmt);
    if (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTORIZED && !stmt->loop.stages)
        plan_vectorized(planner, stmt);
}

void plan_lanes(Planner *planner) {
    block_visit(planner->kernel->body, plan_loop, planner);
}
