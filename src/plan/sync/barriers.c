// Inserts the barriers, and the waits for TMA stores, that make the threads keep to program order.
//
// Walking forward, it keeps the accesses that no barrier has followed, and puts one before the first statement that
// conflicts with any. A loop is first made safe against its own next trip. What is pending when a loop or a narrower
// thread group begins is only probed through it, and a barrier for that goes in front, where all the threads are
// together. Where a barrier is needed among threads that have parted, their branch is if-converted, and the walk is
// made again.
#include "plan/select/select.h"
#include "plan/select/tmem.h"
#include "plan/sync/hazards.h"
#include "plan/sync/sync.h"

#include <string.h>

// Every statement is checked against all that are pending, so a barrier follows this many even if none conflicts.
enum { MOST_PENDING = 256 };

typedef Vec(Access *) Accesses;
typedef Vec(Pending) State;

typedef struct {
    Planner *planner;
    Var *canonical[MAX_RANK];
    Map accesses;                  // statement -> Accesses
    Map summaries;                 // loop -> what is pending after it, from itself alone
    Uses cp_async, wgmma;          // what every wait for each may end: the user's own
    Map scheduled;                 // a wait for cp.async -> the Uses of the scheduler's loads that it may end
    Uses *last_waits, *next_waits; // those of the waits on either side of the statement being collected
    Uses left_running;             // those of the waits since the last that ended every load
    bool takes_turns;              // or roles, so that a barrier which is not needed might hang
    int role;
    Unmet unmet;
    Map *inserted; // the barriers
    bool is_probing;
    bool only_exchanges; // while probing: two writes need nothing
    State jumped;        // pending at the breaks and continues of the loop being walked
} Inserter;

static bool is_tracked(Planner *planner, Buffer *buffer) {
    return buffer->space == SPACE_SHARED || buffer->space == SPACE_TMEM ||
           (buffer->space == SPACE_GLOBAL && (planner->publishes || buffer_plan(planner->ir, buffer)->written));
}

static AccessKind kind_of(const Planner *planner, const Stmt *stmt, const Use *use) {
    if (runs_on_tensor_memory(stmt)) // every thread waits for its end, or else the user says who does
        return stmt->value && stmt->group.count < planner->kernel->threads ? ACCESS_PLAIN : ACCESS_STARTS;
    if (stmt->kind != STMT_COPY || stmt->copy.plan->kind == MOVE_LOOP || stmt->copy.plan->tmem || stmt->copy.peer)
        return ACCESS_PLAIN;
    if (stmt->copy.target.buffer->space == SPACE_GLOBAL) return ACCESS_STORING;
    if (!use->writes) return ACCESS_PLAIN;
    if (stmt->copy.plan->ordered) return ACCESS_REFILLS;
    return uses_tma(stmt) && stmt->copy.plan->scheduled ? ACCESS_LANDS : ACCESS_STARTS;
}

static void add_phase_access(Inserter *inserter, Stmt *stmt, Expr *barrier, bool signals, Accesses *accesses) {
    if (!barrier) return;
    Use use = {barrier->buffer, barrier, .reads = !signals, .writes = signals, .stmt = stmt};
    Access access = {use, signals ? ACCESS_STARTS : ACCESS_ENDS, stmt->group, .role = inserter->role};
    vec_push(inserter->planner->context, accesses, duplicate(inserter->planner->context, &access, sizeof access));
}

// A load or a commit must not complete its barrier's next phase before every thread has seen the last.
static void add_barrier_access(Inserter *inserter, Stmt *stmt, Accesses *accesses) {
    bool loads = uses_tma(stmt) && stmt->copy.plan->scheduled && !stmt->copy.plan->ordered;
    Expr *committed = committed_barrier(stmt);
    add_phase_access(inserter, stmt, loads ? stmt->copy.barrier : committed, true, accesses);
    if (is_call(stmt, CALL_WAIT)) add_phase_access(inserter, stmt, stmt->call.args.items[0], false, accesses);
    if (stmt->value) add_phase_access(inserter, stmt, committed, false, accesses);
}

