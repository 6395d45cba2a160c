// Looks at what neighbouring blocks load in common.
//
// Where a block fills an SM, nothing else hides its start and end, so it persists: its producer runs on
// into the next block's loads. Two blocks that load the same tile form a cluster, and each multicasts half of it. Where
// tiles are shared both ways, as in a GEMM, blocks run in panels, so that those running together share the most in L2.
#include "plan/memory/memory.h"
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"

enum { FEWEST_PAIRED_BLOCKS = 64, FEWEST_PERSISTENT_BLOCKS = 128, PANEL = 16, STREAM_BYTES = 48 << 20 };

enum { SECTOR_BYTES = 32 }; // of L2

enum { PRODUCT_BITS_PER_CYCLE = 2048 * 16, L2_BYTES_PER_CYCLE = 56 }; // for one SM of Hopper

typedef struct {
    bool runs_alike; // every load is issued as often in each block along the axis
    Loads in_common; // pipelined loads that do not depend on it
    int64_t bytes;
} AxisSharing;

typedef struct {
    Taint taint;
    bool found;
} Dependence;

static void find_dependence(Expr **slot, void *data) {
    Dependence *dependence = data;
    dependence->found |= is_tainted(&dependence->taint, *slot);
}

static AxisSharing sharing_along(Planner *planner, Loads loads, int axis) {
    Dependence dependence = {.taint = taint_kernel(planner, true, planner->kernel->block[axis])};
    AxisSharing sharing = {.runs_alike = true};
    vec_each (each, loads) {
        Load *load = *each;
        vec_each (control, load->controls) sharing.runs_alike &= !is_tainted(&dependence.taint, *control);
        dependence.found = false;
        stmt_each_expr(load->stmt, find_dependence, &dependence);
        if (dependence.found || !load->pipeline || expr_is(planner->kernel->grid[axis], 1)) continue;
        vec_push(planner->context, &sharing.in_common, load);
        sharing.bytes += load->stmt->copy.plan->bytes;
    }
    return sharing;
}

static void halve(Ir *ir, Region *region, int position, Expr *rank) {
    int dim = -1;
    while (position >= 0) position -= !expr_is(region->extent[++dim], 1);
    region->extent[dim] = ix_div(ir, region->extent[dim], 2);
    region->origin[dim] = ix_add(ir, region->origin[dim], ix_mul(ir, rank, region->extent[dim]));
}

// Cuts the load along the dimension that leaves the fewest instructions.
static void split_between_pair(Planner *planner, Stmt *stmt) {
    Expr *extents[MAX_RANK], *rank = kernel_cluster_rank(planner->ir, planner->kernel);
    const Copy whole = stmt->copy;
    const CopyPlan whole_plan = *whole.plan;
    int64_t fewest = INT64_MAX;
    for (int position = squeezed_extents(&whole.target, extents) - 1; position >= 0; position--) {
        Copy half = whole;
        CopyPlan plan = whole_plan;
        if (extents[position]->max % 2 || whole_plan.kind > MOVE_TILED) continue;
        halve(planner->ir, &half.source, position, rank);
        halve(planner->ir, &half.target, position, rank);
        if (plan_tma(planner, &half, &plan) || issue_count(&plan) > fewest) continue;
        fewest = issue_count(&plan);
        plan.split = true;
        half.cluster_mask = 3;
        stmt->copy = half;
        *stmt->copy.plan = plan;
    }
    if (stmt->copy.plan->split)
        note(planner, "schedule", stmt->at, "two blocks share this load, each multicasting half");
}

static bool may_wait_for_others(const Stmt *stmt) {
    return stmt->kind == STMT_FOREVER || is_call(stmt, CALL_ATOMIC_LOAD) ||
           (stmt->kind == STMT_CALL && stmt->call.callee > CALL_SHUFFLE_DOWN);
}

static bool is_shared(const AxisSharing *along, const Load *load) {
    for (int axis = 0; axis < 3; axis++)
        vec_each (each, along[axis].in_common)
            if (*each == load) return true;
    return false;
}

// A tensor too large for L2, whose tiles no other block loads, should not push out what is shared.
static void mark_streams(Planner *planner, Loads loads, const AxisSharing *along) {
    vec_each (load, loads) {
        Copy *copy = &(*load)->stmt->copy;
        double bytes = dtype_bits(copy->source.buffer->type) / 8.0;
        for (int dim = 0; dim < copy->source.buffer->rank; dim++) bytes *= (double)copy->source.buffer->shape[dim]->min;
        if (!(*load)->pipeline || copy->eviction || bytes < STREAM_BYTES || is_shared(along, *load) ||
            !(along[0].bytes || along[1].bytes))
            continue;
        copy->eviction = EVICT_FIRST;
        note(planner, "schedule", (*load)->stmt->at,
             "only one block loads each of these tiles, so L2 drops them first");
    }
}

