// Finds each load's segment, and moves a segment's accesses into a ring of stages.
#include "plan/liveness.h"
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"

typedef struct Path {
    const struct Path *outer;
    Block block;
    int index;
    Stmt *parent;
    bool has_jumps; // the parent is a loop, and may leave a trip early
} Path;

static bool is_loop(const Stmt *stmt) {
    return stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
}

static bool is_live_at_end(Liveness *liveness, const Path *path, Buffer *buffer) {
    if (!path->outer) return false;
    if (is_loop(path->parent) && is_live(liveness, path->block, 0, buffer, false)) return true;
    return is_live(liveness, path->outer->block, path->outer->index + 1, buffer,
                   is_live_at_end(liveness, path->outer, buffer));
}

// Whether the statement is done with the buffer when it ends, and names it in a way that can be rewritten.
static bool is_plain_user(Planner *planner, Stmt *stmt, Buffer *buffer) {
    if (stmt->kind == STMT_GEMM && stmt->gemm.mode != GEMM_PLAIN) return !stmt_touches(planner->ir, stmt, buffer);
    if (stmt->kind == STMT_COPY && stmt_touches(planner->ir, stmt, buffer) &&
        (stmt->copy.mode != COPY_PLAIN || stmt->copy.source.buffer->space == SPACE_GLOBAL))
        return false;
    Uses uses = own_uses(planner->ir, stmt);
    vec_each (use, uses)
        if (buffer_root(use->buffer) == buffer && (use->buffer != buffer || use->escapes)) return false;
    vec_each (inner, stmt->body)
        if (!is_plain_user(planner, *inner, buffer)) return false;
    vec_each (inner, stmt->otherwise)
        if (!is_plain_user(planner, *inner, buffer)) return false;
    return true;
}

static bool find_segment(Liveness *liveness, const Path *path, Load *load) {
    Planner *planner = liveness->planner;
    const Copy *copy = &load->stmt->copy;
    Buffer *buffer = copy->target.buffer;
    if (buffer->base || buffer_governor(buffer) != buffer || buffer->rank == MAX_RANK ||
        !overwrites(planner->ir, load->stmt, buffer))
        return false;
    int end = next_user(liveness, path->block, path->index + 1, buffer);
    for (; end < path->block.count && !overwrites(planner->ir, path->block.items[end], buffer);
         end = next_user(liveness, path->block, end + 1, buffer)) {
        if (!is_plain_user(planner, path->block.items[end], buffer)) return false;
        if (!load->first_use) load->first_use = end;
        load->last_use = end;
    }
    return load->first_use && (end < path->block.count || !is_live_at_end(liveness, path, buffer));
}

static void describe_surroundings(Planner *planner, const Path *path, Load *load) {
    for (; path->outer; path = path->outer) {
        Stmt *parent = path->parent;
        vec_push(planner->context, &load->controls, path->has_jumps ? NULL : parent->value);
        if (is_loop(parent) && !load->repeats && parent->kind == STMT_FOR && stages_of(planner, parent))
            load->pipeline = parent;
        load->repeats |= is_loop(parent);
    }
}

static void find_in(Liveness *liveness, Path path, Loads *loads) {
    Planner *planner = liveness->planner;
    for (; path.index < path.block.count; path.index++) {
        Stmt *stmt = path.block.items[path.index];
        if (!is_tile_operation(stmt)) {
            bool has_jumps = is_loop(stmt) && (stmt->kind == STMT_FOREVER || stmt_contains(stmt, is_jump));
            find_in(liveness, (Path){&path, stmt->body, 0, stmt, has_jumps}, loads);
            find_in(liveness, (Path){&path, stmt->otherwise, 0, stmt, has_jumps}, loads);
        }
        const Copy *copy = &stmt->copy;
        if (stmt->kind != STMT_COPY || copy->source.buffer->space != SPACE_GLOBAL || copy->plan->kind == MOVE_LOOP ||
            copy->plan->scheduled || stmt->group.divergent ||
            !(copy->mode == COPY_PLAIN || (copy->cluster_mask && !copy->barrier)))
            continue;
        Load load = {stmt, path.index, .parent = path.parent};
        if (!find_segment(liveness, &path, &load)) continue;
        describe_surroundings(planner, &path, &load);
        vec_push(planner->context, loads, duplicate(planner->context, &load, sizeof load));
    }
}

Loads find_loads(Planner *planner) {
    Loads loads = {0};
    find_in(&(Liveness){.planner = planner}, (Path){.block = planner->kernel->body}, &loads);
    return loads;
}

int stages_of(Planner *planner, const Stmt *loop) {
    if (loop->loop.kind != LOOP_PIPELINED || loop->loop.stages < 1) return 0;
    return (int)max64(loop->loop.stages - planner->restraint.fewer_stages, 1);
}

Buffer *new_ring(Planner *planner, Buffer *buffer, int stages) {
    int64_t pitch = round_up(layout_span(buffer->layout, AXIS_MEM), 1024 / dtype_grain(buffer->type));
    const Layout *layout = layout_stack(planner->context, buffer->layout, stages, pitch, AXIS_MEM);
    Buffer *ring =
        buffer_new(planner->ir, buffer->name, buffer->at, SPACE_SHARED, buffer->type, layout->rank, layout->shape);
    set_layout(planner, ring, layout, buffer->plan->reason);
    ring->plan->is_ring = true;
    ring->plan->async_access = buffer->plan->async_access;
    planner->deepest_ring = (int)max64(planner->deepest_ring, stages);
    return ring;
}

typedef struct {
    Planner *planner;
    Rewriter rewriter;
    Buffer *buffer, *ring;
    Expr *stage;
} Staging;

static Expr *stage_element(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Staging *staging = rewriter->data;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) || expr->buffer != staging->buffer) return NULL;
    Expr *indices[MAX_RANK] = {staging->stage};
    for (int dim = 0; dim < expr->count; dim++) indices[dim + 1] = args[dim];
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, staging->ring, indices);
}

static void stage_region(Region *region, bool written, void *data) {
    (void)written;
    const Staging *staging = data;
    if (region->buffer != staging->buffer) return;
    Region staged = {staging->ring, {staging->stage}, {expr_int(staging->planner->ir, 1)}};
    for (int dim = 0; dim < region->buffer->rank; dim++) {
        staged.origin[dim + 1] = region->origin[dim];
        staged.extent[dim + 1] = region->extent[dim];
    }
    *region = staged;
}

static void stage_stmt(Stmt *stmt, void *data) {
    Staging *staging = data;
    rewrite_operands(&staging->rewriter, stmt);
    stmt_each_region(stmt, stage_region, staging);
    if (uses_tma(stmt) && stmt->copy.source.buffer == staging->ring) choose_copy(staging->planner, stmt);
}

void use_stage(Planner *planner, Stmt *stmt, Buffer *buffer, Buffer *ring, Expr *stage) {
    Staging staging = {planner, {.ir = planner->ir, .node = stage_element, .data = &staging}, buffer, ring, stage};
    block_visit((Block){&stmt, 1, 1}, stage_stmt, &staging);
}

void signal_through(Stmt *load, Expr *barrier, bool arrives, int64_t bytes) {
    CopyPlan *plan = load->copy.plan;
    load->copy.barrier = barrier;
    plan->scheduled = true;
    plan->arrives = arrives;
    plan->announced = bytes;
}
