// Programmatic dependent launch: where a kernel waits for the one before it, and where it lets the next one start.
//
// A kernel that is launched to overlap starts once each block of its predecessor has run a trigger or ended. Until one
// of its threads has run the wait, the predecessor may still be reading or writing any tensor that is not marked as
// constant. So each thread waits just before its first access to any other tensor, or before it exits, which keeps the
// kernels further back in order too:
//
//     T.copy(X, x)                      T.pdl_trigger()
//     T.copy(W[block], w)       ->      T.copy(W[block], w)       # W is constant
//     ...                               T.pdl_sync()
//                                       T.copy(X, x)
//
// The first pass runs on the user's code. It decides whether the kernel overlaps, and moves loads of constants up. The
// second runs on the schedule, whose roles each get a wait of their own, and ensures the rule above. A kernel with the
// user's own wait or trigger keeps it where it is.
#include "plan/sync/pdl.h"

#include "analysis/dependence.h"
#include "plan/sync/sync.h"

static bool is_wait(const Stmt *stmt) {
    return is_call(stmt, CALL_WAIT_PREVIOUS);
}

static bool is_trigger(const Stmt *stmt) {
    return is_call(stmt, CALL_LAUNCH_NEXT);
}

static Block block_from(Block block, int first) {
    return (Block){block.items + first, block.count - first, 0};
}

static bool any_must_wait(Effects effects, Uses uses) {
    vec_each (use, uses)
        if (use->buffer->space == SPACE_GLOBAL && !is_settled(use->buffer)) return true;
    return effects & (EFFECT_OUTPUT | EFFECT_OPAQUE | EFFECT_JUMPS);
}

bool must_wait(const Planner *planner, Stmt *stmt) {
    return any_must_wait(stmt_effects(stmt), stmt_uses(planner->ir, stmt));
}

static bool any_settled(Uses uses) {
    vec_each (use, uses)
        if (is_settled(use->buffer)) return true;
    return false;
}

bool reads_settled(const Planner *planner, Stmt *stmt) {
    return any_settled(stmt_uses(planner->ir, stmt));
}

// ---- Before scheduling: loads of constants go first ----

static bool depends_on(const Planner *planner, Stmt *stmt, Block earlier) {
    Uses uses = stmt_uses(planner->ir, stmt), others = block_uses(planner->ir, earlier);
    vec_each (use, uses)
        vec_each (other, others)
            if ((use->writes || other->writes) && may_share_memory(planner, use->buffer, other->buffer)) return true;
    Footprint footprint = footprint_of(planner->ir, (Block){&stmt, 1, 1});
    vec_each (other, earlier)
        vec_each (mention, footprint.mentions)
            if ((*mention)->var == (*other)->var) return true;
    return false;
}

// A load is not moved past a loop or an MMA, through which its tile would take up room.
static bool is_short(Stmt *stmt) {
    return !stmt_effects(stmt) && stmt->kind != STMT_FOR && stmt->kind != STMT_FOREVER && stmt->kind != STMT_GEMM &&
           stmt->kind != STMT_IF;
}

static void put_constants_first(Planner *planner, Block *block) {
    Block first = {0}, behind = {0};
    int next = 0;
    for (; next < block->count; next++) {
        Stmt *stmt = block->items[next];
        bool waits = must_wait(planner, stmt);
        if (!is_short(stmt) && (waits || behind.count)) break;
        bool goes_first = !waits && (!behind.count || ((stmt->kind == STMT_LET || reads_settled(planner, stmt)) &&
                                                       !depends_on(planner, stmt, behind)));
        add_stmt(planner, goes_first ? &first : &behind, stmt);
    }
    if (!behind.count && next < block->count && !is_tile_operation(block->items[next])) {
        put_constants_first(planner, &block->items[next]->body);
        put_constants_first(planner, &block->items[next]->otherwise);
    }
    block_append(planner->ir, &first, behind);
    block_append(planner->ir, &first, block_from(*block, next));
    *block = first;
}

// Where tensors may overlap, another kernel of the function could write a constant under another name.
static void settle_constants(const Planner *planner, Uses uses) {
    const Compilation *compilation = planner->compilation;
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (!root->is_constant) continue;
        if (use->writes && !use->escapes)
            fail(planner->context, use->stmt->at, "`%s` is marked as constant, but this writes it", root->name);
        root->plan->is_settled = !compilation->assumptions.overlapping || compilation->function->kernels.count == 1;
    }
}

