// Places the shared buffers. Those whose lifetimes do not meet may take the same bytes.
//
// Reuse within one loop costs a barrier on every trip, so a buffer used in a loop first counts as alive through all of
// it, and only a kernel that does not fit that way is packed tighter.
#include "analysis/liveness.h"
#include "plan/memory/memory.h"
#include "plan/schedule/schedule.h"
#include "plan/select/tmem.h"

#include <stdlib.h>

int64_t shared_bytes_of(Buffer *buffer) {
    const Buffer *governor = buffer_governor(buffer);
    int64_t elements = governor->layout ? layout_span(governor->layout, AXIS_MEM) : buffer_elements(governor);
    return ceil_div(elements * dtype_bits(governor->type), 8);
}

static void add_stages(Planner *planner, Block block, int stages, Map *counts) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        Buffer *filled = stmt->kind == STMT_COPY && stmt->copy.source.buffer->space == SPACE_GLOBAL
                             ? stmt->copy.target.buffer
                         : moved_element(stmt) ? stmt->body.items[0]->store.target->buffer
                                               : NULL;
        if (filled && stages > 1)
            map_put(planner->context, counts, buffer_root(filled), duplicate(planner->context, &stages, sizeof stages));
        add_stages(planner, stmt->body, is_pipelined(stmt) ? stages_of(planner, stmt) : stages, counts);
        add_stages(planner, stmt->otherwise, stages, counts);
    }
}

int64_t estimate_shared_bytes(Planner *planner) {
    Map counts = {0}, seen = {0};
    add_stages(planner, planner->kernel->body, 1, &counts);
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    int64_t total = 0;
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (root->space != SPACE_SHARED || map_get(&seen, root)) continue;
        map_put(planner->context, &seen, root, root);
        const int *stages = map_get(&counts, root);
        total += shared_bytes_of(root) * (stages && !buffer_plan(planner->ir, root)->is_ring ? *stages : 1);
    }
    return total;
}

typedef struct {
    Planner *planner;
    int clock;
    Block in_flight;  // the loads that no wait has followed yet
    const Stmt *lull; // a barrier after all the kernel's waits, which is still to come; or NULL
    Buffers until_lull;
    Liveness *liveness; // in a tight kernel
} Timeline;

static void touch(Timeline *timeline, Buffer *buffer, int first, int last) {
    Planner *planner = timeline->planner;
    if (buffer->space != SPACE_SHARED) return;
    BufferPlan *plan = buffer_plan(planner->ir, buffer);
    if (!plan->slot) {
        vec_push(planner->context, &planner->plan->shared, buffer_root(buffer));
        plan->slot = planner->plan->shared.count;
        plan->first_use = first;
    }
    plan->first_use = plan->filled_ahead ? 0 : (int)min64(plan->first_use, first);
    plan->last_use = (int)max64(plan->last_use, last);
}

static void touch_barrier(Expr *expr, void *timeline) {
    if ((expr->op == EXPR_ADDRESS || expr->op == EXPR_LOAD) && expr->buffer->arrivals)
        touch(timeline, expr->buffer, 0, INT32_MAX);
}

static void touch_barriers(Expr **slot, void *data) {
    Timeline *timeline = data;
    expr_visit(timeline->planner->ir, *slot, USES_MEMORY, touch_barrier, data);
}

// Program order does not tell when these are done with.
static bool is_unbounded(const Planner *planner, const Use *use) {
    const Stmt *stmt = use->stmt;
    bool is_users =
        stmt->kind == STMT_COPY ? stmt->copy.mode != COPY_PLAIN && !stmt->copy.plan->scheduled : is_left_running(stmt);
    bool is_in_role = planner->by_hand && stmt->group.count < planner->kernel->threads;
    return is_users || is_in_role || buffer_root(use->buffer)->plan->is_per_team ||
           buffer_root(use->buffer)->plan->is_kept_in_order || use->escapes || planner->options->disable_shared_reuse ||
           (stmt->kind == STMT_REDUCE && stmt->reduce.plan->has_peers);
}

