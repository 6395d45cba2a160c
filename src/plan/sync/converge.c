// Brings threads together for the operations that need them all.
//
// A tile operation happens once, whole, if any thread gets to it, and once for each run of threads that agree if its
// regions differ between them. A warp's reduction takes in the lanes that get to it. Where the uniformity analysis
// proves that the threads agree, nothing changes. Elsewhere control flow is if-converted (lockstep.c) and operands are
// passed on (waterfall.c), unless it comes to the same for each thread to do the operation alone.
//
// Ensures that a tile operation in a divergent thread group is one that each thread may do alone, and that one with
// regions that differ is a copy or a fill that loops.c can deal out to fixed runs of threads.
#include "ir/linear.h"
#include "plan/layout/layouts.h"
#include "plan/sync/lockstep.h"
#include "plan/sync/sync.h"

// What a tile operation does, as far as it matters who does it.
typedef struct {
    Variation operands;
    Variation certain; // the part of that which is sure to occur
    bool in_memory;    // a plain copy or a loop that reaches only what every thread can
    bool repeatable;   // doing it twice, or in two threads at once, changes nothing
    bool writes_global;
    bool uses_own_array;    // a local array, at indices that it chooses
    const Buffer *variable; // that it updates, and that lives outside it
} Profile;

// Threads are sure to differ on a formula in their number, with whatever uniform value added.
static Variation certain_variation(Planner *planner, Expr *operand, ThreadGroup group) {
    if (!(operand->uses & USES_THREAD) || dtype_is_float(operand->type) || operand->type == TYPE_BOOL) return NULL;
    Linear sum, formula = {.type = operand->type};
    linear_of(&sum, operand);
    for (int i = 0; i < sum.count; i++) {
        if (is_uniform(planner->uniformity, sum.terms[i].atom, group)) continue;
        linear_add(&formula, sum.terms[i].atom, sum.terms[i].factor);
    }
    Variation variation = NULL;
    formula_variation(planner->ir, linear_build(planner->ir, &formula), planner->plan->threads, &variation);
    return variation;
}

static bool has_output(const Stmt *stmt) {
    return has_effect(stmt, EFFECT_OUTPUT | EFFECT_OPAQUE);
}

static Profile profile_of(Planner *planner, Stmt *stmt) {
    Profile profile = {.in_memory =
                           stmt->kind == STMT_PARALLEL || (stmt->kind == STMT_COPY && stmt->copy.mode == COPY_PLAIN),
                       .repeatable = !stmt_contains(stmt, has_output)};
    Exprs operands = outer_operands(planner, stmt);
    vec_each (operand, operands) {
        Variation variation = value_variation(planner->uniformity, *operand);
        if (is_uniform_in(variation, stmt->group)) continue;
        profile.operands = variation_join(planner->context, profile.operands, variation);
        profile.certain =
            variation_join(planner->context, profile.certain, certain_variation(planner, *operand, stmt->group));
    }
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        profile.in_memory &= root->space != SPACE_FRAGMENT && root->space != SPACE_TMEM;
        profile.writes_global |= use->writes && root->space == SPACE_GLOBAL;
        if (root->space != SPACE_LOCAL) {
            profile.repeatable &= !use->atomic && !(use->reads && any_writes(planner, uses, root));
        } else if (buffer_elements(root) == 1) {
            if (use->writes && lives_outside(planner, root, stmt)) profile.variable = root;
        } else if (use->region || use->writes ||
                   varies_by_iteration(value_variation(planner->uniformity, use->element))) {
            profile.uses_own_array |= lives_outside(planner, root, stmt);
        }
    }
    return profile;
}

static bool tells_all_apart(const Profile *profile, ThreadGroup group) {
    return profile->certain && count_runs(profile->certain, group) == group.count;
}

// Threads that store to a tensor on their own get no barrier from one iteration to the next, so those that are known to
// name one place must not all write it.
static bool may_be_repeated(const Profile *profile, ThreadGroup group) {
    return profile->operands && profile->repeatable && !profile->variable &&
           (!profile->writes_global || count_runs(profile->operands, group) == group.count);
}

// Under divergent control, what a thread does with its own values is its own business.
static bool is_each_threads(const Profile *profile, ThreadGroup group) {
    return profile->in_memory &&
           (profile->uses_own_array || tells_all_apart(profile, group) || may_be_repeated(profile, group));
}

// One thread issues these, and under divergent control that is each that gets there.
static bool is_issued(const Stmt *stmt) {
    return (stmt->kind == STMT_COPY && stmt->copy.mode == COPY_TMA) ||
           (stmt->kind == STMT_GEMM && stmt->gemm.mode == GEMM_TCGEN05);
}

