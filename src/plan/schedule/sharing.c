// Chooses how the user's blocks are run, from what neighbouring blocks load in common and how evenly they work.
//
// Where a block fills an SM, nothing else hides its start and end, so it persists: its producer runs on into the next
// tile's loads. Two blocks that load the same tile form a cluster, and each multicasts half of it. Where tiles are
// shared both ways, as in a GEMM, blocks are rasterised in panels, so that those running together share the most in L2.
#include "plan/memory/memory.h"
#include "plan/schedule/scheduler.h"
#include "plan/select/select.h"

enum { FEWEST_PAIRED_BLOCKS = 64, FEWEST_BLOCKS_BESIDE_GHOST = 15, SECTOR_BYTES = 32 };

typedef struct {
    bool runs_alike; // every load is issued as often in each block along the axis
    Loads in_common; // pipelined loads that do not depend on it
    int64_t bytes;
} AxisSharing;

static AxisSharing sharing_along(Planner *planner, Loads loads, const Var *block, const Expr *size) {
    AxisSharing sharing = {.runs_alike = true};
    if (expr_is(size, 1)) return sharing;
    Slice slice = slice_kernel(planner, block);
    vec_each (each, loads) {
        Load *load = *each;
        bool is_common = load->loop != NULL;
        vec_each (around, load->around) sharing.runs_alike &= slice_has(&slice, *around);
        vec_each (part, load->parts) is_common &= uses_tma(*part) && slice_has_operands(&slice, *part);
        if (!is_common) continue;
        vec_push(planner->context, &sharing.in_common, load);
        sharing.bytes += load_bytes(load);
    }
    return sharing;
}

// ---- Multicast ----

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

void share_loads(Scheduler *scheduler, Loads loads, const GridPlan *grid) {
    int axis = grid->paired_axis;
    if (axis < 0) return;
    AxisSharing sharing = sharing_along(scheduler->planner, loads, grid->user[axis], grid->grid[axis]);
    vec_each (load, sharing.in_common)
        vec_each (part, (*load)->parts) split_between_pair(scheduler->planner, *part);
}

// Rows that start inside one of L2's sectors arrive at two thirds of the rate.
static int64_t bytes_for_l2(const Load *load) {
    const Buffer *tensor = load->parts.items[0]->copy.source.buffer;
    for (int dim = 0; dim < tensor->rank; dim++)
        if (!expr_is(tensor->strides[dim], 1) &&
            !is_multiple(tensor->strides[dim], dtype_bits(tensor->type), SECTOR_BYTES))
            return load_bytes(load) * 3 / 2;
    return load_bytes(load);
}

// Whether L2 would have trouble feeding the loops. If not, tying two blocks together costs more than it saves.
// In a single wave every tile is new to L2, and each block of a pair waits for the other's misses too.
static bool is_starved(Scheduler *scheduler, Loads loads, double blocks) {
    double bytes = 0, cycles = 0;
    Map counted = {0};
    vec_each (load, loads) {
        Stmt *loop = (*load)->loop;
        if (!loop) continue;
        bytes += (double)bytes_for_l2(*load);
        Work work = map_get(&counted, loop) ? (Work){0} : block_work(scheduler->planner, loop->body);
        cycles += work.cycles[has_idle_tensor_cores(work) ? UNIT_ISSUE : UNIT_TENSOR];
        map_put(scheduler->planner->context, &counted, loop, loop);
    }
    return bytes > scheduler->costs->l2_common_bytes * cycles * (blocks <= scheduler->costs->sms ? 1.25 : 1);
}

// A ghost repeats its partner's work, with no effect on global memory.
static bool can_be_silenced(Planner *planner) {
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_GLOBAL && use->writes &&
            (use->stmt->var || use->escapes || buffer_root(use->buffer)->plan->read))
            return false;
    return !(block_effects(planner->kernel->body) & EFFECT_OUTPUT);
}

static bool may_pair_along(Planner *planner, const AxisSharing *along, int axis) {
    const Expr *size = planner->kernel->grid[axis];
    if (!along[axis].runs_alike || !along[axis].bytes || !along[!axis].bytes) return false;
    return size->divisor % 2 == 0 || (likely_count(size) >= FEWEST_BLOCKS_BESIDE_GHOST && can_be_silenced(planner));
}

// An axis that is sure to be even comes first: it wastes no block.
static void choose_pairs(Scheduler *scheduler, Loads loads, const AxisSharing *along, double blocks, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    if (!planner->target->has_multicast || planner->options->disable_multicast || blocks < FEWEST_PAIRED_BLOCKS ||
        !is_starved(scheduler, loads, blocks))
        return;
    int64_t best = 0;
    for (int axis = 0; axis < 2; axis++) {
        bool is_even = planner->kernel->grid[axis]->divisor % 2 == 0;
        int64_t gain = along[axis].bytes * (is_even ? 3 : 1);
        if (gain <= best || !may_pair_along(planner, along, axis)) continue;
        best = gain;
        grid->paired_axis = axis;
        grid->has_ghosts = !is_even;
    }
}

// ---- L2 ----

static bool is_shared(const AxisSharing *along, const Load *load) {
    for (int axis = 0; axis < 3; axis++)
        vec_each (each, along[axis].in_common)
            if (*each == load) return true;
    return false;
}