// A role has ended by the lull, and so have the loads and products that anything waits for.
static bool ends_by_lull(const Planner *planner, const Use *use) {
    const Stmt *stmt = use->stmt;
    bool goes_out = stmt->kind == STMT_COPY && (stmt->copy.peer || stmt->copy.target.buffer->space == SPACE_GLOBAL);
    return !goes_out && stmt->kind != STMT_REDUCE && !use->escapes && !planner->options->disable_shared_reuse;
}

static void touch_unbounded(Timeline *timeline, const Use *use) {
    bool ends = timeline->lull && ends_by_lull(timeline->planner, use);
    touch(timeline, use->buffer, 0, ends ? timeline->clock : INT32_MAX);
    if (ends) vec_push(timeline->planner->context, &timeline->until_lull, use->buffer);
}

static void pass_lull(Timeline *timeline) {
    vec_each (buffer, timeline->until_lull) touch(timeline, *buffer, 0, timeline->clock);
    timeline->lull = NULL;
}

// A load's target is in use until the wait for it, even if nothing reads what it brings. A pipeline's later loads
// end with its loop.
static void follow_loads(Timeline *timeline, Stmt *stmt) {
    if (stmt->kind == STMT_COPY && stmt->copy.plan->scheduled && !stmt->copy.plan->ordered)
        add_stmt(timeline->planner, &timeline->in_flight, stmt);
    if (!is_call(stmt, CALL_WAIT) && !is_call(stmt, CALL_ASYNC_WAIT)) return;
    const Buffer *barriers = is_call(stmt, CALL_WAIT) ? stmt->call.args.items[0]->buffer : NULL;
    int kept = 0;
    vec_each (each, timeline->in_flight) {
        const Copy *load = &(*each)->copy;
        if ((load->barrier ? load->barrier->buffer : NULL) == barriers)
            touch(timeline, load->target.buffer, timeline->clock, timeline->clock);
        else
            timeline->in_flight.items[kept++] = *each;
    }
    timeline->in_flight.count = kept;
}

// Different threads take the two arms, so those run at the same time.
static bool splits_threads(const Stmt *stmt) {
    if (stmt->kind != STMT_IF || !stmt->body.count || !stmt->otherwise.count) return false;
    ThreadGroup arm = stmt->body.items[0]->group;
    return arm.divergent || arm.count < stmt->group.count;
}

static void time_block(Timeline *timeline, Block block) {
    Planner *planner = timeline->planner;
    vec_each (each, block) {
        Stmt *stmt = *each;
        int start = ++timeline->clock;
        vec_push(planner->context, &planner->plan->statement_lines, stmt->at.line);
        stmt_each_expr(stmt, touch_barriers, timeline);
        follow_loads(timeline, stmt);
        if (stmt == timeline->lull) pass_lull(timeline);
        if (stmt->kind == STMT_REDUCE && stmt->reduce.plan->landed) touch_barrier(stmt->reduce.plan->landed, timeline);
        if (planner->specialized && stmt == vec_last(planner->kernel->body)) { // the producer only fills stages
            time_block(timeline, stmt->body);
            continue;
        }
        if (!is_tile_operation(stmt)) {
            time_block(timeline, stmt->body);
            time_block(timeline, stmt->otherwise);
        }
        bool is_loop = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
        bool is_whole = is_tile_operation(stmt) || is_loop || splits_threads(stmt);
        Uses uses = is_whole ? stmt_uses(planner->ir, stmt) : own_uses(planner->ir, stmt);
        vec_each (use, uses) {
            if (use->buffer->space != SPACE_SHARED) continue;
            BufferPlan *plan = buffer_plan(planner->ir, use->buffer);
            plan->is_handed_out |= use->escapes && has_effect(use->stmt, EFFECT_OPAQUE);
            Use whole = *use;
            if (stmt->kind == STMT_COPY) whole.stmt = stmt;
            if (is_unbounded(planner, &whole))
                touch_unbounded(timeline, &whole);
            else if (!is_loop || !planner->tight || plan->is_ring || plan->first_use < start ||
                     is_live_before(timeline->liveness, stmt->body.items[0], use->buffer))
                touch(timeline, use->buffer, start, timeline->clock);
        }
    }
}