// ---- Regions that differ ----

typedef struct {
    Planner *planner;
    ThreadGroup group;
    const Buffer *differing_source;
    bool target_differs;
} Regions;

static void note_region(Region *region, bool written, void *data) {
    Regions *regions = data;
    if (is_uniform_in(region_variation(regions->planner->uniformity, region), regions->group)) return;
    if (written)
        regions->target_differs = true;
    else
        regions->differing_source = region->buffer;
}

static void refuse_rival_sources(Planner *planner, Stmt *stmt) {
    Regions regions = {planner, stmt->group, .target_differs = has_effect(stmt, EFFECT_ATOMIC)};
    stmt_each_region(stmt, note_region, &regions);
    if (regions.differing_source && !regions.target_differs)
        fail(
            planner->context, stmt->at,
            "threads may name different parts of `%s` here, but all name one target; give each its own target, or pass "
            "the index through shared memory so that they agree",
            regions.differing_source->name);
}

// Whether it stands for an operation on a region, as a fill does. In any other loop, a thread's own values are those
// of the iterations that it runs.
static bool is_over_region(Planner *planner, const Stmt *loop) {
    const Stmt *effect = loop->body.count == 1 && !loop->parallel.layout ? loop->body.items[0] : NULL;
    if (!effect || (effect->kind != STMT_STORE && !is_call(effect, CALL_ATOMIC))) return false;
    if (loop->parallel.over_region) return true;
    if (effect->kind != STMT_STORE)
        return !effect->var && loop->parallel.rank == 1 && expr_is(loop->parallel.extents[0], 1);
    return effect->store.target->buffer->space != SPACE_FRAGMENT && !(effect->value->uses & USES_MEMORY) &&
           !varies_by_iteration(value_variation(planner->uniformity, effect->value));
}

static bool regions_differ(Planner *planner, Stmt *stmt) {
    Uniformity *uniformity = planner->uniformity;
    Variation variation = operand_variation(uniformity, stmt);
    if (stmt->kind != STMT_PARALLEL) return !is_uniform_in(variation, stmt->group);
    if (!is_over_region(planner, stmt)) return false;
    Stmt *effect = stmt->body.items[0];
    bool differs = varies_by_thread(variation, stmt->group);
    if (effect->kind != STMT_STORE)
        return differs || varies_by_thread(operand_variation(uniformity, effect), stmt->group);
    const Expr *target = effect->store.target;
    differs |= !is_uniform_in(tensor_variation(uniformity, target->buffer), stmt->group);
    for (int dim = 0; dim < target->count; dim++)
        differs |= varies_by_thread(value_variation(uniformity, target->args[dim]), stmt->group);
    return differs;
}

// Runs of one length can each make their own copy, side by side, if those are the runs, or if the runs are
// not known and it does no harm to repeat
// one.
static bool suits_fixed_runs(Planner *planner, Stmt *stmt, const Profile *profile) {
    ThreadGroup group = stmt->group;
    if (stmt->kind == STMT_COPY && stmt->copy.source.buffer->space == SPACE_LOCAL) return true;
    if (stmt->kind != STMT_COPY || !profile->in_memory || stmt->copy.loop_layout) return false;
    if (is_uniform_in(region_variation(planner->uniformity, &stmt->copy.target), group)) return false;
    int runs = count_runs(profile->certain, group);
    return runs * uniform_run(profile->operands, group) == group.count ||
           (profile->repeatable && runs != count_runs(profile->operands, group));
}

static Exprs operands_where(Planner *planner, Lockstep *lockstep, Stmt *stmt) {
    Exprs all = outer_operands(planner, stmt), differing = {0};
    vec_each (operand, all)
        if (lockstep ? !is_common(lockstep, *operand) : !is_uniform(planner->uniformity, *operand, stmt->group))
            vec_push(planner->context, &differing, *operand);
    return differing;
}

// A scalar that threads add to a region is each thread's own contribution, unless they are sure to have the same.
static bool adds_own_value(Planner *planner, const Stmt *stmt) {
    if (stmt->kind != STMT_PARALLEL || !is_over_region(planner, stmt) || stmt->body.items[0]->kind != STMT_CALL)
        return false;
    Variation value = value_variation(planner->uniformity, stmt->body.items[0]->call.args.items[1]);
    return varies_by_thread(value, stmt->group) && !varies_by_iteration(value);
}

static bool misses_threads(Planner *planner, Stmt *stmt) {
    ThreadGroup group = stmt->group;
    if (!is_uniform_in(return_variation(planner->uniformity, stmt), group)) return true;
    if (!group.members) return group.divergent;
    return is_tile_operation(stmt) ? is_personal(planner, stmt) : is_call(stmt, CALL_SYNC_COUNT);
}

