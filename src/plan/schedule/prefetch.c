// Software pipelining within one role: each iteration issues the loads of the one that is stages - 1 ahead.
//
//     issue iterations 0 .. S-2
//     for k:  wait for cp.async group k;  barrier;  issue k+S-1 into the stage that k-1 has left;  body
//
// A loop with a jump loads for iterations that it may never run, which is harmless since reads of a tensor are checked
// against its bounds. What a break leaves under way is waited for after the loop.
#include "analysis/dependence.h"
#include "plan/schedule/scheduler.h"
#include "plan/select/select.h"

typedef struct {
    Scheduler *scheduler;
    Planner *planner;
    const Map *candidates; // loads, by their last parts
    Stmt *loop;
    int stages;
    Uses in_loop;
    Loads loads;
    Map rings;   // by the loads' parts
    Block early; // the part of the body that can run for a later iteration: lets, branches and those loads
    Map late;    // the variables that it cannot work out
    Buffer *full;
    int64_t bytes; // of each iteration's TMA loads
    bool has_cp_async, has_jump;
    Expr *start; // iterations made on earlier runs of the loop, modulo twice the stages
} Prefetch;

// A tensor may change under the loop's own stores, or wherever it waits for others.
static bool can_run_early(Prefetch *prefetch, Stmt *stmt) {
    Planner *planner = prefetch->planner;
    Footprint footprint = footprint_of(planner->ir, (Block){&stmt, 1, 1});
    vec_each (variable, footprint.mentions)
        if (map_get(&prefetch->late, *variable)) return false;
    Uses uses = prefetch->has_jump ? stmt_uses(planner->ir, stmt) : (Uses){0};
    vec_each (use, uses)
        if (tensor_has_operands(use->buffer)) return false; // its bounds mean nothing in an iteration that never runs
    Effects effects = stmt_effects(prefetch->loop);
    vec_each (touch, footprint.touches) {
        bool is_shared = touch->root->space == SPACE_SHARED ||
                         (touch->root->space == SPACE_GLOBAL && buffer_plan(planner->ir, touch->root)->written);
        bool is_harmless = touch->root->space == SPACE_GLOBAL ? !is_shared : touch->root->is_variable;
        if (touch->reads &&
            ((prefetch->has_jump && !is_harmless) || any_writes(planner, prefetch->in_loop, touch->root) ||
             (touch->root->space == SPACE_GLOBAL && effects & EFFECT_ACQUIRES) ||
             (is_shared && effects & (EFFECT_BY_HAND | EFFECT_WITH_PEERS | EFFECT_OPAQUE))))
            return false;
    }
    return true;
}

static bool may_end_thread(const Stmt *stmt) {
    return ends_thread(stmt) || is_call(stmt, CALL_ASSUME); // whose promise a bounds check may have been dropped for
}

// A stage that no TMA load fills, or that nobody waits for, would leave its barrier a phase behind. cp.async has none.
static bool do_without_tma(Planner *planner, Block parts) {
    Vec(CopyPlan) plans = {0};
    vec_each (part, parts) {
        Stmt trial = **part;
        CopyPlan plan = {trial.at, trial.copy.plan->source, trial.copy.plan->target, .in_pipeline = true,
                         .reported = trial.copy.plan};
        trial.copy.plan = &plan;
        trial.copy.disable_tma = true;
        if (uses_tma(*part) && trial.body.count) choose_copy(planner, &trial);
        if (uses_tma(*part) && plan.kind != MOVE_CP_ASYNC) return false;
        vec_push(planner->context, &plans, uses_tma(*part) ? plan : *(*part)->copy.plan);
        if (uses_tma(*part)) plan.passed_over.items[0].reason = "it may be skipped, and no producer takes it";
    }
    for (int i = 0; i < parts.count; i++) *parts.items[i]->copy.plan = plans.items[i];
    return true;
}

static const char *why_not_early(Prefetch *prefetch, const Load *load) {
    if (prefetch->has_jump && stmt_contains(prefetch->loop, may_end_thread))
        return "its loop has a return, or a jump and an assumption, and no producer takes it";
    vec_each (part, load->parts) {
        if ((*part)->copy.cluster_mask) return "it depends on other blocks";
        if (!can_run_early(prefetch, *part))
            return prefetch->has_jump ? "it could do harm in an iteration that a jump skips"
                                      : "it depends on what the loop writes or waits for";
    }
    bool may_be_skipped = prefetch->has_jump || load->block != &prefetch->loop->body;
    return may_be_skipped && !do_without_tma(prefetch->planner, load->parts)
               ? "it may be skipped, which only a producer or cp.async can allow for"
               : NULL;
}

