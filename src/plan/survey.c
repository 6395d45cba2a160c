// Gathers what holds for the whole kernel: which tensors it reads and writes, which others may change under it, and the
// user's layouts.
#include "plan/schedule/schedule.h"
#include "plan/sync/sync.h"

static int alignment_of(const Planner *planner, const Buffer *tensor) {
    const Compilation *compilation = planner->compilation;
    int natural = (int)max64(dtype_bits(tensor->type) / 8, 1);
    if (tensor->pointer) return (int)max64(gcd64(tensor->pointer->divisor, 16), natural);
    for (int i = 0; compilation->assumptions.alignment && i < compilation->function->parameters.count; i++)
        if (compilation->function->parameters.items[i].buffer == tensor) return compilation->assumptions.alignment[i];
    return 16;
}

static bool is_grid_barrier(const Stmt *stmt) {
    return is_call(stmt, CALL_SYNC_GRID);
}

static bool sets_registers(const Stmt *stmt) {
    return is_call(stmt, CALL_SET_REGISTERS);
}

static const Layout *moved_to_group(Planner *planner, const Layout *layout, ThreadGroup group) {
    if (!layout || layout->origin[AXIS_THREAD] || !group.first || layout_span(layout, AXIS_THREAD) > group.count)
        return layout;
    Layout *moved = duplicate(planner->context, layout, sizeof *layout);
    moved->origin[AXIS_THREAD] = group.first;
    return moved;
}

// The user's layouts count threads from the first of those that use them.
static void place_in_group(Planner *planner, const Use *use) {
    ThreadGroup group = use->stmt->group;
    if (use->buffer->space == SPACE_FRAGMENT && !planner->kernel->mesh.count)
        use->buffer->layout = moved_to_group(planner, use->buffer->layout, group);
    if (use->loop) use->loop->parallel.layout = moved_to_group(planner, use->loop->parallel.layout, use->loop->group);
    if (use->stmt->kind == STMT_COPY)
        use->stmt->copy.loop_layout = moved_to_group(planner, use->stmt->copy.loop_layout, group);
}

// Names barrier 0, at which it meets the calls in the other threads' branches.
static void widen_sync(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (is_call(stmt, CALL_SYNC_THREADS) && !stmt->call.args.count && stmt->group.count < planner->kernel->threads)
        stmt->call.args =
            add_call(planner, &(Block){0}, stmt->at, CALL_SYNC_THREADS, expr_int(planner->ir, 0), NULL)->call.args;
}

// A transposition is a copy from a view whose last two strides have changed places.
static void turn_source(Stmt *stmt, void *data) {
    const Planner *planner = data;
    if (stmt->kind != STMT_COPY || !stmt->copy.transposes) return;
    Buffer *tensor = stmt->copy.source.buffer, *view = duplicate(planner->context, tensor, sizeof *tensor);
    for (int last = tensor->rank - 1, i = 0; i < 2; i++) {
        view->shape[last - i] = tensor->shape[last - !i];
        view->strides[last - i] = tensor->strides[last - !i];
    }
    view->base = buffer_root(tensor);
    view->pointer = NULL;
    view->plan = NULL;
    stmt->copy.source = region_transposed(&stmt->copy.source);
    stmt->copy.source.buffer = view;
    stmt->copy.transposes = false;
}

static bool releases(const Stmt *stmt) {
    return has_effect(stmt, EFFECT_ATOMIC | EFFECT_OPAQUE) && has_effect(stmt, EFFECT_RELEASES);
}

