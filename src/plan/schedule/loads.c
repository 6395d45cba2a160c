// Finds the loads, and the live range of what each brings.
//
// A load can be issued early into a multi-buffer if it fills a whole buffer, and that dies within the same block: the
// statements from its first use to its last then use one stage, and no other statement can tell.
#include "analysis/coverage.h"
#include "ir/print.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/scheduler.h"
#include "plan/select/select.h"
#include "plan/select/vectors.h"
#include "plan/sweeps.h"

typedef struct {
    Scheduler *scheduler;
    Liveness *liveness;
    Map uses;     // of the whole kernel, by buffer; made on first use, like the liveness
    Block around; // outermost first
    Loads loads;
} Finder;

void refuse_load(Scheduler *scheduler, Block parts, const char *reason) {
    vec_each (part, parts) map_put(scheduler->planner->context, &scheduler->refusals, *part, (void *)reason);
}

// ---- Gathers ----

static const char *why_not_cp_async(Planner *planner, Stmt *loop, Expr *element) {
    const Stmt *store = loop->body.items[0];
    if (planner->options->disable_async_copy) return "cp.async is disabled";
    if (element->buffer->safe_value) return "cp.async would fill with zero, not with the tensor's safe value";
    if (moves_a_tensor(planner->ir, loop, NULL)) return "its tensor's address or shape changes within the tile";
    int width, room, dim = contiguous_dimension(planner, &(Use){element->buffer, element, .loop = loop}, &width);
    Use target = {store->store.target->buffer, store->store.target, .loop = loop};
    if (dim < 0 && dtype_bits(element->type) >= 32 && buffer_plan(planner->ir, element->buffer)->alignment >= 4)
        return NULL;
    if (dim < 0 || contiguous_dimension(planner, &target, &room) != dim) return "its elements are not neighbours";
    if (store->value != element && expr_mentions(planner->ir, store->value->args[0], loop->parallel.vars[dim]))
        return "its mask may cut a vector";
    if (loop->parallel.layout) width = (int)gcd64(width, own_run(loop->parallel.layout, dim));
    return gcd64(width, room) * dtype_bits(element->type) < 32
               ? "fewer than 4 bytes are known to be contiguous and aligned"
               : NULL;
}

static void adopt_gather(Scheduler *scheduler, Stmt *stmt, Expr *element, bool has_stages) {
    Planner *planner = scheduler->planner;
    Ir *ir = planner->ir;
    Region target = {.buffer = stmt->body.items[0]->store.target->buffer};
    Box box;
    const char *refusal = written_box(stmt, target.buffer, &box) ? why_not_cp_async(planner, stmt, element)
                                                                 : "it is not known which elements it fills";
    if (refusal) {
        refuse_load(scheduler, (Block){&stmt, 1, 1}, refusal);
        return;
    }
    for (int dim = 0; dim < target.buffer->rank; dim++) {
        target.origin[dim] = expr_int(ir, box.first[dim]);
        target.extent[dim] = expr_int(ir, box.count[dim]);
    }
    Stmt *loop = duplicate(planner->context, stmt, sizeof *stmt);
    CopyPlan *plan = NEW(planner->context, CopyPlan);
    *plan = (CopyPlan){stmt->at,      expr_text(ir, element),    region_text(ir, &target),
                       MOVE_CP_ASYNC, .in_pipeline = has_stages, .reported = plan};
    *stmt = (Stmt){STMT_COPY, loop->at, loop->group, .copy = {region_whole(ir, element->buffer), target, .plan = plan}};
    add_stmt(planner, &stmt->body, loop);
    vec_push(planner->context, &planner->plan->copies, plan);
}

// With no stages, cp.async still keeps a whole tile in flight at no cost in registers.
static bool is_large(const Stmt *loop, const Expr *element) {
    double bits = dtype_bits(element->type);
    for (int dim = 0; dim < loop->parallel.rank; dim++) bits *= (double)loop->parallel.extents[dim]->max;
    return bits > 8.0 * MOST_HELD_BYTES * loop->group.count;
}

static void adopt_in(Scheduler *scheduler, Block block, bool has_stages, bool in_loop) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        Expr *element = in_loop && !stmt->group.divergent ? moved_element(stmt) : NULL;
        if (element && (has_stages || (!scheduler->planner->by_hand && is_large(stmt, element))))
            adopt_gather(scheduler, stmt, element, has_stages);
        if (is_tile_operation(stmt)) continue;
        adopt_in(scheduler, stmt->body, stmt->kind == STMT_IF ? has_stages : stages_of(scheduler->planner, stmt) > 1,
                 in_loop || stmt_is_loop(stmt));
        adopt_in(scheduler, stmt->otherwise, has_stages, in_loop);
    }
}

void adopt_gathers(Scheduler *scheduler) {
    if (!scheduler->planner->kernel->mesh.count) adopt_in(scheduler, scheduler->planner->kernel->body, false, false);
}

// ---- Live ranges ----

static bool is_part(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->source.buffer->space == SPACE_GLOBAL &&
           (copy->plan->kind == MOVE_CP_ASYNC || uses_tma(stmt)) && !copy->plan->scheduled && !stmt->group.divergent &&
           (copy->mode == COPY_PLAIN || (copy->cluster_mask && !copy->barrier));
}