// A fence in the user's own code names no memory, so its order goes with an access that touches none.
static void add_foreign_order(Inserter *inserter, Stmt *stmt, Accesses *accesses) {
    Planner *planner = inserter->planner;
    Effects ordering = own_effects(stmt) & (EFFECT_RELEASES | EFFECT_ACQUIRES);
    if (!ordering || !has_effect(stmt, EFFECT_OPAQUE)) return;
    Buffer *nothing = buffer_new(planner->ir, "fence", stmt->at, SPACE_LOCAL, TYPE_I32, 1, (int64_t[]){1});
    Use use = {nothing, expr_address(planner->ir, nothing, (Expr *[]){expr_int(planner->ir, 0)}), .stmt = stmt};
    Access access = {use, ACCESS_PLAIN, stmt->group, .role = inserter->role, .ordering = ordering};
    vec_push(planner->context, accesses, duplicate(planner->context, &access, sizeof access));
}

static Uses both(Planner *planner, Uses first, Uses second) {
    vec_each (use, second) vec_push(planner->context, &first, *use);
    return first;
}

static Accesses accesses_of(Inserter *inserter, Stmt *stmt) {
    Planner *planner = inserter->planner;
    Accesses *accesses = map_get(&inserter->accesses, stmt);
    if (accesses) return *accesses;
    map_put(planner->context, &inserter->accesses, stmt, accesses = NEW(planner->context, Accesses));
    bool ends_loads = is_call(stmt, CALL_ASYNC_WAIT), ends = ends_loads || is_call(stmt, CALL_WGMMA_WAIT);
    Uses uses = ends_loads                ? inserter->cp_async
                : ends                    ? both(planner, own_uses(planner->ir, stmt), inserter->wgmma)
                : is_tile_operation(stmt) ? stmt_uses(planner->ir, stmt)
                                          : own_uses(planner->ir, stmt);
    if (ends_loads) uses = both(planner, *(Uses *)map_get(&inserter->scheduled, stmt), uses);
    vec_each (use, uses) {
        bool is_arranged =
            stmt->kind == STMT_COPY && use->writes && ((stmt->copy.plan->ordered && uses_tma(stmt)) || stmt->copy.peer);
        if (!is_tracked(planner, use->buffer) || is_arranged || buffer_plan(planner->ir, use->buffer)->is_kept_in_order)
            continue;
        Access *access = NEW(planner->context, Access);
        *access = (Access){*use, ends ? ACCESS_ENDS : kind_of(planner, stmt, use), stmt->group, .role = inserter->role};
        if (stmt->kind == STMT_REDUCE) access->use.reads = true;
        if (use->atomic) access->ordering = own_effects(use->stmt) & (EFFECT_RELEASES | EFFECT_ACQUIRES);
        sign_access(planner, access, inserter->canonical);
        vec_push(planner->context, accesses, access);
    }
    add_barrier_access(inserter, stmt, accesses);
    add_foreign_order(inserter, stmt, accesses);
    return *accesses;
}

static bool is_same(Pending a, Pending b) {
    return a.access == b.access && a.age == b.age && a.met.first == b.met.first && a.met.count == b.met.count &&
           a.met.members == b.met.members && a.warps_met == b.warps_met && a.is_awaited_within == b.is_awaited_within;
}

static void add_pending(Inserter *inserter, State *state, Pending pending) {
    vec_each (held, *state)
        if (is_same(*held, pending)) return;
    vec_push(inserter->planner->context, state, pending);
}

static void join(Inserter *inserter, State *state, State more) {
    for (int i = 0; more.count && i < state->count; i++) state->items[i].access->place = i;
    vec_each (pending, more) {
        int place = pending->access->place;
        if (place >= state->count || state->items[place].access != pending->access) {
            pending->access->place = state->count;
            vec_push(inserter->planner->context, state, *pending);
        } else if (!is_same(state->items[place], *pending)) {
            add_pending(inserter, state, *pending);
        }
    }
}

static State copy_of(Inserter *inserter, State state) {
    return (State){duplicate(inserter->planner->context, state.items, (size_t)state.count * sizeof(Pending)),
                   state.count, state.count};
}

// A store that its thread has waited for is an ordinary access by that thread from then on.
static Pending waited_for(Inserter *inserter, Pending pending) {
    Access *access = map_get(&inserter->accesses, pending.access);
    if (!access) {
        access = duplicate(inserter->planner->context, pending.access, sizeof *access);
        access->kind = ACCESS_PLAIN;
        map_put(inserter->planner->context, &inserter->accesses, pending.access, access);
    }
    pending.access = access;
    pending.is_awaited_within = inserter->is_probing;
    return pending;
}