static int kernel_number(const Planner *planner) {
    int number = 0;
    while (planner->compilation->function->kernels.items[number] != planner->kernel) number++;
    return number;
}

static bool has_dependent_launch(const Planner *planner) {
    return planner->target->sm >= 90 && !planner->options->disable_pdl;
}

void plan_launch_order(Planner *planner) {
    Kernel *kernel = planner->kernel;
    KernelPlan *plan = planner->plan;
    Uses uses = block_uses(planner->ir, kernel->body);
    settle_constants(planner, uses);
    plan->waits_by_hand = block_contains(kernel->body, is_wait);
    if (!plan->waits_by_hand && !planner->options->pdl && !kernel_number(planner)) return;
    plan->overlaps = has_dependent_launch(planner) && !plan->cooperative;
    if (!plan->overlaps && !planner->options->disable_pdl && (plan->waits_by_hand || planner->options->pdl))
        note(planner, "launch", kernel->at, "it starts after the kernel before it has ended, since %s",
             plan->cooperative ? "it synchronises its grid" : "overlapped launches need sm_90a or later");
    if (plan->overlaps && !plan->waits_by_hand && any_settled(uses)) put_constants_first(planner, &kernel->body);
}

// ---- After scheduling: the waits ----

static void add_wait(Planner *planner, Block *block, const Stmt *before) {
    add_call(planner, block, before->at, CALL_WAIT_PREVIOUS, NULL, NULL);
    note(planner, "launch", before->at, "waits here for the kernel before it");
}

static bool own_part_must_wait(const Planner *planner, Stmt *stmt) {
    return any_must_wait(own_effects(stmt), own_uses(planner->ir, stmt));
}

static bool place_wait(Planner *planner, Block *block, bool constants_follow);

// A branch that can have a wait of its own, which costs nothing where it is not taken.
static bool can_wait_within(const Planner *planner, Stmt *stmt) {
    return stmt->kind == STMT_IF && !own_part_must_wait(planner, stmt);
}

// Whether the loop starts copying a constant into shared memory before anything in it has to wait.
static bool opens_with_constant(const Planner *planner, Stmt *loop) {
    if (loop->kind != STMT_FOR || loop->loop.kind == LOOP_VECTORIZED) return false;
    vec_each (item, loop->body) {
        Stmt *stmt = *item;
        if (must_wait(planner, stmt) && !can_wait_within(planner, stmt)) return opens_with_constant(planner, stmt);
        if (stmt->kind == STMT_COPY && stmt->copy.target.buffer->space == SPACE_SHARED && reads_settled(planner, stmt))
            return true;
    }
    return false;
}

// Puts the wait into the first iteration of a loop that opens with a constant.
static void wait_in_loop(Planner *planner, Stmt *loop) {
    Block out = {0};
    int next = 0;
    while (next < loop->body.count) {
        Stmt *stmt = loop->body.items[next];
        bool waits = must_wait(planner, stmt);
        if (waits && can_wait_within(planner, stmt)) {
            place_wait(planner, &stmt->body, false);
            place_wait(planner, &stmt->otherwise, false);
        } else if (waits) {
            if (!opens_with_constant(planner, stmt)) break;
            wait_in_loop(planner, stmt);
        }
        add_stmt(planner, &out, stmt);
        next++;
    }
    if (next < loop->body.count) {
        const Stmt *stmt = loop->body.items[next];
        add_wait(planner, &block_if(planner->ir, &out, stmt->at, ix_is(planner->ir, loop->var->expr, 0))->body, stmt);
    }
    block_append(planner->ir, &out, block_from(loop->body, next));
    loop->body = out;
}

