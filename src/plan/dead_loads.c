// Removes the loads of tiles that are overwritten before anything reads them.
//
// Requires the survey. A buffer that only one copy fills is left alone, so most kernels need no analysis.
#include "analysis/liveness.h"
#include "plan/planner.h"

static bool is_plain_tile_load(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->mode == COPY_PLAIN && !copy->combine && !copy->barrier &&
           copy->source.buffer->space == SPACE_GLOBAL && copy->target.buffer->space == SPACE_SHARED;
}

typedef struct {
    Planner *planner;
    Map loaded, reloaded; // the buffers that one copy fills, and those that several do
    Liveness *liveness;
} Sweeper;

static void count_load(Stmt *stmt, void *data) {
    Sweeper *sweeper = data;
    if (!is_plain_tile_load(stmt)) return;
    Buffer *root = buffer_root(stmt->copy.target.buffer);
    map_put(sweeper->planner->context, map_get(&sweeper->loaded, root) ? &sweeper->reloaded : &sweeper->loaded, root,
            stmt);
}

static bool is_dead(const Sweeper *sweeper, const Stmt *stmt) {
    return is_plain_tile_load(stmt) && map_get(&sweeper->reloaded, buffer_root(stmt->copy.target.buffer)) &&
           stmt->group.count == sweeper->planner->kernel->threads && !stmt->group.divergent &&
           !is_live_after(sweeper->liveness, stmt, stmt->copy.target.buffer);
}

static void sweep(const Sweeper *sweeper, Block *block) {
    int kept = 0;
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (is_dead(sweeper, stmt)) {
            note(sweeper->planner, "copy", stmt->at, "this load is left out: nothing reads what it brings");
            continue;
        }
        block->items[kept++] = stmt;
        if (is_tile_operation(stmt)) continue;
        sweep(sweeper, &stmt->body);
        sweep(sweeper, &stmt->otherwise);
    }
    block->count = kept;
}

// Liveness sees neither what another role or block reads, nor what an asynchronous operation reads later.
void plan_dead_loads(Planner *planner) {
    Kernel *kernel = planner->kernel;
    Sweeper sweeper = {.planner = planner};
    block_visit(kernel->body, count_load, &sweeper);
    if (!sweeper.reloaded.count || kernel->mesh.count || kernel_cluster_size(kernel) > 1 ||
        block_effects(kernel->body) & (EFFECT_BY_HAND | EFFECT_WITH_PEERS | EFFECT_OPAQUE | EFFECT_ASYNC))
        return;
    sweeper.liveness = analyze_liveness(planner->ir, kernel->body);
    sweep(&sweeper, &kernel->body);
}