static void take_load(Prefetch *prefetch, Load *load, Block *early) {
    Planner *planner = prefetch->planner;
    const char *refusal = why_not_early(prefetch, load);
    if (refusal) {
        refuse_load(prefetch->scheduler, load->parts, refusal);
        return;
    }
    Buffer *ring = new_ring(planner, load->buffer, prefetch->stages);
    vec_push(planner->context, &prefetch->loads, load);
    vec_each (part, load->parts) {
        map_put(planner->context, &prefetch->rings, *part, ring);
        prefetch->has_cp_async |= !uses_tma(*part);
    }
    prefetch->bytes += tma_bytes(load);
    block_append(planner->ir, early, load->parts);
    report_load(planner, load, "all threads");
}

static bool is_copy(const Stmt *stmt) {
    return stmt->kind == STMT_COPY;
}

static Block early_part(Prefetch *prefetch, Block block) {
    Planner *planner = prefetch->planner;
    Block early = {0};
    vec_each (each, block) {
        Stmt *stmt = *each, branch = {.kind = STMT_IF, .at = stmt->at, .value = stmt->value};
        Load *load = map_get(prefetch->candidates, stmt);
        if (load) {
            take_load(prefetch, load, &early);
        } else if (stmt->kind == STMT_LET && can_run_early(prefetch, stmt)) {
            add_stmt(planner, &early, stmt);
        } else if (stmt->kind == STMT_IF && is_uniform(planner->uniformity, stmt->value, stmt->group) &&
                   can_run_early(prefetch, &branch)) {
            branch.body = early_part(prefetch, stmt->body);
            branch.otherwise = early_part(prefetch, stmt->otherwise);
            if (stmt_contains(&branch, is_copy))
                add_stmt(planner, &early, duplicate(planner->context, &branch, sizeof branch));
        } else if (stmt->var) {
            map_put(planner->context, &prefetch->late, stmt->var->expr, stmt);
        }
    }
    return early;
}

static Expr *stage_of(const Prefetch *prefetch, Expr *trip) {
    Ir *ir = prefetch->planner->ir;
    return expr_cast(ir, TYPE_I32, ix_mod(ir, ix_add(ir, prefetch->start, trip), prefetch->stages));
}

typedef struct {
    const Prefetch *prefetch;
    Expr *trip;
    bool is_prologue, has_arrived;
} Issuing;

// Only a load that may be the first into its ring has to look out for that memory's earlier users. Under a branch, that
// is any of those before the loop.
static void direct_loads(Issuing *issuing, Block originals, Block copies, bool always_runs) {
    const Prefetch *prefetch = issuing->prefetch;
    Planner *planner = prefetch->planner;
    Expr *stage = stage_of(prefetch, issuing->trip);
    for (int i = 0; i < originals.count; i++) {
        const Stmt *original = originals.items[i];
        Stmt *load = copies.items[i];
        if (load->kind == STMT_IF) {
            direct_loads(issuing, original->body, load->body, false);
            direct_loads(issuing, original->otherwise, load->otherwise, false);
        }
        if (load->kind != STMT_COPY) continue;
        CopyPlan *plan = load->copy.plan = duplicate(planner->context, original->copy.plan, sizeof *plan);
        plan->reported = expr_is_const(issuing->trip) ? NULL : original->copy.plan;
        plan->scheduled = true;
        plan->ordered = !issuing->is_prologue || (always_runs && !expr_is(issuing->trip, 0));
        use_stage(planner, load, original->copy.target.buffer, map_get(&prefetch->rings, original), stage);
        if (!uses_tma(load)) continue;
        signal_through(load, expr_address(planner->ir, prefetch->full, &stage), !issuing->has_arrived, prefetch->bytes);
        issuing->has_arrived = true;
    }
}