static bool is_barrier(const Stmt *stmt) {
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.workspace && !stmt->reduce.plan->landed;
    if (is_call(stmt, CALL_SYNC_WARP))
        return stmt->group.first / WARP == (stmt->group.first + stmt->group.count - 1) / WARP;
    return (is_call(stmt, CALL_SYNC_THREADS) &&
            (!stmt->call.args.count || (stmt->call.args.count == 2 && expr_is_const(stmt->call.args.items[0]) &&
                                        expr_is(stmt->call.args.items[1], stmt->group.count)))) ||
           is_call(stmt, CALL_SYNC_CLUSTER) || is_call(stmt, CALL_SYNC_GRID) || is_call(stmt, CALL_SYNC_COUNT);
}

// A product runs after the tcgen05.cp that the same thread issued, and the user's wait for it covers both.
static bool takes_over(const Stmt *product, const Access *access) {
    return is_left_running(product) && is_call(access->use.stmt, CALL_SCALES_COPY) &&
           group_equals(product->group, access->group);
}

// What a barrier or a wait does to the pending accesses.
static void pass(Inserter *inserter, const Stmt *stmt, State *state) {
    bool syncs = is_barrier(stmt), waits = is_call(stmt, CALL_STORE_WAIT);
    if (is_call(stmt, CALL_SYNC_WARP) && expr_is(stmt->call.args.items[0], UINT32_MAX))
        vec_each (pending, *state) pending->warps_met = true;
    if (!syncs && !waits && !is_left_running(stmt)) return;
    int kept = 0;
    for (int i = 0; i < state->count; i++) {
        Pending pending = state->items[i];
        const Access *access = pending.access;
        if (takes_over(stmt, access)) continue;
        bool is_covered = group_includes(stmt->group, access->group);
        if (waits && is_covered && access->kind == ACCESS_STORING &&
            (!access->use.writes || expr_is(stmt->call.args.items[1], false)))
            pending = waited_for(inserter, pending);
        bool lacks_fences = stmt->kind == STMT_REDUCE && access->use.buffer->space == SPACE_TMEM;
        bool is_ordered = syncs && is_covered && access->kind != ACCESS_STORING && !lacks_fences;
        if (is_ordered && (stmt->group.count > pending.met.count || group_includes(stmt->group, pending.met)))
            pending.met = stmt->group;
        if (pending.met.members || pending.met.count < inserter->planner->kernel->threads)
            state->items[kept++] = pending;
    }
    state->count = kept;
}

static unsigned needs_of(Inserter *inserter, Stmt *stmt, State state) {
    Accesses accesses = accesses_of(inserter, stmt);
    unsigned needs = 0;
    bool hands_on = inserter->planner->publishes && has_effect(stmt, EFFECT_RELEASES); // a peer may publish it
    vec_each (pending, state) {
        if (takes_over(stmt, pending->access)) continue;
        if (hands_on && pending->access->kind == ACCESS_STORING && group_includes(stmt->group, pending->access->group))
            needs |= NEED_BARRIER | NEED_STORE_DONE;
        unsigned own = 0;
        vec_each (access, accesses)
            if (!inserter->only_exchanges || pending->access->use.reads || (*access)->use.reads)
                own |= hazard_between(inserter->planner, *pending, *access);
        // The barrier will go in front, and so before that wait.
        if (own && pending->is_awaited_within && inserter->is_probing)
            own |= pending->access->use.writes ? NEED_STORE_DONE : NEED_STORE_READ;
        needs |= own;
    }
    return needs;
}

static int role_within(const Inserter *inserter, Block arm) {
    const Planner *planner = inserter->planner;
    bool begins_role =
        inserter->role < 0 && planner->by_hand && arm.count && arm.items[0]->group.count < planner->kernel->threads;
    return begins_role ? arm.items[0]->group.first : inserter->role;
}

static unsigned probe_block(Inserter *inserter, Block block, State *state);

// What the pending accesses need before a statement, given the barriers already in it; they are left as after it.
static unsigned probe(Inserter *inserter, Stmt *stmt, State *state) {
    inserter->is_probing = true;
    unsigned needs = state->count ? needs_of(inserter, stmt, *state) : 0;
    pass(inserter, stmt, state);
    inserter->is_probing = false;
    if (is_tile_operation(stmt) || !state->count || (!stmt->body.count && !stmt->otherwise.count)) return needs;
    State other = copy_of(inserter, *state);
    needs |= probe_block(inserter, stmt->body, state) | probe_block(inserter, stmt->otherwise, &other);
    if (stmt->kind != STMT_FOR || stmt->value->min <= 0 || stmt_contains(stmt, is_jump)) join(inserter, state, other);
    return needs;
}

