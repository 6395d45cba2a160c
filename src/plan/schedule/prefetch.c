// Pipelines a loop within one role: each trip issues the loads of the trip that is stages - 1 ahead.
//
//     issue trips 0 .. S-2
//     for k:  wait for cp.async group k;  barrier;  issue trip k+S-1 into the stage that trip k-1 has left;  body
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"

typedef struct {
    Planner *planner;
    Stmt *loop;
    int stages;
    Loads loads;
    Vec(Buffer *) rings;
    Block lets; // those of the body that can be worked out for a later trip
    Map late;   // the variables that cannot
    Buffer *full;
    int64_t bytes; // of each trip's TMA loads
    bool has_cp_async, depends_on_late;
    Expr *start; // trips made on earlier runs of the loop, modulo twice the stages
} Prefetch;

static void find_late(Expr *expr, void *data) {
    Prefetch *prefetch = data;
    prefetch->depends_on_late |= map_get(&prefetch->late, expr) != NULL;
}

static void find_late_in(Expr **slot, void *data) {
    Prefetch *prefetch = data;
    expr_visit(prefetch->planner->ir, *slot, USES_BOUND, find_late, data);
}

static bool can_run_early(Prefetch *prefetch, Stmt *stmt, Uses in_loop) {
    prefetch->depends_on_late = false;
    stmt_each_expr(stmt, find_late_in, prefetch);
    Uses uses = stmt_uses(prefetch->planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && any_writes(prefetch->planner, in_loop, use->buffer)) return false;
    return !prefetch->depends_on_late;
}

static void choose_loads(Prefetch *prefetch, const Map *loads) {
    Planner *planner = prefetch->planner;
    Uses in_loop = block_uses(planner->ir, prefetch->loop->body);
    vec_each (each, prefetch->loop->body) {
        Stmt *stmt = *each;
        Load *load = map_get(loads, stmt);
        if (stmt->kind == STMT_LET && can_run_early(prefetch, stmt, in_loop)) {
            add_stmt(planner, &prefetch->lets, stmt);
        } else if (load && !stmt->copy.cluster_mask && can_run_early(prefetch, stmt, in_loop)) {
            vec_push(planner->context, &prefetch->loads, load);
            prefetch->has_cp_async |= !uses_tma(stmt);
            prefetch->bytes += uses_tma(stmt) ? stmt->copy.plan->bytes : 0;
        } else if (load) {
            note(planner, "schedule", stmt->at,
                 "this load is not issued early: it depends on what the loop writes or on other blocks");
        } else if (stmt->var) {
            map_put(planner->context, &prefetch->late, stmt->var->expr, stmt);
        }
    }
}

static Expr *stage_of(const Prefetch *prefetch, Expr *trip) {
    Ir *ir = prefetch->planner->ir;
    return expr_cast(ir, TYPE_I32, ix_mod(ir, ix_add(ir, prefetch->start, trip), prefetch->stages));
}

static void issue(const Prefetch *prefetch, Block *out, Expr *trip, bool is_first) {
    Planner *planner = prefetch->planner;
    Ir *ir = planner->ir;
    const Stmt *loop = prefetch->loop;
    Expr *exists = ix_binary(ir, EXPR_LT, trip, loop->value), *stage = stage_of(prefetch, trip);
    Block *block = expr_is(exists, true) ? out : &block_if(ir, out, loop->at, exists)->body;
    Rewriter rewriter = {.ir = ir};
    if (expr_is_const(trip)) {
        rewriter_bind(&rewriter, loop->var, trip);
    } else { // it is a trip of the loop, and has that range
        Stmt *let = block_add(ir, block, STMT_LET, loop->at);
        let->var = var_like(ir, "ahead", loop->var->expr);
        let->value = expr_cast(ir, loop->var->expr->type, trip);
        rewriter_bind(&rewriter, loop->var, let->var->expr);
    }
    block_append(ir, block, rewrite_block(&rewriter, prefetch->lets));
    bool arrives = true;
    for (int i = 0; i < prefetch->loads.count && !expr_is(exists, false); i++) {
        const Stmt *original = prefetch->loads.items[i]->stmt;
        Stmt *load = rewrite_stmt(&rewriter, original);
        CopyPlan *plan = load->copy.plan = duplicate(planner->context, original->copy.plan, sizeof *plan);
        plan->reported = expr_is_const(trip) ? NULL : original->copy.plan;
        plan->scheduled = true;
        plan->ordered = !is_first;
        use_stage(planner, load, original->copy.target.buffer, prefetch->rings.items[i], stage);
        if (uses_tma(load)) {
            signal_through(load, expr_address(ir, prefetch->full, &stage), arrives, prefetch->bytes);
            arrives = false;
        }
        add_stmt(planner, block, load);
    }
    if (prefetch->has_cp_async) add_call(planner, out, loop->at, CALL_ASYNC_COMMIT, NULL, NULL);
}

