// If-conversion: keeps threads together through control flow on which they disagree.
//
// A barrier, a tile operation or a warp's reduction needs threads that a divergent branch would send elsewhere. So the
// branch becomes a predicate: every thread goes the whole way, and only the active ones do the work between the points
// where all are needed.
//
//     if t < n:                            active = t < n
//         x[t] = t                 ->      if active: x[t] = t
//         y = x[n - 1 - t]                 (a barrier can go here)
//                                          if active: y = x[n - 1 - t]
//
// A divergent loop goes on until a vote finds no thread left in it, or for as long as the longest count. A jump notes
// in a variable how far it leads, and its thread is inactive until there. Only the branches and loops around a point
// are opened; all else stays as it is.
#include "plan/sync/lockstep.h"

// What `jumped` holds. A break from a loop at depth d leaves 2d there, and a continue 2d + 1.
enum { RUNNING, RETURNED };

struct Lockstep {
    Planner *planner;
    const Convergence *convergence;
    Map opened; // the statements that hold a point
    bool has_converted;

    // Of the construct being converted.
    const Stmt *whole; // the statement, if it is just one
    ThreadGroup group;
    Map partial; // the names and the variables that only active threads have
    Buffer *jumped;
    int depth; // of loops
};

typedef struct {
    Expr *active;
    bool some; // thread is known to be active
} Mask;

static bool is_point(const Lockstep *self, const Stmt *stmt) {
    return map_get(&self->convergence->points, stmt);
}

static bool holds_point(const Lockstep *self, const Stmt *stmt) {
    return is_point(self, stmt) || map_get(&self->opened, stmt);
}

static bool open_around_points(Lockstep *self, Block block) {
    bool found = false;
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool in_body = !is_tile_operation(stmt) && open_around_points(self, stmt->body);
        if (open_around_points(self, stmt->otherwise) || in_body)
            map_put(self->planner->context, &self->opened, stmt, stmt);
        found |= holds_point(self, stmt);
    }
    return found;
}

static bool jumps_out(Stmt *stmt) {
    if (stmt->kind != STMT_IF) return is_jump(stmt) || stmt_contains(stmt, ends_thread);
    for (int i = 0; i < stmt->body.count + stmt->otherwise.count; i++)
        if (jumps_out(i < stmt->body.count ? stmt->body.items[i] : stmt->otherwise.items[i - stmt->body.count]))
            return true;
    return false;
}

// ---- Values ----

static bool agree_on(const Lockstep *self, Variation variation, ThreadGroup group) {
    return self->convergence->scope == SCOPE_WARP ? variation_scope(variation) >= SCOPE_WARP
                                                  : is_uniform_in(variation, group);
}

typedef struct {
    Lockstep *self;
    bool found;
} Search;

static bool is_partial(Lockstep *self, Expr *value);

static void find_partial_in(Expr **slot, void *data) {
    Search *search = data;
    search->found |= is_partial(search->self, *slot);
}

static void find_partial(Expr *expr, void *data) {
    Search *search = data;
    if (expr->op == EXPR_VAR) search->found |= map_get(&search->self->partial, expr) != NULL;
    if (expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) return;
    search->found |= map_get(&search->self->partial, buffer_root(expr->buffer)) != NULL;
    tensor_each_expr(expr->buffer, find_partial_in, search);
}

static bool is_partial(Lockstep *self, Expr *value) {
    Search search = {self, false};
    expr_visit(self->planner->ir, value, USES_BOUND | USES_MEMORY, find_partial, &search);
    return search.found;
}

bool is_common(Lockstep *self, Expr *value) {
    return agree_on(self, value_variation(self->planner->uniformity, value), self->group) && !is_partial(self, value);
}

// Memory may be out of reach where no thread is active.
static bool all_can_evaluate(Lockstep *self, Expr *value, Mask mask) {
    return is_common(self, value) && (mask.some || !(value->uses & USES_MEMORY));
}

static Expr *where_active(Ir *ir, Expr *active, Expr *value) {
    return expr_select(ir, active, value, expr_const(ir, value->type, 0));
}

// Formulas in the thread's number stay outside the name, where they still pick thread groups.
Expr *bind_condition(Planner *planner, Block *out, Position at, Expr *active, Expr *condition) {
    Expr *both = expr_binary(planner->ir, EXPR_AND, active, condition);
    return both->uses & USES_MEMORY ? ix_and(planner->ir, active, block_let(planner->ir, out, at, "active", both))
                                    : both;
}

ThreadGroup lockstep_group(const Lockstep *self) {
    return self->group;
}

static Expr *scalar(Ir *ir, Buffer *variable, Expr *(*access)(Ir *, Buffer *, Expr *const *)) {
    return access(ir, variable, (Expr *[]){expr_int(ir, 0)});
}