// A load outside all loops may be held to the end of its tile, so the next tile's needs a stage of its own. One in a
// loop that is not pipelined would stop the producer.
static bool can_run_into_next_tile(Planner *planner, Loads loads) {
    int64_t more = 0;
    vec_each (load, loads) {
        if ((*load)->pipeline) continue;
        if ((*load)->repeats) return false;
        more += (STAGES_ACROSS_TILES - 1) * shared_bytes_of((*load)->stmt->copy.target.buffer);
    }
    return !more || estimate_shared_bytes(planner) + more < planner->target->shared_limit;
}

static void add_cycles(Stmt *stmt, void *cycles) {
    if (stmt->kind != STMT_GEMM) return;
    const Gemm *gemm = &stmt->gemm;
    int64_t k = gemm->a.extent[gemm->a.buffer->rank - 1 - gemm->transpose_a]->max;
    *(int64_t *)cycles += region_elements(&gemm->c) * k * dtype_bits(gemm->a.buffer->type) / PRODUCT_BITS_PER_CYCLE;
}

// Rows that start inside one of L2's sectors arrive at two thirds of the rate.
static int64_t bytes_for_l2(const Copy *copy) {
    const Buffer *tensor = copy->source.buffer;
    for (int dim = 0; dim < tensor->rank; dim++)
        if (!expr_is(tensor->strides[dim], 1) &&
            !is_multiple(tensor->strides[dim], dtype_bits(tensor->type), SECTOR_BYTES))
            return copy->plan->bytes * 3 / 2;
    return copy->plan->bytes;
}

// Whether L2 would have trouble feeding the products. If not, tying two blocks together costs more than it saves.
static bool is_starved(Planner *planner, Loads loads) {
    int64_t bytes = 0, cycles = 0;
    Map counted = {0};
    vec_each (load, loads) {
        Stmt *pipeline = (*load)->pipeline;
        if (!pipeline) continue;
        bytes += bytes_for_l2(&(*load)->stmt->copy);
        if (!map_get(&counted, pipeline)) block_visit(pipeline->body, add_cycles, &cycles);
        map_put(planner->context, &counted, pipeline, pipeline);
    }
    return bytes > L2_BYTES_PER_CYCLE * cycles;
}

void plan_sharing(Planner *planner, Loads loads, GridPlan *grid) {
    const Kernel *kernel = planner->kernel;
    bool fills_multiprocessor =
        2 * estimate_shared_bytes(planner) > planner->target->shared_limit || planner->plan->min_blocks == 1;
    bool is_free =
        kernel_cluster_size(kernel) == 1 && !kernel->mesh.count && !block_contains(kernel->body, may_wait_for_others);
    double blocks = (double)kernel->grid[0]->max * (double)kernel->grid[1]->max * (double)kernel->grid[2]->max;
    AxisSharing along[3] = {0};
    if (is_free && fills_multiprocessor) {
        for (int axis = 0; axis < 3; axis++)
            along[axis] = expr_is(kernel->grid[axis], 1) ? (AxisSharing){.runs_alike = true}
                                                         : sharing_along(planner, loads, axis);
        grid->persistent = along[0].runs_alike && along[1].runs_alike && along[2].runs_alike &&
                           blocks > FEWEST_PERSISTENT_BLOCKS && can_run_into_next_tile(planner, loads) &&
                           !planner->restraint.no_persistence && !planner->options->disable_persistence;
        if (!grid->panel && along[0].bytes && along[1].bytes) grid->panel = PANEL;
        mark_streams(planner, loads, along);
    }
    bool may_pair = is_starved(planner, loads) && planner->target->has_multicast &&
                    !planner->options->disable_multicast && blocks >= FEWEST_PAIRED_BLOCKS;
    for (int axis = 0; may_pair && axis < 2; axis++)
        if (along[axis].runs_alike && kernel->grid[axis]->divisor % 2 == 0 && along[!axis].bytes &&
            along[axis].bytes > (grid->paired_axis < 0 ? 0 : along[grid->paired_axis].bytes))
            grid->paired_axis = axis;
    renumber_blocks(planner, grid);
    if (grid->persistent) note(planner, "schedule", kernel->at, "blocks persist, each taking one tile after another");
    for (int i = 0; grid->paired_axis >= 0 && i < along[grid->paired_axis].in_common.count; i++)
        split_between_pair(planner, along[grid->paired_axis].in_common.items[i]->stmt);
}