// Returns whether every thread that gets to the end of the block has waited. A wait goes into a branch or a loop only
// while that lets some load of a constant go before it.
static bool place_wait(Planner *planner, Block *block, bool constants_follow) {
    Block out = {0};
    bool has_waited = false, has_prefetched = false;
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        if (has_waited || !must_wait(planner, stmt)) {
            add_stmt(planner, &out, stmt);
            continue;
        }
        bool more_follow = constants_follow || any_settled(block_uses(planner->ir, block_from(*block, i + 1)));
        if (can_wait_within(planner, stmt) && (more_follow || reads_settled(planner, stmt))) {
            bool in_body = place_wait(planner, &stmt->body, more_follow);
            has_waited = place_wait(planner, &stmt->otherwise, more_follow) && in_body;
        } else {
            if (!has_prefetched && add_prefetches(planner, block_from(*block, i), stmt->group, &out))
                note(planner, "launch", stmt->at, "prefetches into L2 the constants that it will read first");
            has_prefetched = true;
            has_waited = !opens_with_constant(planner, stmt);
            has_waited ? add_wait(planner, &out, stmt) : wait_in_loop(planner, stmt);
        }
        add_stmt(planner, &out, stmt);
    }
    *block = out;
    return has_waited;
}

// The user's wait is in the user's threads. A producer that the scheduler has given no copy of it needs one.
static void wait_in_producers(Planner *planner, Block *block) {
    if (block->count && block->items[0]->group.first >= planner->kernel->threads) {
        if (!block_contains(*block, is_wait)) place_wait(planner, block, false);
        return;
    }
    vec_each (stmt, *block) {
        if (is_wait(*stmt)) return;
        if ((*stmt)->kind != STMT_IF) continue;
        wait_in_producers(planner, &(*stmt)->body);
        wait_in_producers(planner, &(*stmt)->otherwise);
    }
}

// With a producer, the kernel ends in the branch between the roles, and later passes count on that.
static Block *users_code(const Planner *planner) {
    return planner->specialized ? &vec_last(planner->kernel->body)->body : &planner->kernel->body;
}

static void wait_before_exit(Planner *planner, Block *block) {
    vec_each (stmt, *block)
        if (is_wait(*stmt)) return;
    add_call(planner, block, planner->kernel->at, CALL_WAIT_PREVIOUS, NULL, NULL);
}

// ---- The trigger ----

static bool has_long_work(const Planner *planner, Stmt *stmt) {
    Uses uses = stmt_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (use->stmt->kind == STMT_GEMM || (use->buffer->space == SPACE_GLOBAL && use->reads)) return true;
    return false;
}

static void insert_trigger(Planner *planner, Block *block, int place) {
    Block out = {0};
    Position at = place ? block->items[place - 1]->at : planner->kernel->at;
    block_append(planner->ir, &out, (Block){block->items, place, 0});
    add_call(planner, &out, at, CALL_LAUNCH_NEXT, NULL, NULL);
    block_append(planner->ir, &out, block_from(*block, place));
    *block = out;
    note(planner, "launch", at, "lets the next kernel start %s", place ? "after this" : "at once");
}

// Before the epilogue of the user's threads: after their last load or MMA.
static void trigger_late(Planner *planner, Block *block) {
    int place = block->count;
    while (place && !has_long_work(planner, block->items[place - 1])) place--;
    insert_trigger(planner, block, place);
}

static bool has_constants(const Planner *planner, const Kernel *kernel) {
    Uses uses = block_uses(planner->ir, kernel->body);
    vec_each (use, uses)
        if (buffer_root(use->buffer)->is_constant) return true;
    return false;
}

// The next kernel's blocks take up room on the SMs while they wait, so they start early only if they may have constants
// to load. The trigger must follow the allocation of tensor memory, which they could otherwise take first and hold.
static void place_trigger(Planner *planner) {
    const Function *function = planner->compilation->function;
    int next = kernel_number(planner) + 1;
    bool is_last = next == function->kernels.count;
    if (!has_dependent_launch(planner) || (is_last && !planner->options->pdl) ||
        block_contains(planner->kernel->body, is_trigger))
        return;
    if (is_last || has_constants(planner, function->kernels.items[next]))
        insert_trigger(planner, &planner->kernel->body, 0);
    else
        trigger_late(planner, users_code(planner));
}

void plan_dependent_launch(Planner *planner) {
    Kernel *kernel = planner->kernel;
    if (planner->plan->overlaps && planner->plan->waits_by_hand)
        wait_in_producers(planner, &kernel->body);
    else if (planner->plan->overlaps && !place_wait(planner, &kernel->body, false))
        wait_before_exit(planner, users_code(planner));
    place_trigger(planner);
}