static Expr *any_active(Lockstep *self, Block *out, Position at, Expr *active) {
    Planner *planner = self->planner;
    Ir *ir = planner->ir;
    ThreadGroup group = self->group;
    uint32_t lanes = UINT32_MAX;
    if (self->convergence->scope != SCOPE_WARP) {
        if (group.first % WARP + group.count > WARP) {
            Stmt *count = add_call(planner, out, at, CALL_SYNC_COUNT, active, NULL);
            count->var = var_new(ir, "count", VAR_BOUND, TYPE_I32);
            return ix_not(ir, ix_is(ir, count->var->expr, 0));
        }
        lanes = lanes >> (WARP - group.count) << group.first % WARP;
    }
    Stmt *vote = add_call(planner, out, at, CALL_VOTE_ANY, expr_const(ir, TYPE_U32, lanes), active);
    vote->var = var_new(ir, "any", VAR_BOUND, TYPE_BOOL);
    return vote->var->expr;
}

// ---- Converting ----

// Where to append what only the active threads do. `run` is the last such branch, which goes on if nothing follows it.
static Block *for_active(Lockstep *self, Mask mask, Position at, Stmt **run, Block *out) {
    if (expr_is(mask.active, true)) return out;
    if (!*run || !out->count || vec_last(*out) != *run) *run = block_if(self->planner->ir, out, at, mask.active);
    return &(*run)->body;
}

// A name has to be bound for all the threads if it is used beyond the next point.
static void convert_binding(Lockstep *self, Stmt *stmt, Mask mask, Stmt **run, Block *out) {
    Planner *planner = self->planner;
    Ir *ir = planner->ir;
    Var *name = stmt->var;
    if (stmt->kind == STMT_CALL) {
        Buffer *result = buffer_new(ir, name->name, stmt->at, SPACE_LOCAL, name->expr->type, 1, (int64_t[]){1});
        block_store(ir, out, stmt->at, scalar(ir, result, expr_address), expr_const(ir, result->type, 0));
        Block *block = for_active(self, mask, stmt->at, run, out);
        stmt->var = var_like(ir, name->name, name->expr);
        add_stmt(planner, block, stmt);
        block_store(ir, block, stmt->at, scalar(ir, result, expr_address), stmt->var->expr);
        Stmt *let = block_add(ir, out, STMT_LET, stmt->at);
        let->var = name;
        let->value = scalar(ir, result, expr_load);
    } else {
        add_stmt(planner, out, stmt);
        if (all_can_evaluate(self, stmt->value, mask)) return;
        stmt->value = where_active(ir, mask.active, stmt->value);
    }
    map_put(planner->context, &self->partial, name->expr, name);
}

static Expr *has_jumped(Lockstep *self, int how) {
    return ix_is(self->planner->ir, scalar(self->planner->ir, self->jumped, expr_load), how);
}

static void resume_if(Lockstep *self, Block *out, Position at, Expr *condition) {
    Planner *planner = self->planner;
    set_counter(planner, &block_if(planner->ir, out, at, condition)->body, at, self->jumped,
                expr_int(planner->ir, RUNNING));
}

static void convert_block(Lockstep *self, Block block, Mask mask, Block *out);

static bool strands_point(const Lockstep *self, Block arm) {
    vec_each (stmt, arm)
        if (holds_point(self, *stmt)) return (*stmt)->group.divergent && !(*stmt)->group.members;
    return false;
}

// Thread groups follow the parts of a condition, on which threads may differ though they agree on the whole, as in
// `t % 3 == 0 and t % 3 == 1`. If such a branch were kept, its points would be found apart again in every round.
static bool parts_group(const Lockstep *self, const Stmt *branch) {
    return self->convergence->scope != SCOPE_WARP && branch == self->whole &&
           (strands_point(self, branch->body) || strands_point(self, branch->otherwise));
}

static void convert_branch(Lockstep *self, Stmt *branch, Mask mask, Block *out) {
    Planner *planner = self->planner;
    if (all_can_evaluate(self, branch->value, mask) && !parts_group(self, branch)) {
        Stmt *kept = block_if(planner->ir, out, branch->at, branch->value);
        convert_block(self, branch->body, mask, &kept->body);
        convert_block(self, branch->otherwise, mask, &kept->otherwise);
        return;
    }
    Expr *taken = bind_condition(planner, out, branch->at, mask.active, branch->value);
    convert_block(self, branch->body, (Mask){taken, false}, out);
    if (!branch->otherwise.count) return;
    Expr *passed = bind_condition(planner, out, branch->at, mask.active, ix_not(planner->ir, taken));
    convert_block(self, branch->otherwise, (Mask){passed, false}, out);
}