bool is_plain_user(Planner *planner, Stmt *stmt, Buffer *buffer) {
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

static bool leaves_block(Block block, bool is_in_loop) {
    vec_each (each, block) {
        const Stmt *stmt = *each;
        if (stmt->kind == STMT_RETURN || (leaves_a_trip(stmt) && !is_in_loop) ||
            leaves_block(stmt->body, is_in_loop || stmt->kind != STMT_IF) || leaves_block(stmt->otherwise, is_in_loop))
            return true;
    }
    return false;
}

static const char *why_not_filled(Planner *planner, Load *load) {
    Coverage coverage = {0};
    for (int i = load->position; i < load->block->count; i++) {
        Stmt *stmt = load->block->items[i];
        if (is_part(stmt) && stmt->copy.target.buffer == load->buffer) {
            add_stmt(planner, &load->parts, stmt);
            load->position = i;
            if (!coverage_add(planner->context, &coverage, stmt, load->buffer)) break;
            if (coverage_is_whole(&coverage, load->buffer)) return NULL;
        } else if ((stmt->kind != STMT_LET && !is_part(stmt)) || stmt_touches(planner->ir, stmt, load->buffer)) {
            break;
        }
    }
    return "it fills only a part of its buffer, and the rest has to stay";
}

// Liveness does not see what one role hands to another.
static bool reaches_another_role(Finder *finder, const Load *load) {
    Planner *planner = finder->scheduler->planner;
    if (!planner->by_hand) return false;
    if (!finder->uses.count) finder->uses = uses_by_buffer(planner->ir, block_uses(planner->ir, planner->kernel->body));
    vec_each (use, *(Uses *)map_get(&finder->uses, load->buffer))
        if (use->reads && !group_includes(load->parts.items[0]->group, use->stmt->group)) return true;
    return false;
}

static const char *why_no_live_range(Finder *finder, Load *load) {
    Planner *planner = finder->scheduler->planner;
    if (reaches_another_role(finder, load)) return "other threads than its own read what it brings";
    Block block = *load->block;
    int end = load->position;
    while (end < block.count && is_live_after(finder->liveness, block.items[end], load->buffer)) end++;
    if (end == block.count) return "what it brings may be read after the iteration or the branch that it is in";
    for (int i = load->position + 1; i <= end; i++) {
        if (leaves_block((Block){&block.items[i], 1, 1}, false)) return "a jump lies between it and its last use";
        if (!stmt_touches(planner->ir, block.items[i], load->buffer)) continue;
        if (!is_plain_user(planner, block.items[i], load->buffer))
            return "its buffer is also used through a view, by its address or by another asynchronous operation";
        if (!load->first_use) load->first_use = i;
        load->last_use = i;
    }
    return load->first_use ? NULL : "nothing reads what it brings";
}

static void describe_surroundings(const Finder *finder, Load *load) {
    Planner *planner = finder->scheduler->planner;
    for (int i = finder->around.count - 1; i >= 0; i--) {
        Stmt *parent = finder->around.items[i];
        add_stmt(planner, &load->around, parent);
        if (!load->repeats && stages_of(planner, parent)) load->loop = parent;
        load->repeats |= parent->kind != STMT_IF;
    }
}

static void find_in(Finder *finder, Block *block) {
    Planner *planner = finder->scheduler->planner;
    Map taken = {0};
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i];
        if (!is_tile_operation(stmt)) {
            add_stmt(planner, &finder->around, stmt);
            find_in(finder, &stmt->body);
            find_in(finder, &stmt->otherwise);
            finder->around.count--;
        }
        if (!is_part(stmt) || map_get(&taken, stmt)) continue;
        Load load = {stmt->copy.target.buffer, .block = block, .position = i};
        const char *refusal = why_not_filled(planner, &load);
        if (load.buffer->base || buffer_governor(load.buffer) != load.buffer || load.buffer->rank == MAX_RANK)
            refusal = "its buffer is a view, or has one that decides its layout";
        if (!refusal && !finder->liveness) finder->liveness = analyze_liveness(planner->ir, planner->kernel->body);
        if (!refusal) refusal = why_no_live_range(finder, &load);
        vec_each (part, load.parts) map_put(planner->context, &taken, *part, *part);
        if (refusal) {
            refuse_load(finder->scheduler, load.parts, refusal);
            continue;
        }
        describe_surroundings(finder, &load);
        vec_push(planner->context, &finder->loads, duplicate(planner->context, &load, sizeof load));
    }
}

Loads find_loads(Scheduler *scheduler) {
    Finder finder = {.scheduler = scheduler};
    find_in(&finder, &scheduler->planner->kernel->body);
    return finder.loads;
}

int64_t load_bytes(const Load *load) {
    return buffer_elements(load->buffer) * dtype_bits(load->buffer->type) / 8;
}

int64_t tma_bytes(const Load *load) {
    int64_t bytes = 0;
    vec_each (part, load->parts)
        if (uses_tma(*part)) bytes += (*part)->copy.plan->bytes * ((*part)->copy.plan->split ? 2 : 1);
    return bytes;
}

// ---- Stages ----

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
    if (uses_tma(stmt) && stmt->copy.source.buffer == staging->ring && staging->ring->plan->is_ring)
        choose_copy(staging->planner, stmt);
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
