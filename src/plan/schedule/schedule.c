// Runs the scheduler's steps.
//
// Each load takes the first of these that is safe and fits: a producer issues it; the threads themselves issue it some
// iterations ahead; it stays where it is, and the report says why. The MMAs are then scheduled around what is left.
//
// Requires that copies and MMAs have their instructions. Ensures that every asynchronous operation of ours has a wait.
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"

LoopSchedule *loop_schedule(Planner *planner, const Stmt *loop) {
    vec_each (each, planner->plan->loops)
        if ((*each)->loop == loop) return *each;
    LoopSchedule *schedule = NEW(planner->context, LoopSchedule);
    *schedule = (LoopSchedule){.loop = loop, .at = loop->at, .stages = stages_of(planner, loop)};
    vec_push(planner->context, &planner->plan->loops, schedule);
    return schedule;
}

void report_load(Planner *planner, const Load *load, const char *role) {
    if (!load->loop) return;
    const Stmt *part = load->parts.items[0];
    const char *what =
        format_string(planner->context, "load `%s` by %s", load->buffer->name, uses_tma(part) ? "TMA" : "cp.async");
    vec_push(planner->context, &loop_schedule(planner, load->loop)->steps, (ScheduledStep){part->at, what, role, 0, 0});
}

static const char *why_read_in_place(const Scheduler *scheduler, Stmt *stmt) {
    const char *refusal = map_get(&scheduler->refusals, stmt);
    if (refusal || !is_tile_operation(stmt)) return refusal;
    if (stmt->kind == STMT_COPY && (stmt->copy.plan->scheduled || stmt->copy.mode != COPY_PLAIN)) return NULL;
    if (stmt->kind == STMT_COPY && stmt->copy.source.buffer->space == SPACE_GLOBAL &&
        stmt->copy.plan->passed_over.count)
        return vec_last(stmt->copy.plan->passed_over).reason;
    Uses uses = stmt_uses(scheduler->planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && !use->atomic && use->buffer->space == SPACE_GLOBAL)
            return format_string(scheduler->planner->context, "`%s` %s", use->buffer->name,
                                 buffer_root(use->buffer)->plan->written
                                     ? "may change while the kernel runs"
                                     : "is not read as a tile that changes with each iteration and is worth a buffer");
    return NULL;
}

static void explain_loads_in_place(const Scheduler *scheduler, Block block, bool has_stages) {
    int noted = 0;
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool is_staged = stmt->kind == STMT_COPY && stmt->copy.plan->scheduled;
        const char *refusal =
            has_stages && !is_staged && stmt->at.line != noted ? why_read_in_place(scheduler, stmt) : NULL;
        if (refusal) {
            note(scheduler->planner, "schedule", stmt->at, "this load is not issued early: %s", refusal);
            noted = stmt->at.line;
        }
        if (is_tile_operation(stmt)) continue;
        explain_loads_in_place(scheduler, stmt->body,
                               stmt->kind == STMT_IF ? has_stages : stages_of(scheduler->planner, stmt) > 1);
        explain_loads_in_place(scheduler, stmt->otherwise, has_stages);
    }
}

// From here on TMA's copies are told by their regions.
static void drop_loop(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (!uses_tma(stmt)) return;
    stmt->body = (Block){0};
    for (int side = 0; side < 2; side++) {
        Buffer *buffer = side ? stmt->copy.target.buffer : stmt->copy.source.buffer;
        BufferPlan *plan = buffer_plan(planner->ir, buffer);
        plan->async_access |= buffer->space == SPACE_SHARED || stmt->copy.mode == COPY_TMA;
    }
}

static bool sends_multicast(const Stmt *stmt) {
    return uses_tma(stmt) && stmt->copy.cluster_mask && stmt->copy.plan->scheduled;
}

void add_farewell(Planner *planner, Block *block) {
    add_call(planner, block, planner->kernel->at, CALL_CLUSTER_ARRIVE, expr_bool(planner->ir, true), NULL);
    add_call(planner, block, planner->kernel->at, CALL_CLUSTER_WAIT, NULL, NULL);
}

void plan_schedule(Planner *planner) {
    Kernel *kernel = planner->kernel;
    Scheduler scheduler = {.planner = planner, .costs = target_costs(planner->target)};
    GridPlan grid = {.paired_axis = -1};
    if (kernel_cluster_size(kernel) == 1 && !kernel->mesh.count && kernel->grid[0]->max > 1 && kernel->grid[1]->max > 1)
        grid = (GridPlan){.paired_axis = -1, .panel = kernel->panel, .panel_by_column = kernel->panel_by_column};
    choose_panels(&scheduler, &grid);
    adopt_gathers(&scheduler);
    move_factors(planner);
    stage_handshakes(&scheduler);
    if (!specialize(&scheduler, &grid)) {
        renumber_blocks(planner, &grid);
        kernel->body = in_user_blocks(planner, &grid, ROLE_CONSUMER, kernel->body);
    }
    if (grid.panel)
        note(planner, "schedule", kernel->at, "blocks run in panels %d %s", grid.panel,
             grid.panel_by_column ? "columns wide" : "rows high");
    mark_thread_groups(planner);
    prefetch_loops(&scheduler);
    explain_loads_in_place(&scheduler, kernel->body, false);
    complete_loads(planner, &kernel->body);
    block_visit(kernel->body, drop_loop, planner);
    if (!planner->specialized && block_contains(kernel->body, sends_multicast) &&
        !block_contains(kernel->body, ends_thread))
        add_farewell(planner, &kernel->body); // the sender outlasts its data's journey
    block_append(planner->ir, &planner->opening, kernel->body);
    kernel->body = planner->opening;
    planner->opening = (Block){0};
    schedule_mmas(&scheduler);
    if (scheduler.stores) put_stores_in_loop(scheduler.stores);
}