// Sees to all but the operations that some of their threads may miss, and that no thread can do alone.
static void settle(Planner *planner, Stmt *stmt, Block *out) {
    bool is_missed = is_tile_operation(stmt) && misses_threads(planner, stmt);
    if (!is_tile_operation(stmt) || (is_issued(stmt) && (stmt->group.divergent || is_missed)) ||
        (stmt->kind == STMT_COPY && stmt->copy.leader_threads) || (!is_missed && !regions_differ(planner, stmt))) {
        add_stmt(planner, out, stmt);
        return;
    }
    Profile profile = profile_of(planner, stmt);
    refuse_rival_sources(planner, stmt);
    if (adds_own_value(planner, stmt) ||
        ((is_missed || stmt->kind == STMT_PARALLEL) && is_each_threads(&profile, stmt->group)))
        add_for_each_thread(planner, stmt, out);
    else if (is_missed || suits_fixed_runs(planner, stmt, &profile))
        add_stmt(planner, out, stmt);
    else
        add_for_each_run(planner, stmt, operands_where(planner, NULL, stmt), expr_bool(planner->ir, true), out);
}

// ---- Control that differs ----

typedef struct {
    Planner *planner;
    Convergence convergence;
} Finder;

static void find_operation(Stmt *stmt, void *data) {
    Finder *finder = data;
    bool is_barrier = has_effect(stmt, EFFECT_BARRIER) && !has_effect(stmt, EFFECT_BY_HAND);
    if ((is_barrier || (is_tile_operation(stmt) && !is_issued(stmt))) && misses_threads(finder->planner, stmt))
        map_put(finder->planner->context, &finder->convergence.points, stmt, stmt);
}

typedef struct {
    Planner *planner;
    const Map *points;
    bool issues; // the construct has an operation that each thread there would issue
} Review;

static void refuse_if_needed(Stmt *stmt, void *data) {
    const Review *review = data;
    if (!map_get(review->points, stmt) || (!is_tile_operation(stmt) && !review->issues)) return;
    Profile profile = is_tile_operation(stmt) ? profile_of(review->planner, stmt) : (Profile){0};
    if (profile.in_memory && profile.repeatable && !profile.variable && stmt->group.divergent) return;
    fail(review->planner->context, stmt->at,
         "this operation needs all its threads, but a condition around it may hold for only some, and they also wait "
         "for barriers or asynchronous work; pass the condition through shared memory so that they agree");
}

static bool is_issued_by_each(const Stmt *stmt) {
    return is_issued(stmt) && stmt->group.divergent && !stmt->group.members;
}

// Threads in lockstep cannot wait for one another by hand, and would not all wait for the work that they all began.
static bool accepts_operations(Planner *planner, Block construct, const Map *points) {
    if (!(block_effects(construct) & (EFFECT_BY_HAND | EFFECT_ASYNC))) return true;
    block_visit(construct, refuse_if_needed, &(Review){planner, points, block_contains(construct, is_issued_by_each)});
    return false;
}

static void place_operation(Lockstep *lockstep, Planner *planner, Stmt *stmt, Expr *active, Block *out) {
    if (stmt->kind == STMT_CALL) {
        if (is_call(stmt, CALL_SYNC_COUNT))
            stmt->call.args.items[0] = bind_condition(planner, out, stmt->at, active, stmt->call.args.items[0]);
        add_stmt(planner, out, stmt);
        return;
    }
    Profile profile = profile_of(planner, stmt);
    if (profile.uses_own_array || profile.variable)
        fail(planner->context, stmt->at,
             "this operation uses each thread's own variables and needs all its threads, but a condition around it may "
             "hold for only some");
    Exprs operands = operands_where(planner, lockstep, stmt);
    stmt->group = lockstep_group(lockstep);
    if (operands.count)
        add_for_each_run(planner, stmt, operands, active, out);
    else
        add_stmt(planner, out, stmt);
}

// ---- Reductions across a warp ----

static bool is_warp_reduction(const Stmt *stmt) {
    return is_call(stmt, CALL_WARP_REDUCE);
}

// Within a parallel loop, lowering follows the lanes through branches, but not through loops that they leave one by
// one.
static void refuse_ragged_loop(Stmt *loop, void *data) {
    Planner *planner = data;
    if ((loop->kind == STMT_FOR || loop->kind == STMT_FOREVER) && stmt_contains(loop, is_warp_reduction) &&
        variation_scope(loop_variation(planner->uniformity, loop)) < SCOPE_WARP)
        fail(planner->context, loop->at,
             "the threads of a warp may leave this loop at different times, and within a T.Parallel it cannot hold a "
             "warp's reduction; index by the thread's number instead of T.Parallel");
}