// A tensor too large for L2 should not push out what is shared, if its tiles are of no use once they have been loaded:
// no other block loads them, or all that do run at the same time.
static void mark_streams(Scheduler *scheduler, Loads loads, const AxisSharing *along, double blocks) {
    bool is_one_wave = along[0].bytes && along[1].bytes && blocks <= scheduler->costs->sms;
    if (!along[0].bytes && !along[1].bytes) return;
    vec_each (load, loads) {
        Stmt *part = (*load)->parts.items[0];
        const Buffer *tensor = part->copy.source.buffer;
        double bytes = dtype_bits(tensor->type) / 8.0;
        for (int dim = 0; dim < tensor->rank; dim++) bytes *= (double)tensor->shape[dim]->min;
        bool has_sharers = is_shared(along, *load);
        if (!(*load)->loop || (*load)->parts.count > 1 || !uses_tma(part) || part->copy.eviction ||
            bytes < 0.95 * scheduler->costs->l2_capacity || (has_sharers && !is_one_wave) ||
            !(along[0].runs_alike && along[1].runs_alike))
            continue;
        part->copy.eviction = EVICT_FIRST;
        note(scheduler->planner, "schedule", part->at, "%s, so L2 drops them first",
             has_sharers ? "the blocks that load these tiles all run at once"
                         : "only one block loads each of these tiles");
    }
}

// A wave of blocks reads a tile for each row of its patch and one for each column, which is least when the two come to
// as many bytes. Packed weights make the columns' tiles small, and the patch low and wide.
static int panel_height(const Scheduler *scheduler, const AxisSharing *along) {
    int height = PANEL;
    while (height > 2 && along[0].bytes * height * height > 2 * along[1].bytes * scheduler->costs->sms) height /= 2;
    return height;
}

// ---- Persistence ----

typedef struct {
    Slice slice;
    bool found;
} SpinSearch;

static void find_spin(Stmt *stmt, void *data) {
    SpinSearch *search = data;
    search->found |= is_call(stmt, CALL_ATOMIC_LOAD) || polls(stmt) ||
                     (stmt->kind == STMT_FOREVER && !slice_has(&search->slice, stmt));
}

static const char *why_blocks_keep_their_places(Planner *planner) {
    const Kernel *kernel = planner->kernel;
    if (kernel_cluster_size(kernel) > 1 || kernel->mesh.count) return "the kernel has clusters or a mesh of its own";
    if (block_effects(kernel->body) & (EFFECT_PER_BLOCK | EFFECT_WITH_PEERS | EFFECT_OPAQUE))
        return "a call speaks of the block that was launched";
    SpinSearch search = {.slice = slice_kernel(planner, NULL)};
    block_visit(kernel->body, find_spin, &search);
    return search.found ? "a block may wait for another" : NULL;
}

static bool fills_sm(Planner *planner) {
    return 2 * estimate_shared_bytes(planner) > planner->target->shared_limit || planner->plan->min_blocks == 1;
}

static Stmt *only_loop(Loads loads) {
    Stmt *loop = NULL;
    vec_each (load, loads) {
        if (!(*load)->loop) continue;
        if ((loop && loop != (*load)->loop) || (*load)->around.count > 1) return NULL;
        loop = (*load)->loop;
    }
    return loop;
}

static const char *choose_order(Scheduler *scheduler, Loads loads, bool is_even, double blocks, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    if (planner->options->disable_persistence) return "it is disabled";
    if (planner->restraint.no_persistence) return "the epilogue needs the stages' shared memory";
    Stmt *loop = is_even ? only_loop(loads) : NULL;
    if (loop && plan_teams(scheduler, loads, loop, blocks)) {
        grid->order = TILES_BY_TEAMS;
        return NULL;
    }
    const char *refusal = loop ? plan_split(scheduler, loop, grid) : NULL;
    if (refusal) note(planner, "schedule", loop->at, "no stream-K: %s", refusal);
    if (grid->split)
        grid->order = TILES_SPLIT;
    else if (blocks <= scheduler->costs->sms)
        return "they all run at once";
    else if (is_even || grid->paired_axis >= 0)
        grid->order = TILES_IN_TURN;
    else
        grid->order = TILES_BY_TICKET;
    return NULL;
}

void plan_grid(Scheduler *scheduler, Loads loads, bool lacks_registers, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    const Kernel *kernel = planner->kernel;
    double blocks = (double)kernel->grid[0]->max * (double)kernel->grid[1]->max * (double)kernel->grid[2]->max;
    const char *refusal = why_blocks_keep_their_places(planner);
    AxisSharing along[3] = {0};
    for (int axis = 0; !refusal && axis < 3; axis++)
        along[axis] = sharing_along(planner, loads, kernel->block[axis], kernel->grid[axis]);
    mark_streams(scheduler, loads, along, blocks);
    if (!refusal && !fills_sm(planner)) refusal = "several fit an SM, and hide each other's start and end";
    if (!refusal) {
        if (!(grid->panel && kernel->panel) && along[0].bytes && along[1].bytes)
            grid->panel = panel_height(scheduler, along);
        choose_pairs(scheduler, loads, along, blocks, grid);
        bool is_even = along[0].runs_alike && along[1].runs_alike && along[2].runs_alike;
        // ptxas keeps what the tiles have in common in registers. Only uneven work gains enough to risk a spill.
        refusal = is_even && lacks_registers ? "a loop over tiles would need more registers than are left"
                                             : choose_order(scheduler, loads, is_even, blocks, grid);
    }
    if (refusal && blocks > scheduler->costs->sms)
        note(planner, "schedule", kernel->at, "each block takes one tile: %s", refusal);
    else if (!refusal)
        note(planner, "schedule", kernel->at, "blocks persist, each taking %s",
             grid->order == TILES_BY_TICKET ? "the next tile that nobody has, since their work is uneven"
                                            : "one tile after another");
    renumber_blocks(planner, grid);
    if (grid->has_ghosts) silence_ghosts(planner, grid);
}
