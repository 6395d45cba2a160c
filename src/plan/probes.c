// Chooses where a profiled kernel reads the clock, and which of its warps record what they read.
//
// A probe stands before a statement, and the time until the thread's next probe belongs to it. For
//
//     for k in T.serial(8):                  probes
//         stage = stages[0]                  none: it costs next to nothing, and counts with what came before
//         T.mbarrier_wait_parity(full, ..)   1: wait for `full`
//         T.wgmma_gemm(a, b, c)              2: MMA into `c`, which is only issued here
//         T.wait_wgmma(1)                    3: wait for MMAs
//
// a warp records 1 2 3 1 2 3 and so on. Neighbouring statements that do the same kind of thing for one source line
// share a probe. A tile operation is never entered, so no probe stands among the wgmmas of one GEMM, and neither is a
// loop of plain scalar code, whose iterations would cost less than their probes.
//
// ptxas moves nothing past a clock read. Where it would hide a short chain of arithmetic under a long statement, as
// with a row's sum under its exponentials, a probe between them would slow the kernel and show time that it does not
// really take. Such a statement joins the probe before it, which names its line too.
//
// It runs last and changes no statement, so the schedule that is measured is the one that the kernel really has.
#include "plan/probes.h"

#include "base/trace.h"
#include "plan/work.h"

#include <string.h>

enum {
    LEAST_CYCLES = 16, // a statement that is predicted to take fewer, and reaches no memory, gets no probe
    WAITS = EFFECT_BARRIER | EFFECT_AWAITS | EFFECT_ENDS_LOADS | EFFECT_ENDS_STORES | EFFECT_ENDS_MMAS,
    HIDDEN_SHARE = 4, // arithmetic joins other arithmetic that takes this many times as long
    WARPGROUP_WARPS = 4,
};

typedef struct {
    Planner *planner;
    Probes *probes;
    Probe *current;        // the last one that every thread here has passed, if that is known
    double current_cycles; // predicted for the threads' own work since then
    Probe *run;            // the first of the run that the next probe can join, or NULL
    const Stmt *loop;      // the innermost that has been entered
    bool opens_iteration;  // that loop has no probe yet
    Vec(ThreadGroup) roles;
} Placer;

static bool is_wait(const Stmt *stmt) {
    return stmt->kind == STMT_CALL && !is_call(stmt, CALL_SYNC_WARP) &&
           (has_effect(stmt, WAITS) || is_call(stmt, CALL_WAIT_PREVIOUS));
}

static bool is_scheduled(const Stmt *stmt) {
    return is_tile_operation(stmt) || is_wait(stmt);
}

static bool is_entered(Stmt *stmt) {
    if (stmt->kind == STMT_IF) return stmt_contains(stmt, is_scheduled) || stmt_contains(stmt, stmt_is_loop);
    return stmt_is_loop(stmt) && stmt_contains(stmt, is_scheduled);
}

static bool is_only_arithmetic(Planner *planner, Stmt *stmt) {
    if (is_wait(stmt) || stmt_is_loop(stmt) || stmt->kind == STMT_GEMM || stmt_effects(stmt) & EFFECT_OPAQUE)
        return false;
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->buffer->space != SPACE_FRAGMENT && use->buffer->space != SPACE_LOCAL && !use->buffer->arrivals)
            return false;
    return true;
}

static double predicted_cycles(Planner *planner, Stmt *stmt) {
    Work work = stmt_work(planner, stmt);
    return is_tile_operation(stmt) ? work.cycles[busiest_unit(work)] + work.latency : 0;
}

static const char *describe_wait(Context *context, const Stmt *stmt) {
    if (is_call(stmt, CALL_WAIT))
        return format_string(context, "wait for `%s`", stmt->call.args.items[0]->buffer->name);
    if (is_call(stmt, CALL_WAIT_PREVIOUS)) return "wait for the kernel before";
    return has_effect(stmt, EFFECT_ENDS_MMAS)     ? "wait for MMAs"
           : has_effect(stmt, EFFECT_ENDS_STORES) ? "wait for TMA stores"
           : has_effect(stmt, EFFECT_ENDS_LOADS)  ? "wait for cp.async"
                                                  : "wait at a barrier";
}

static const char *describe(Planner *planner, Stmt *stmt) {
    Context *context = planner->context;
    if (is_wait(stmt)) return describe_wait(context, stmt);
    if (stmt->kind == STMT_GEMM) return format_string(context, "MMA into `%s`", stmt->gemm.c.buffer->name);
    if (stmt->kind == STMT_COPY) return format_string(context, "copy to `%s`", stmt->copy.target.buffer->name);
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->writes) return format_string(context, "write `%s`", use->buffer->name);
    return uses.count ? format_string(context, "read `%s`", uses.items[0].buffer->name) : "compute";
}

// A wait is told apart from other waits of its line, but all the work of a line is one.
static bool continues(const Probe *current, const Probe *next) {
    return current && current->at.line == next->at.line && current->at.file == next->at.file &&
           current->is_wait == next->is_wait && (!next->is_wait || !strcmp(current->what, next->what));
}