static void issue(const Prefetch *prefetch, Block *out, Expr *trip, bool is_prologue) {
    Planner *planner = prefetch->planner;
    Ir *ir = planner->ir;
    const Stmt *loop = prefetch->loop;
    Expr *exists = ix_binary(ir, EXPR_LT, trip, loop->value);
    if (!expr_is(exists, false)) {
        Block *block = expr_is(exists, true) ? out : &block_if(ir, out, loop->at, exists)->body;
        Rewriter rewriter = {.ir = ir};
        rewriter_bind(&rewriter, loop->var,
                      expr_is_const(trip) ? trip
                                          : add_let(planner, block, var_like(ir, "ahead", loop->var->expr), trip));
        Block copies = rewrite_block(&rewriter, prefetch->early);
        direct_loads(&(Issuing){prefetch, trip, .is_prologue = is_prologue}, prefetch->early, copies, true);
        block_append(ir, block, copies);
    }
    if (prefetch->has_cp_async) add_call(planner, out, loop->at, CALL_ASYNC_COMMIT, NULL, NULL);
}

static void drop_parts(const Prefetch *prefetch, Block *block) {
    int kept = 0;
    vec_each (stmt, *block) {
        if ((*stmt)->kind == STMT_IF) {
            drop_parts(prefetch, &(*stmt)->body);
            drop_parts(prefetch, &(*stmt)->otherwise);
        }
        if (!map_get(&prefetch->rings, *stmt)) block->items[kept++] = *stmt;
    }
    block->count = kept;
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
    vec_each (each, prefetch->loads) {
        const Load *load = *each;
        for (int use = load->first_use; use <= load->last_use; use++)
            use_stage(planner, load->block->items[use], load->buffer, map_get(&prefetch->rings, load->parts.items[0]),
                      stage);
    }
    drop_parts(prefetch, &loop->body);
    block_append(ir, &body, loop->body);
    loop->body = body;
}

static void pipeline(Prefetch *prefetch, Block *out) {
    Planner *planner = prefetch->planner;
    Ir *ir = planner->ir;
    Stmt *loop = prefetch->loop;
    Buffer *counter = NULL;
    prefetch->start = expr_int(ir, 0);
    if (prefetch->bytes) {
        prefetch->full = new_load_barriers(planner, loop->at, "full", prefetch->stages, 1);
        counter = add_counter(planner, &planner->opening, loop->at, "trips", 0);
        prefetch->start = read_counter(planner, out, loop->at, counter, INT64_C(2) * prefetch->stages);
    }
    for (int trip = 0; trip < prefetch->stages - 1; trip++) issue(prefetch, out, expr_int(ir, trip), true);
    rewrite_body(prefetch);
    add_stmt(planner, out, loop);
    if (prefetch->has_jump) add_call(planner, out, loop->at, CALL_ASYNC_WAIT, expr_int(ir, 0), NULL);
    if (counter)
        set_counter(planner, out, loop->at, counter,
                    ix_mod(ir, ix_add(ir, prefetch->start, ix_binary(ir, EXPR_MAX, loop->value, expr_int(ir, 0))),
                           INT64_C(2) * prefetch->stages));
    note(planner, "schedule", loop->at, "%d stages in one role: loads are issued %d iterations ahead by %s",
         prefetch->stages, prefetch->stages - 1,
         !prefetch->bytes         ? "cp.async"
         : prefetch->has_cp_async ? "TMA and cp.async"
                                  : "TMA");
}

// Outer loops come first, while the places that their loads hold are still right.
static void prefetch_in(Scheduler *scheduler, Block *block, const Map *candidates) {
    Planner *planner = scheduler->planner;
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        Prefetch prefetch = {scheduler, planner, candidates, stmt, .stages = stages_of(planner, stmt)};
        if (prefetch.stages > 1 && !stmt->group.divergent) {
            prefetch.has_jump = block_contains(stmt->body, is_jump);
            prefetch.in_loop = block_uses(planner->ir, stmt->body);
            prefetch.early = early_part(&prefetch, stmt->body);
        }
        if (prefetch.loads.count)
            pipeline(&prefetch, &out);
        else
            add_stmt(planner, &out, stmt);
        if (is_tile_operation(stmt)) continue;
        prefetch_in(scheduler, &stmt->body, candidates);
        prefetch_in(scheduler, &stmt->otherwise, candidates);
    }
    *block = out;
}

void prefetch_loops(Scheduler *scheduler) {
    Planner *planner = scheduler->planner;
    if (!block_contains(planner->kernel->body, is_pipelined)) return;
    Loads loads = find_loads(scheduler);
    Map candidates = {0};
    vec_each (load, loads) {
        map_put(planner->context, &candidates, vec_last((*load)->parts), *load);
        refuse_load(scheduler, (*load)->parts, "whether it runs depends on what the loop writes");
    }
    if (loads.count) prefetch_in(scheduler, &planner->kernel->body, &candidates);
}
