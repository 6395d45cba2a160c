// Chooses the barrier at which each thread group meets, and numbers the named ones.
//
// The whole block meets at barrier 0, and a part of one warp at bar.warp.sync. Whole warps side by side get a named
// barrier. An SM sets aside every number up to the highest that a block uses, and has few, so these are dealt upward
// from the lowest that the author has left free. Any other group meets at an mbarrier in shared memory, as do all when
// the numbers run out, or when it cannot be known which the author's are. Which numbers the author's C++ uses
// shows only when it is compiled, so a kernel that calls any has an mbarrier in reserve for each named barrier.
//
// Requires that no later pass adds a barrier. Ensures that no symbolic number is left.
#include "plan/select/select.h"
#include "plan/sync/sync.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { HARDWARE_BARRIERS = 16, ALL_TAKEN = (1 << HARDWARE_BARRIERS) - 1, FIRST_SYMBOLIC = 1000 };

typedef struct {
    Planner *planner;
    unsigned taken;     // a bit for each number
    int first_symbolic; // the number behind the first symbolic one
    struct {
        ThreadGroup group;
        int id;
    } named[HARDWARE_BARRIERS];
    int named_count;
    bool calls_externs;
} Numbering;

Expr *new_named_barriers(Planner *planner, int count) {
    planner->symbolic_barriers += count;
    return expr_int(planner->ir, FIRST_SYMBOLIC + planner->symbolic_barriers - count);
}

// Number 0 is the block's, and one more is kept for the consumers' votes.
bool can_spare_barriers(const Planner *planner, int count) {
    return planner->symbolic_barriers + count <= HARDWARE_BARRIERS - 2;
}

static Expr **named_id(Stmt *stmt) {
    bool is_named = is_call(stmt, CALL_SYNC_THREADS) || is_call(stmt, CALL_NAMED_ARRIVE);
    return is_named && stmt->call.args.count ? &stmt->call.args.items[0] : NULL;
}

static bool is_symbolic(const Planner *planner, const Expr *id) {
    return id->min >= FIRST_SYMBOLIC && id->max < FIRST_SYMBOLIC + planner->symbolic_barriers;
}

static bool skip(const char **text, const char *word) {
    bool is_there = !strncmp(*text, word, strlen(word));
    if (is_there) *text += strlen(word);
    return is_there;
}

unsigned barriers_named_in(const char *ptx) {
    unsigned named = 0;
    for (const char *at = ptx; (at = strstr(at, "bar"));) {
        bool starts_word = at == ptx || !(isalnum((unsigned char)at[-1]) || strchr("._%", at[-1]));
        at += strlen("bar");
        skip(&at, "rier");
        skip(&at, ".cta");
        bool has_result = skip(&at, ".red");
        if (!starts_word || !(has_result || skip(&at, ".sync") || skip(&at, ".arrive"))) continue;
        at += strcspn(at, has_result ? "," : " \t\n");
        char *end;
        long id = strtol(at + (*at == ','), &end, 0);
        bool is_number = end > at + 1 && strchr(",;\n", end[strspn(end, " \t")]);
        named |= is_number && id >= 0 && id < HARDWARE_BARRIERS ? 1U << id : ALL_TAKEN;
    }
    return named;
}

static void note_authors_ids(Stmt *stmt, void *data) {
    Numbering *numbering = data;
    Expr **id = named_id(stmt);
    numbering->calls_externs |= is_call(stmt, CALL_EXTERN);
    if (is_call(stmt, CALL_ASM)) numbering->taken |= barriers_named_in(stmt->call.text);
    if (!id || is_symbolic(numbering->planner, *id)) return;
    for (int64_t number = max64((*id)->min, 0); number <= min64((*id)->max, HARDWARE_BARRIERS - 1); number++)
        numbering->taken |= 1U << number;
}

// The first of the lowest `count` free numbers in a row, which are then taken; or 0.
static int take_ids(Numbering *numbering, int count) {
    for (int first = 1; first + count <= HARDWARE_BARRIERS; first++) {
        unsigned run = ((1U << count) - 1) << first;
        if (numbering->taken & run) continue;
        numbering->taken |= run;
        return first;
    }
    return 0;
}

static _Noreturn void refuse_for_ids(const Planner *planner, const Stmt *stmt) {
    fail(planner->context, stmt->at, "this needs a named barrier, and the kernel may already use all %d",
         HARDWARE_BARRIERS);
}