static unsigned probe_block(Inserter *inserter, Block block, State *state) {
    int outer = inserter->role;
    unsigned needs = 0;
    inserter->role = role_within(inserter, block);
    vec_each (stmt, block) needs |= probe(inserter, *stmt, state);
    inserter->role = outer;
    return needs;
}

static bool can_meet(const Stmt *before, const Planner *planner) {
    ThreadGroup group = before->group;
    if (!planner->by_hand && !is_uniform_in(return_variation(planner->uniformity, before), group)) return false;
    if (needs_mbarrier(planner, group)) return !planner->by_hand;
    bool in_one_warp = group.first / WARP == (group.first + group.count - 1) / WARP;
    return !group.divergent && (in_one_warp || group.count == planner->plan->threads || group_is_aligned(group, WARP));
}

static void satisfy(Inserter *inserter, unsigned needs, const Stmt *before, Block *out, State *state) {
    Planner *planner = inserter->planner;
    int start = out->count;
    if (needs & (NEED_STORE_READ | NEED_STORE_DONE))
        add_call(planner, out, before->at, CALL_STORE_WAIT, expr_int(planner->ir, 0),
                 expr_bool(planner->ir, !(needs & NEED_STORE_DONE)));
    if (needs == NEED_WARP_BARRIER && variation_scope(control_variation(planner->uniformity, before)) >= SCOPE_WARP)
        add_call(planner, out, before->at, CALL_SYNC_WARP, expr_const(planner->ir, TYPE_U32, UINT32_MAX), NULL);
    else if (needs && can_meet(before, planner))
        add_call(planner, out, before->at, CALL_SYNC_THREADS, NULL, NULL);
    else if (needs)
        map_put(planner->context, needs == NEED_WARP_BARRIER ? &inserter->unmet.in_warp : &inserter->unmet.in_group,
                before, planner);
    for (int i = start; i < out->count; i++) {
        out->items[i]->group = before->group;
        if (!is_call(out->items[i], CALL_STORE_WAIT)) map_put(planner->context, inserter->inserted, out->items[i], out);
        pass(inserter, out->items[i], state);
    }
}

static bool starts_store(const Stmt *stmt) {
    return uses_tma(stmt) && stmt->copy.target.buffer->space == SPACE_GLOBAL;
}

// A wait for TMA to have read its sources goes before the last barrier, if no store has begun since, and so needs none
// of its own. Returns whether it did.
static bool wait_at_last_barrier(Inserter *inserter, const Stmt *before, Block *out, State *state) {
    Planner *planner = inserter->planner;
    int at = out->count - 1;
    while (at >= 0 && !is_barrier(out->items[at]) && !stmt_contains(out->items[at], starts_store)) at--;
    if (at < 0 || !is_barrier(out->items[at]) || !group_equals(out->items[at]->group, before->group)) return false;
    Stmt *barrier = out->items[at];
    Stmt *wait =
        add_call(planner, out, before->at, CALL_STORE_WAIT, expr_int(planner->ir, 0), expr_bool(planner->ir, true));
    wait->group = before->group;
    memmove(out->items + at + 1, out->items + at, (size_t)(out->count - 1 - at) * sizeof(Stmt *));
    out->items[at] = wait;
    State stores = {0}, others = {0};
    vec_each (pending, *state)
        vec_push(planner->context, pending->access->kind == ACCESS_STORING ? &stores : &others, *pending);
    pass(inserter, wait, &stores);
    pass(inserter, barrier, &stores);
    join(inserter, &others, stores);
    *state = others;
    return true;
}

static void walk(Inserter *inserter, Block *block, State *state);

static State summarize_loop(Inserter *inserter, Stmt *loop) {
    Planner *planner = inserter->planner;
    State *summary = map_get(&inserter->summaries, loop);
    if (summary) return *summary;
    State outer_jumps = inserter->jumped, first = {0}, carried = {0};
    inserter->jumped = (State){0};
    walk(inserter, &loop->body, &first);
    join(inserter, &first, inserter->jumped);
    vec_each (pending, first) // the blocks that one persistent block stands for are independent
        if (loop != planner->plan->tile_loop || pending->access->use.buffer->space != SPACE_GLOBAL)
            add_pending(inserter, &carried, carried_round(planner, *pending, loop));
    if (loop->kind != STMT_FOR || loop->value->max > 1) walk(inserter, &loop->body, &carried);
    join(inserter, &carried, inserter->jumped);
    map_put(planner->context, &inserter->summaries, loop, summary = NEW(planner->context, State));
    vec_each (pending, carried) add_pending(inserter, summary, carried_round(planner, *pending, loop));
    inserter->jumped = outer_jumps;
    return *summary;
}