static void join_current(const Placer *placer, const Stmt *stmt) {
    Context *context = placer->planner->context;
    Probe *current = placer->current;
    const char *mention = format_string(context, " + line %d", stmt->at.line);
    if (stmt->at.line != current->at.line && !strstr(current->what, mention))
        current->what = format_string(context, "%s%s", current->what, mention);
}

static void place_before(Placer *placer, Stmt *stmt) {
    Planner *planner = placer->planner;
    Probe next = {.at = stmt->at.line ? stmt->at : planner->kernel->at,
                  .what = describe(planner, stmt),
                  .is_wait = is_wait(stmt),
                  .loop = placer->loop,
                  .opens_iteration = placer->opens_iteration,
                  .number = placer->probes->all.count};
    if (is_tile_operation(stmt) || stmt_is_loop(stmt)) vec_push(planner->context, &placer->roles, stmt->group);
    if (continues(placer->current, &next)) {
        if (stmt->kind == STMT_GEMM) placer->current->what = next.what; // and not the loading of its operands
        return;
    }
    Probe *probe = duplicate(planner->context, &next, sizeof next);
    vec_push(planner->context, &placer->probes->all, probe);
    map_put(planner->context, &placer->probes->before, stmt, probe);
    if (!placer->run || placer->run->run_length == LONGEST_RUN) placer->run = probe;
    probe->place_in_run = placer->run->run_length++;
    placer->current = probe;
    placer->current_cycles = 0;
    placer->opens_iteration = false;
}

static void place_in(Placer *placer, Block block);

static void forget_the_way(Placer *placer) {
    placer->current = placer->run = NULL;
    placer->current_cycles = 0;
}

static void enter(Placer *placer, Stmt *stmt) {
    const Stmt *outer = placer->loop;
    if (stmt_is_loop(stmt)) placer->loop = stmt;
    placer->opens_iteration |= stmt_is_loop(stmt);
    forget_the_way(placer);
    place_in(placer, stmt->body);
    forget_the_way(placer);
    place_in(placer, stmt->otherwise);
    forget_the_way(placer);
    placer->opens_iteration &= !stmt_is_loop(stmt);
    placer->loop = outer;
}

static void place_at(Placer *placer, Stmt *stmt) {
    bool is_arithmetic = is_only_arithmetic(placer->planner, stmt);
    double cycles = is_arithmetic ? predicted_cycles(placer->planner, stmt) : 0;
    if (is_arithmetic && cycles < LEAST_CYCLES) return;
    if (is_arithmetic && HIDDEN_SHARE * cycles <= placer->current_cycles)
        join_current(placer, stmt);
    else
        place_before(placer, stmt);
    placer->current_cycles += cycles;
}

static void place_in(Placer *placer, Block block) {
    vec_each (stmt, block) {
        (is_entered(*stmt) ? enter : place_at)(placer, *stmt);
        if (stmt_effects(*stmt) & (EFFECT_JUMPS | EFFECT_OPAQUE)) placer->run = NULL;
    }
}

// The widest group that does tile operations without the rest of the block, among those that have this thread.
static ThreadGroup role_of(const Placer *placer, int thread) {
    ThreadGroup role = {0};
    vec_each (group, placer->roles)
        if (thread >= group->first && thread < group->first + group->count && group->count >= WARP &&
            group->count < placer->planner->plan->threads && group->count > role.count)
            role = *group;
    return role;
}

static const char *role_name(const Planner *planner, int thread, ThreadGroup role) {
    if (planner->specialized) return thread < planner->kernel->threads ? "consumers" : "producer";
    if (!role.count) return "all threads";
    return format_string(planner->context, "threads %d to %d", role.first, role.first + role.count - 1);
}

// The first warp of each warpgroup, and of each role that begins inside one.
static void choose_tracks(const Placer *placer) {
    const Planner *planner = placer->planner;
    int second_team = planner->plan->team ? planner->kernel->threads : 0;
    for (int launched = 0; launched < planner->plan->threads + second_team; launched += WARP) {
        int thread = launched < planner->kernel->threads ? launched : launched - second_team;
        ThreadGroup role = role_of(placer, thread);
        if (thread % (WARPGROUP_WARPS * WARP) == 0 || (role.count && role.first == thread))
            vec_push(planner->context, &placer->probes->tracks, (Track){launched, role_name(planner, thread, role)});
    }
}

void plan_probes(Planner *planner) {
    if (!planner->options->is_profiled) return;
    Probes *probes = planner->plan->probes = NEW(planner->context, Probes);
    Probe *start = NEW(planner->context, Probe);
    *start = (Probe){.at = planner->kernel->at, .what = "set-up"};
    vec_push(planner->context, &probes->all, start);
    Placer placer = {planner, probes, .current = start};
    place_in(&placer, planner->kernel->body);
    choose_tracks(&placer);
}