static void rewrite_body(const Prefetch *prefetch) {
    Planner *planner = prefetch->planner;
    Ir *ir = planner->ir;
    Stmt *loop = prefetch->loop;
    Expr *trip = loop->var->expr, *stage = stage_of(prefetch, trip);
    Block body = {0};
    if (prefetch->has_cp_async)
        add_call(planner, &body, loop->at, CALL_ASYNC_WAIT, expr_int(ir, prefetch->stages - 2), NULL);
    add_call(planner, &body, loop->at, CALL_SYNC_THREADS, NULL, NULL);
    issue(prefetch, &body, ix_plus(ir, trip, prefetch->stages - 1), false);
    if (prefetch->full)
        add_call(planner, &body, loop->at, CALL_WAIT, expr_address(ir, prefetch->full, &stage),
                 expr_cast(ir, TYPE_I32, ix_digit(ir, ix_add(ir, prefetch->start, trip), prefetch->stages, 2)));
    for (int i = 0; i < prefetch->loads.count; i++) {
        const Load *load = prefetch->loads.items[i];
        for (int use = load->first_use; use <= load->last_use; use++)
            use_stage(planner, loop->body.items[use], load->stmt->copy.target.buffer, prefetch->rings.items[i], stage);
    }
    for (int i = 0, next = 0; i < loop->body.count; i++)
        if (next < prefetch->loads.count && prefetch->loads.items[next]->index == i)
            next++;
        else
            add_stmt(planner, &body, loop->body.items[i]);
    loop->body = body;
}

static void pipeline(Prefetch *prefetch, Block *out) {
    Planner *planner = prefetch->planner;
    Ir *ir = planner->ir;
    Stmt *loop = prefetch->loop;
    vec_each (load, prefetch->loads) {
        vec_push(planner->context, &prefetch->rings,
                 new_ring(planner, (*load)->stmt->copy.target.buffer, prefetch->stages));
    }
    Buffer *counter = NULL;
    prefetch->start = expr_int(ir, 0);
    if (prefetch->bytes) {
        prefetch->full = new_load_barriers(planner, loop->at, "full", prefetch->stages, 1);
        counter = add_counter(planner, &planner->opening, loop->at, "trips", 0);
        prefetch->start = read_counter(planner, out, loop->at, counter, INT64_C(2) * prefetch->stages);
    }
    for (int trip = 0; trip < prefetch->stages - 1; trip++) issue(prefetch, out, expr_int(ir, trip), !trip);
    rewrite_body(prefetch);
    add_stmt(planner, out, loop);
    if (counter)
        set_counter(planner, out, loop->at, counter,
                    ix_mod(ir, ix_add(ir, prefetch->start, ix_binary(ir, EXPR_MAX, loop->value, expr_int(ir, 0))),
                           INT64_C(2) * prefetch->stages));
    note(planner, "schedule", loop->at, "%d stages in one role: loads are issued %d trips ahead by %s",
         prefetch->stages, prefetch->stages - 1,
         !prefetch->bytes         ? "cp.async"
         : prefetch->has_cp_async ? "TMA and cp.async"
                                  : "TMA");
}

// Outer loops come first, while the indices that their loads hold are still right.
static void prefetch_in(Planner *planner, Block *block, const Map *loads) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        Prefetch prefetch = {planner, stmt, .stages = stmt->kind == STMT_FOR ? stages_of(planner, stmt) : 0};
        if (prefetch.stages > 1 && !stmt_contains(stmt, is_jump) && !stmt->group.divergent)
            choose_loads(&prefetch, loads);
        if (prefetch.loads.count)
            pipeline(&prefetch, &out);
        else
            add_stmt(planner, &out, stmt);
        if (is_tile_operation(stmt)) continue;
        prefetch_in(planner, &stmt->body, loads);
        prefetch_in(planner, &stmt->otherwise, loads);
    }
    *block = out;
}

void prefetch_loops(Planner *planner) {
    Loads loads = find_loads(planner);
    Map by_stmt = {0};
    vec_each (load, loads) map_put(planner->context, &by_stmt, (*load)->stmt, *load);
    if (loads.count) prefetch_in(planner, &planner->kernel->body, &by_stmt);
}