static void find_warp_reductions(Finder *finder, Block block) {
    Planner *planner = finder->planner;
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (is_call(stmt, CALL_WARP_REDUCE) &&
            variation_scope(control_variation(planner->uniformity, stmt)) < SCOPE_WARP)
            map_put(planner->context, &finder->convergence.points, stmt, stmt);
        if (is_tile_operation(stmt))
            block_visit(stmt->body, refuse_ragged_loop, planner);
        else
            find_warp_reductions(finder, stmt->body);
        find_warp_reductions(finder, stmt->otherwise);
    }
}

static void place_reduction(Lockstep *lockstep, Planner *planner, Stmt *stmt, Expr *active, Block *out) {
    (void)lockstep;
    Expr **value = &stmt->call.args.items[0];
    *value =
        expr_select(planner->ir, active, *value, combine_identity(planner->ir, stmt->call.combine, (*value)->type));
    add_stmt(planner, out, stmt);
}

void plan_convergence(Planner *planner) {
    Finder operations = {planner, {SCOPE_BLOCK, .accepts = accepts_operations, place_operation, .skips_if_idle = true}};
    share_scattered_fragments(planner);
    replace_each(planner, &planner->kernel->body, settle);
    mark_thread_groups(planner);
    do { // a narrower group within a converted branch may no longer be seen to stay together
        operations.convergence.points = (Map){0};
        block_visit(planner->kernel->body, find_operation, &operations);
    } while (run_in_lockstep(planner, &operations.convergence));

    Finder reductions = {planner, {SCOPE_WARP, .place = place_reduction}};
    find_warp_reductions(&reductions, planner->kernel->body);
    run_in_lockstep(planner, &reductions.convergence);
}

// ---- Exchanges through memory ----

static bool spins(const Stmt *stmt) {
    return stmt->kind == STMT_FOREVER && stmt_effects(stmt) & EFFECT_OBSERVES;
}

static bool parts_before_point(Block block, const Map *points) {
    vec_each (stmt, block)
        if ((map_get(points, *stmt) && (*stmt)->group.divergent) || parts_before_point((*stmt)->body, points) ||
            parts_before_point((*stmt)->otherwise, points))
            return true;
    return false;
}

// Threads that part ways and then wait for one another by their own means, as at a lock, might hang in lockstep.
static bool accepts_exchanges(Planner *planner, Block construct, const Map *points) {
    (void)planner;
    Effects effects = block_effects(construct);
    bool orders = effects & (EFFECT_ACQUIRES | EFFECT_RELEASES) && effects & (EFFECT_ATOMIC | EFFECT_OPAQUE);
    if (effects & EFFECT_BY_HAND) return false;
    return (!orders && !block_contains(construct, spins)) || !parts_before_point(construct, points);
}

// The condition as it is now, with its formulas in the thread's number still in sight.
static Expr *fixed_condition(Planner *planner, Block *out, Position at, Expr *condition) {
    bool has_formula = condition->op == EXPR_AND && !(condition->args[0]->uses & USES_MEMORY);
    return bind_condition(planner, out, at, has_formula ? condition->args[0] : expr_bool(planner->ir, true),
                          has_formula ? condition->args[1] : condition);
}

// Makes two branches of each of these, so that a barrier can go between its arms.
static void part_arms(Planner *planner, Block *block, const Map *branches) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        part_arms(planner, &stmt->body, branches);
        part_arms(planner, &stmt->otherwise, branches);
        if (map_get(branches, stmt)) stmt->value = fixed_condition(planner, &out, stmt->at, stmt->value);
        add_stmt(planner, &out, stmt);
        if (!map_get(branches, stmt)) continue;
        block_if(planner->ir, &out, stmt->at, ix_not(planner->ir, stmt->value))->body = stmt->otherwise;
        stmt->otherwise = (Block){0};
    }
    *block = out;
}

bool converge_for_barriers(Planner *planner, Unmet unmet) {
    if (!unmet.in_group.count && !unmet.in_warp.count && !unmet.between_arms.count) return false;
    if (unmet.between_arms.count) part_arms(planner, &planner->kernel->body, &unmet.between_arms);
    mark_thread_groups(planner);
    if (unmet.between_arms.count) return true;
    return run_in_lockstep(planner, &(Convergence){SCOPE_BLOCK, unmet.in_group, accepts_exchanges, .place = NULL}) ||
           run_in_lockstep(planner, &(Convergence){SCOPE_WARP, unmet.in_warp, accepts_exchanges, .place = NULL});
}