// The user's own code may swizzle a buffer, in as many whole patterns as it has room for.
static int64_t alignment_of(Buffer *buffer) {
    Swizzle swizzle = buffer_governor(buffer)->layout->swizzle;
    if (buffer->arrivals) return 8;
    int64_t least = swizzle.bits ? 1024 : buffer->plan->async_access ? 128 : 16;
    return buffer->plan->is_handed_out ? max64(least, gcd64(buffer->plan->bytes, 1024)) : least;
}

static int larger_first(const void *left, const void *right) {
    Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
    if (alignment_of(a) != alignment_of(b)) return alignment_of(a) < alignment_of(b) ? 1 : -1;
    if (a->plan->bytes != b->plan->bytes) return a->plan->bytes < b->plan->bytes ? 1 : -1;
    return a->plan->slot - b->plan->slot;
}

// Takes the lowest offset that is free, and joins the buffers placed so far, which are kept in order of offset.
static void place(BufferPlan **placed, int count, Buffer *buffer) {
    BufferPlan *own = buffer->plan;
    int64_t alignment = alignment_of(buffer);
    own->offset = 0;
    for (int i = 0; i < count && placed[i]->offset < own->offset + own->bytes; i++) {
        const BufferPlan *other = placed[i];
        if (own->first_use <= other->last_use && other->first_use <= own->last_use)
            own->offset = max64(own->offset, (other->offset + other->bytes + alignment - 1) & -alignment);
    }
    for (; count && placed[count - 1]->offset > own->offset; count--) placed[count] = placed[count - 1];
    placed[count] = own;
}

static void pack(Planner *planner, const Stmt *lull) {
    KernelPlan *plan = planner->plan;
    vec_each (buffer, plan->shared) (*buffer)->plan->slot = (*buffer)->plan->last_use = 0;
    plan->shared.count = plan->statement_lines.count = 0;
    plan->shared_bytes = 0;
    Liveness *liveness = planner->tight ? analyze_liveness(planner->ir, planner->kernel->body) : NULL;
    time_block(&(Timeline){.planner = planner, .lull = lull, .liveness = liveness}, planner->kernel->body);
    if (!plan->shared.count) return;
    vec_each (buffer, plan->shared) {
        if (!buffer_governor(*buffer)->layout)
            set_layout(planner, *buffer, layout_row_major(planner->context, 1, &(*buffer)->shape[0]->max), "barriers");
        (*buffer)->plan->bytes = round_up(shared_bytes_of(*buffer), 4);
    }
    Buffer **order = duplicate(planner->context, plan->shared.items, (size_t)plan->shared.count * sizeof(Buffer *));
    qsort(order, (size_t)plan->shared.count, sizeof(Buffer *), larger_first);
    BufferPlan **placed = NEW_ARRAY(planner->context, BufferPlan *, plan->shared.count);
    for (int i = 0; i < plan->shared.count; i++) {
        place(placed, i, order[i]);
        plan->shared_bytes = max64(plan->shared_bytes, order[i]->plan->offset + order[i]->plan->bytes);
    }
}

static bool is_wait(const Stmt *stmt) {
    return is_call(stmt, CALL_WAIT) || is_call(stmt, CALL_ASYNC_WAIT) || is_call(stmt, CALL_WGMMA_WAIT);
}

// Makes all threads meet after the last statement that waits, so that what follows can have the pipeline's memory.
static const Stmt *add_lull(Planner *planner) {
    Block body = planner->kernel->body;
    int end = body.count;
    while (end && !stmt_contains(body.items[end - 1], is_wait)) end--;
    if (!end || end == body.count || block_contains(body, ends_thread)) return NULL;
    Block opening = {0};
    block_append(planner->ir, &opening, (Block){body.items, end, end});
    const Stmt *lull = add_call(planner, &opening, body.items[end]->at, CALL_SYNC_THREADS, NULL, NULL);
    block_append(planner->ir, &opening, (Block){body.items + end, body.count - end, 0});
    planner->kernel->body = opening;
    return lull;
}

void plan_storage(Planner *planner) {
    pack(planner, NULL);
    planner->tight = planner->plan->shared_bytes > planner->target->shared_limit;
    if (planner->tight) pack(planner, planner->by_hand ? add_lull(planner) : NULL);
}