// Takes from `outer` what the arm's own barriers can order, and walks the arm from there.
static void walk_arm(Inserter *inserter, Block *arm, State incoming, State *result, State *beyond) {
    State own = {0};
    ThreadGroup group = arm->count ? arm->items[0]->group : (ThreadGroup){0};
    vec_each (pending, incoming) {
        ThreadGroup made_by = pending->access->group;
        bool is_inside = arm->count && can_meet(arm->items[0], inserter->planner) && group_includes(group, made_by);
        vec_push(inserter->planner->context, is_inside ? &own : beyond, *pending);
    }
    int outer = inserter->role;
    inserter->role = role_within(inserter, *arm);
    walk(inserter, arm, &own);
    inserter->role = outer;
    join(inserter, result, own);
}

// Where threads part, the second arm follows the first. Those that synchronise by hand have roles, which run at once.
static void order_arms(Inserter *inserter, Stmt *branch, State after_first) {
    Planner *planner = inserter->planner;
    if (!branch->otherwise.count || inserter->takes_turns ||
        is_uniform(planner->uniformity, branch->value, branch->group))
        return;
    State pending = copy_of(inserter, after_first);
    inserter->only_exchanges = true;
    if (probe_block(inserter, branch->otherwise, &pending))
        map_put(planner->context, &inserter->unmet.between_arms, branch, branch);
    inserter->only_exchanges = false;
}

// For what the inside of a branch or a loop needs. Its condition or extent is read after a barrier in front of it.
static void satisfy_in_front(Inserter *inserter, unsigned needs, Stmt *stmt, Block *out, State *state) {
    if (!needs) return;
    State heading = {0};
    vec_each (pending, *state)
        if (pending->access->use.stmt == stmt) vec_push(inserter->planner->context, &heading, *pending);
    satisfy(inserter, needs, stmt, out, state);
    join(inserter, state, heading);
}

static void walk_branch(Inserter *inserter, Stmt *stmt, Block *out, State *state) {
    State inner = {0}, beyond[2] = {{0}, {0}};
    walk_arm(inserter, &stmt->body, *state, &inner, &beyond[0]);
    order_arms(inserter, stmt, inner);
    walk_arm(inserter, &stmt->otherwise, *state, &inner, &beyond[1]);
    unsigned needs = probe_block(inserter, stmt->body, &beyond[0]) | probe_block(inserter, stmt->otherwise, &beyond[1]);
    *state = beyond[0];
    join(inserter, state, beyond[1]);
    satisfy_in_front(inserter, needs, stmt, out, state);
    join(inserter, state, inner);
}

static unsigned needs_to_shorten(const Inserter *inserter, const Stmt *stmt, State state) {
    if (state.count <= MOST_PENDING || inserter->takes_turns || stmt->group.divergent ||
        stmt->group.count != inserter->planner->kernel->threads)
        return 0;
    int stores = 0;
    vec_each (pending, state) stores += pending->access->kind == ACCESS_STORING;
    return NEED_BARRIER | (stores > MOST_PENDING / 2 ? NEED_STORE_DONE : 0);
}

static void walk(Inserter *inserter, Block *block, State *state) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        unsigned due = needs_of(inserter, stmt, *state);
        if (due & NEED_STORE_READ && wait_at_last_barrier(inserter, stmt, &out, state))
            due = needs_of(inserter, stmt, *state);
        satisfy(inserter, due | needs_to_shorten(inserter, stmt, *state), stmt, &out, state);
        pass(inserter, stmt, state);
        Accesses own = accesses_of(inserter, stmt);
        vec_each (access, own)
            if ((*access)->kind != ACCESS_STARTS && (*access)->kind != ACCESS_REFILLS)
                add_pending(inserter, state, (Pending){.access = *access});
        if (stmt->kind == STMT_IF) {
            walk_branch(inserter, stmt, &out, state);
        } else if (stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER) {
            State summary = summarize_loop(inserter, stmt);
            unsigned needs = probe(inserter, stmt, state);
            satisfy_in_front(inserter, needs, stmt, &out, state);
            join(inserter, state, summary);
        } else if (leaves_a_trip(stmt)) {
            join(inserter, &inserter->jumped, *state);
        }
        add_stmt(inserter->planner, &out, stmt);
    }
    *block = out;
}