// Begins an iteration: the threads that have not left take part, and the loop ends if there are none.
static Mask begin_iteration(Lockstep *self, Stmt *loop, Mask mask, bool has_jumps) {
    Planner *planner = self->planner;
    Ir *ir = planner->ir;
    Expr *goes_on = expr_bool(ir, true);
    if (has_jumps) {
        resume_if(self, &loop->body, loop->at, has_jumped(self, 2 * self->depth + 1));
        goes_on = has_jumped(self, RUNNING);
    }
    if (loop->kind == STMT_FOR) {
        goes_on = ix_and(ir, goes_on, ix_binary(ir, EXPR_LT, loop->var->expr, loop->value));
        loop->value = expr_const(ir, loop->value->type, loop->value->max);
        loop->loop = (Loop){.kind = LOOP_SERIAL};
    }
    Expr *active = bind_condition(planner, &loop->body, loop->at, mask.active, goes_on);
    Expr *is_over = ix_not(ir, any_active(self, &loop->body, loop->at, active));
    block_add(ir, &block_if(ir, &loop->body, loop->at, is_over)->body, STMT_BREAK, loop->at);
    return (Mask){active, true};
}

// With no jump in it, a warp's loop is as long as its longest lane's. It is then a counted loop, which can be unrolled.
static Mask count_to_longest(Planner *planner, Stmt *loop, Mask mask, Block *out) {
    Ir *ir = planner->ir;
    Expr *own = where_active(ir, mask.active, loop->value);
    Stmt *longest = add_call(planner, out, loop->at, CALL_WARP_REDUCE, own, NULL);
    longest->call.combine = COMBINE_MAX;
    longest->var = var_like(ir, "longest", own);
    Expr *goes_on = ix_binary(ir, EXPR_LT, loop->var->expr, loop->value);
    loop->value = longest->var->expr;
    loop->loop = (Loop){.kind = LOOP_SERIAL};
    return (Mask){bind_condition(planner, &loop->body, loop->at, mask.active, goes_on), true};
}

static void convert_loop(Lockstep *self, Stmt *loop, Mask mask, Block *out) {
    Ir *ir = self->planner->ir;
    Block body = loop->body;
    bool has_jumps = false;
    vec_each (stmt, body) has_jumps |= jumps_out(*stmt);
    loop->body = (Block){0};
    if (loop->loop.kind == LOOP_VECTORIZED) loop->loop.kind = LOOP_SERIAL;
    self->depth++;
    bool is_counted = !has_jumps && loop->kind == STMT_FOR;
    if (!is_counted || !is_common(self, loop->value))
        mask = is_counted && self->convergence->scope == SCOPE_WARP && loop->value->type == TYPE_I32
                   ? count_to_longest(self->planner, loop, mask, out)
                   : begin_iteration(self, loop, mask, has_jumps);
    add_stmt(self->planner, out, loop);
    convert_block(self, body, mask, &loop->body);
    if (has_jumps)
        resume_if(self, out, loop->at, ix_is(ir, ix_div(ir, scalar(ir, self->jumped, expr_load), 2), self->depth));
    self->depth--;
}

static void convert_stmt(Lockstep *self, Stmt *stmt, Mask mask, bool is_last_run, Stmt **run, Block *out) {
    Planner *planner = self->planner;
    if (is_point(self, stmt) && self->convergence->place) {
        self->convergence->place(self, planner, stmt, mask.active, out);
    } else if (is_jump(stmt)) {
        int how = stmt->kind == STMT_RETURN ? RETURNED : 2 * self->depth + (stmt->kind == STMT_CONTINUE);
        set_counter(planner, for_active(self, mask, stmt->at, run, out), stmt->at, self->jumped,
                    expr_int(planner->ir, how));
    } else if (map_get(&self->opened, stmt) || jumps_out(stmt)) {
        (stmt->kind == STMT_IF ? convert_branch : convert_loop)(self, stmt, mask, out);
    } else if (stmt->var && stmt->kind != STMT_FOR && !is_last_run) {
        convert_binding(self, stmt, mask, run, out);
    } else {
        add_stmt(planner, for_active(self, mask, stmt->at, run, out), stmt);
    }
}

static void convert_block(Lockstep *self, Block block, Mask mask, Block *out) {
    int last_point = -1, last_cut = -1;
    for (int i = 0; i < block.count; i++) {
        if (holds_point(self, block.items[i])) last_point = i;
        if (last_point == i || jumps_out(block.items[i])) last_cut = i;
    }
    Stmt *run = NULL;
    for (int i = 0; i < block.count; i++) {
        Stmt *stmt = block.items[i];
        if (self->convergence->skips_if_idle && !mask.some && i <= last_point) {
            out = &block_if(self->planner->ir, out, stmt->at, any_active(self, out, stmt->at, mask.active))->body;
            mask.some = true;
        }
        if (is_point(self, stmt)) run = NULL;
        bool may_jump = jumps_out(stmt);
        convert_stmt(self, stmt, mask, i >= last_cut, &run, out);
        if (may_jump && i + 1 < block.count)
            mask = (Mask){bind_condition(self->planner, out, stmt->at, mask.active, has_jumped(self, RUNNING)), false};
    }
}