// Another kernel or the host may write whatever is read after an acquire. Returns whether one may have been made.
static bool mark_acquired(Planner *planner, Block block, bool has_acquired) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool is_nested = stmt->kind == STMT_IF && stmt->group.count == planner->kernel->threads && !planner->by_hand;
        has_acquired |= !is_nested && stmt_contains(stmt, listens);
        Uses uses = !has_acquired ? (Uses){0} : (is_nested ? own_uses : stmt_uses)(planner->ir, stmt);
        vec_each (use, uses)
            if (use->reads && use->buffer->space == SPACE_GLOBAL) buffer_root(use->buffer)->plan->written = true;
        if (is_nested)
            has_acquired = mark_acquired(planner, stmt->otherwise, mark_acquired(planner, stmt->body, has_acquired));
    }
    return has_acquired;
}

typedef struct {
    const Stmt *latest, *before_pipeline;
} Releases;

static void find_releases(Stmt *stmt, void *data) {
    Releases *found = data;
    if (releases(stmt)) found->latest = stmt;
    if (is_pipelined(stmt)) found->before_pipeline = found->latest;
}

// They may also write what was read before a release. So a later loop's producer must not read that again for itself.
static void mark_released(Planner *planner, Uses uses) {
    Releases found = {0};
    block_visit(planner->kernel->body, find_releases, &found);
    vec_each (use, uses) {
        if (!found.before_pipeline || use->stmt == found.before_pipeline) return;
        if (use->reads && use->buffer->space == SPACE_GLOBAL) buffer_root(use->buffer)->plan->written = true;
    }
}

void plan_survey(Planner *planner) {
    const Kernel *kernel = planner->kernel;
    if (kernel_cluster_size(kernel) > 1 && !planner->target->has_tma)
        fail(planner->context, kernel->at, "clusters need sm_90a or later, and the target is %s",
             planner->target->name);
    block_visit(kernel->body, turn_source, planner);
    find_foreign_orders(planner);
    mark_thread_groups(planner);
    if (planner->options->block_wide_sync) block_visit(kernel->body, widen_sync, planner);
    planner->by_hand = block_contains(kernel->body, synchronizes_by_hand);
    planner->plan->cooperative = block_contains(kernel->body, is_grid_barrier);
    planner->plan->min_blocks = kernel->min_blocks ? kernel->min_blocks : block_contains(kernel->body, sets_registers);
    Uses uses = block_uses(planner->ir, kernel->body);
    Buffers tensors = {0};
    Map seen = {0};
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        BufferPlan *plan = buffer_plan(planner->ir, root);
        if (!map_get(&seen, root)) {
            *plan = (BufferPlan){.alignment = root->space == SPACE_GLOBAL ? alignment_of(planner, root) : 16,
                                 .is_output = plan->is_output};
            map_put(planner->context, &seen, root, root);
            if (root->space == SPACE_GLOBAL) vec_push(planner->context, &tensors, root);
            if (root->layout) set_layout(planner, root, root->layout, "annotated");
        }
        plan->is_output |= use->writes;
        // An explicit asynchronous copy is the user's word that a pointer is aligned; the hardware faults if it is not.
        if (root->pointer && use->stmt->kind == STMT_COPY && use->stmt->copy.mode != COPY_PLAIN) plan->alignment = 16;
        if (use->buffer->layout && !plan->governor) set_layout(planner, use->buffer, use->buffer->layout, "annotated");
        place_in_group(planner, use);
    }
    vec_each (use, uses)
        for (int i = 0; use->buffer->space == SPACE_GLOBAL && i < tensors.count; i++) {
            if (!may_share_memory(planner, use->buffer, tensors.items[i])) continue;
            tensors.items[i]->plan->read |= use->reads && !(use->region && use->atomic);
            tensors.items[i]->plan->written |= use->writes;
            tensors.items[i]->plan->scattered |= use->writes && buffer_root(use->buffer) != tensors.items[i];
        }
    planner->publishes = block_contains(kernel->body, releases);
    Effects effects = block_effects(kernel->body); // a header of the user's may hold a fence
    planner->plan->hands_back = planner->publishes || (effects & EFFECT_OPAQUE && effects & EFFECT_ATOMIC);
    mark_acquired(planner, kernel->body, false);
    mark_released(planner, uses);
}