// The scheduler waits for a cp.async at the next wait, or in a pipelined loop at the one before, on a later trip.
// After a break, it may be any later wait for all. Its source is being read until then.
static void collect_asynchronous(Stmt *stmt, void *data) {
    Inserter *inserter = data;
    Planner *planner = inserter->planner;
    inserter->takes_turns |= is_call(stmt, CALL_NAMED_ARRIVE);
    if (is_call(stmt, CALL_ASYNC_WAIT)) {
        if (expr_is(stmt->call.args.items[0], 0)) {
            *inserter->next_waits = both(planner, *inserter->next_waits, inserter->left_running);
            inserter->left_running = (Uses){0};
        } else {
            inserter->left_running = both(planner, inserter->left_running, *inserter->next_waits);
        }
        map_put(planner->context, &inserter->scheduled, stmt, inserter->last_waits = inserter->next_waits);
        inserter->next_waits = NEW(planner->context, Uses);
    }
    bool is_cp_async = stmt->kind == STMT_CALL || (stmt->kind == STMT_COPY && stmt->copy.plan->kind == MOVE_CP_ASYNC);
    if (!is_cp_async && !(stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_WGMMA && !planner->schedules_mmas)) return;
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses) {
        bool is_scheduled = stmt->kind == STMT_COPY && stmt->copy.plan->scheduled;
        bool is_source =
            (stmt->kind == STMT_COPY || is_call(stmt, CALL_ASYNC_COPY)) && use->buffer->space == SPACE_GLOBAL;
        if ((use->buffer->space != SPACE_SHARED && !is_source) || (stmt->kind == STMT_CALL && !use->escapes)) continue;
        if (is_scheduled && stmt->copy.plan->ordered && inserter->last_waits)
            vec_push(planner->context, inserter->last_waits, *use);
        vec_push(planner->context,
                 is_scheduled  ? inserter->next_waits
                 : is_cp_async ? &inserter->cp_async
                               : &inserter->wgmma,
                 *use);
    }
}

static void wait_before_return(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind == STMT_RETURN)
        add_call(planner, out, stmt->at, CALL_STORE_WAIT, expr_int(planner->ir, 0), expr_bool(planner->ir, true));
    add_stmt(planner, out, stmt);
}

// Gives the statements that still need a barrier, and leaves in `state` what is pending at the end.
static Unmet insert_barriers(Planner *planner, Block *body, State *state, Map *inserted) {
    Inserter inserter = {.planner = planner,
                         .inserted = inserted,
                         .next_waits = NEW(planner->context, Uses),
                         .takes_turns = planner->by_hand,
                         .role = -1};
    for (int dim = 0; dim < MAX_RANK; dim++) inserter.canonical[dim] = var_new(planner->ir, "i", VAR_BOUND, TYPE_I32);
    block_visit(*body, collect_asynchronous, &inserter);
    *state = (State){0};
    walk(&inserter, body, state);
    return inserter.unmet;
}

static void remove_statements(Block *block, const Map *unwanted) {
    int kept = 0;
    vec_each (stmt, *block) {
        remove_statements(&(*stmt)->body, unwanted);
        remove_statements(&(*stmt)->otherwise, unwanted);
        if (!map_get(unwanted, *stmt)) block->items[kept++] = *stmt;
    }
    block->count = kept;
}

void plan_barriers(Planner *planner) {
    Block *body = planner->specialized ? &vec_last(planner->kernel->body)->body : &planner->kernel->body;
    State state;
    Map inserted = {0};
    while (converge_for_barriers(planner, insert_barriers(planner, body, &state, &inserted)))
        remove_statements(body, &inserted); // their thread groups may not have survived the conversion

    // A block's shared memory must outlast the stores that read it.
    if (block_contains(*body, starts_store)) replace_each(planner, body, wait_before_return);
    vec_each (pending, state)
        if (pending->access->kind == ACCESS_STORING && !pending->access->use.writes) {
            add_call(planner, body, pending->access->use.stmt->at, CALL_STORE_WAIT, expr_int(planner->ir, 0),
                     expr_bool(planner->ir, true));
            break;
        }
}