static void resolve_symbolic(Stmt *stmt, void *data) {
    Numbering *numbering = data;
    Planner *planner = numbering->planner;
    Expr **id = named_id(stmt);
    if (!id || !is_symbolic(planner, *id)) return;
    if (!numbering->first_symbolic) numbering->first_symbolic = take_ids(numbering, planner->symbolic_barriers);
    if (!numbering->first_symbolic) refuse_for_ids(planner, stmt);
    planner->plan->fixed_barriers |= ((1U << planner->symbolic_barriers) - 1) << numbering->first_symbolic;
    *id = ix_plus(planner->ir, *id, numbering->first_symbolic - FIRST_SYMBOLIC);
}

// 0 if none is left.
static int id_of_group(Numbering *numbering, ThreadGroup group) {
    for (int i = 0; i < numbering->named_count; i++)
        if (group_equals(numbering->named[i].group, group)) return numbering->named[i].id;
    int id = take_ids(numbering, numbering->planner->plan->team ? 2 : 1); // one for each team
    if (id) {
        numbering->named[numbering->named_count].group = group;
        numbering->named[numbering->named_count++].id = id;
    }
    return id;
}

static Buffer *new_mbarrier(Planner *planner, const Stmt *stmt) {
    KernelPlan *plan = planner->plan;
    Buffer *barrier =
        new_barriers(planner, stmt->at, "sync", 1, stmt->group.members ? stmt->group.members : stmt->group.count);
    vec_push(planner->context, &plan->shared, barrier);
    barrier->plan->slot = plan->shared.count;
    barrier->plan->offset = round_up(plan->shared_bytes, 8);
    barrier->plan->bytes = 8;
    barrier->plan->last_use = INT32_MAX;
    plan->shared_bytes = barrier->plan->offset + 8;
    return barrier;
}

static bool meets_its_group(const Planner *planner, Stmt *stmt) {
    if (stmt->kind == STMT_REDUCE) return stmt->reduce.workspace && !stmt->reduce.plan->has_peers;
    if (stmt->kind == STMT_COPY) return stmt->copy.peer && stmt->copy.barrier && !uses_tma(stmt);
    if (is_call(stmt, CALL_SYNC_CLUSTER) && kernel_cluster_size(planner->kernel) > 1) return false;
    return (has_effect(stmt, EFFECT_BARRIER) && !named_id(stmt)) || is_call(stmt, CALL_TMEM_ALLOCATE);
}

static GroupBarrier barrier_for(Numbering *numbering, const Stmt *stmt) {
    Planner *planner = numbering->planner;
    ThreadGroup group = stmt->group;
    bool votes = is_call(stmt, CALL_SYNC_COUNT);
    if (!group.members && group.count == planner->plan->threads) return (GroupBarrier){.kind = BARRIER_BLOCK};
    if (votes && !group_is_aligned(group, WARP))
        fail(planner->context, stmt->at, "only whole warps can vote at a barrier");
    if (!votes && !group.members && group.first % WARP + group.count <= WARP)
        return (GroupBarrier){.kind = BARRIER_WARP};
    bool is_whole_warps = !group.members && group.first % WARP == 0 && group.count % WARP == 0;
    int id = is_whole_warps ? id_of_group(numbering, (ThreadGroup){.first = group.first, .count = group.count}) : 0;
    if (id && votes) planner->plan->fixed_barriers |= 1U << id;
    if (id)
        return (GroupBarrier){BARRIER_NAMED, id,
                              numbering->calls_externs && !votes ? new_mbarrier(planner, stmt) : NULL};
    if (votes) refuse_for_ids(planner, stmt);
    return (GroupBarrier){BARRIER_IN_MEMORY, .mbarrier = new_mbarrier(planner, stmt)};
}

static void choose_barrier(Stmt *stmt, void *data) {
    Numbering *numbering = data;
    Planner *planner = numbering->planner;
    if (!meets_its_group(planner, stmt)) return;
    GroupBarrier barrier = barrier_for(numbering, stmt);
    map_put(planner->context, &planner->plan->barriers, stmt, duplicate(planner->context, &barrier, sizeof barrier));
}

void plan_barrier_ids(Planner *planner) {
    Numbering numbering = {.planner = planner};
    block_visit(planner->kernel->body, note_authors_ids, &numbering);
    block_visit(planner->kernel->body, resolve_symbolic, &numbering);
    block_visit(planner->kernel->body, choose_barrier, &numbering);
}