static void convert_construct(Lockstep *self, Block construct, Block *out) {
    Planner *planner = self->planner;
    Ir *ir = planner->ir;
    Position at = construct.items[0]->at;
    self->whole = construct.count == 1 ? construct.items[0] : NULL;
    self->group = construct.items[0]->group;
    self->partial = (Map){0};
    self->has_converted = true;
    Uses uses = block_uses(ir, construct);
    vec_each (use, uses)
        if (use->writes &&
            (use->buffer->space == SPACE_LOCAL || (use->buffer->space == SPACE_FRAGMENT && use->element && !use->loop)))
            map_put(planner->context, &self->partial, buffer_root(use->buffer), use->buffer);
    bool returns = block_contains(construct, ends_thread);
    if (block_contains(construct, is_jump)) self->jumped = add_counter(planner, out, at, "jumped", RUNNING);
    note(planner, "divergence", at, "threads may part here, so the %s goes on in lockstep, under predicates",
         self->convergence->scope == SCOPE_WARP ? "warp" : "thread group");
    convert_block(self, construct, (Mask){expr_bool(ir, true), true}, out);
    if (returns) block_add(ir, &block_if(ir, out, at, has_jumped(self, RETURNED))->body, STMT_RETURN, at);
}

// ---- Finding where to begin ----

// Whether the threads get there together, in a group that can take a vote.
static bool are_together_at(const Lockstep *self, const Stmt *stmt) {
    const Planner *planner = self->planner;
    ThreadGroup group = stmt->group;
    if (self->convergence->scope == SCOPE_WARP)
        return agree_on(self, control_variation(planner->uniformity, stmt), group);
    return !group.divergent && !needs_mbarrier(planner, group) &&
           agree_on(self, return_variation(planner->uniformity, stmt), group);
}

static bool enters_together(const Lockstep *self, Block block) {
    vec_each (stmt, block)
        if (holds_point(self, *stmt)) return are_together_at(self, block.items[0]);
    return true;
}

// A barrier for a point that only begins an arm can stand before the branch, if it is of any use.
static bool only_begins_arm(const Lockstep *self, const Stmt *stmt) {
    if (stmt->kind != STMT_IF || self->convergence->place) return false;
    for (int i = 0; i < stmt->body.count; i++)
        if (i ? holds_point(self, stmt->body.items[i]) : map_get(&self->opened, stmt->body.items[i]) != NULL)
            return false;
    return !stmt->otherwise.count;
}

// How many statements from the i-th on are to be converted as one: after a return that only some take, all the rest.
static int construct_at(const Lockstep *self, Block block, int i) {
    Stmt *stmt = block.items[i];
    if (i + 1 < block.count && are_together_at(self, stmt) && !are_together_at(self, block.items[i + 1]))
        for (int later = i + 1; later < block.count; later++)
            if (holds_point(self, block.items[later])) return block.count - i;
    if (!map_get(&self->opened, stmt) || only_begins_arm(self, stmt)) return 0;
    bool stays_together =
        stmt->kind == STMT_IF || agree_on(self, loop_variation(self->planner->uniformity, stmt), stmt->group);
    return !stays_together || !enters_together(self, stmt->body) || !enters_together(self, stmt->otherwise);
}

static void search_block(Lockstep *self, Block *block) {
    Block out = {0};
    for (int i = 0; i < block->count;) {
        Block construct = {block->items + i, construct_at(self, *block, i), 0};
        if (!construct.count) {
            construct.count = 1;
            if (map_get(&self->opened, construct.items[0])) {
                search_block(self, &construct.items[0]->body);
                search_block(self, &construct.items[0]->otherwise);
            }
            block_append(self->planner->ir, &out, construct);
        } else if (!self->convergence->accepts ||
                   self->convergence->accepts(self->planner, construct, &self->convergence->points)) {
            convert_construct(self, construct, &out);
        } else {
            block_append(self->planner->ir, &out, construct);
        }
        i += construct.count;
    }
    *block = out;
}

bool run_in_lockstep(Planner *planner, const Convergence *convergence) {
    Lockstep self = {planner, convergence, .has_converted = false};
    if (!convergence->points.count) return false;
    open_around_points(&self, planner->kernel->body);
    search_block(&self, &planner->kernel->body);
    if (self.has_converted) mark_thread_groups(planner);
    return self.has_converted;
}
