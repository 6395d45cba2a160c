// Rasterises blocks in panels where their own order would stream a tensor through L2 again and again.
//
// In a GEMM, each row of blocks reads all of B. If B does not stay in L2, every row fetches it from memory. The blocks
// of a panel that run together cover a patch of 16 rows instead, and fetch each of their tiles once between them.
// This holds whoever issues the loads, and however many blocks share an SM.
#include "plan/schedule/scheduler.h"

typedef struct {
    Slice without[2]; // the block's place along x, and along y
    double bytes[2];  // of the largest tensor whose tiles all the blocks along that axis share
} Sharing;

// What the blocks of one plane of the grid read between them.
static double bytes_in_plane(const Kernel *kernel, const Buffer *tensor) {
    double bytes = dtype_bits(tensor->type) / 8.0;
    for (int dim = 0; dim < tensor->rank; dim++) bytes *= likely_count(tensor->shape[dim]);
    return bytes / likely_count(kernel->grid[2]);
}

static bool has_origin(Slice *slice, const Region *region) {
    for (int dim = 0; dim < region->buffer->rank; dim++)
        if (!slice_has_value(slice, region->origin[dim])) return false;
    return true;
}

static void find_shared(Sharing *sharing, Block block, bool in_loop) {
    const Kernel *kernel = sharing->without[0].planner->kernel;
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (!is_tile_operation(stmt)) {
            find_shared(sharing, stmt->body, in_loop || stmt_is_loop(stmt));
            find_shared(sharing, stmt->otherwise, in_loop);
        }
        if (!in_loop || stmt->kind != STMT_COPY || stmt->copy.source.buffer->space != SPACE_GLOBAL) continue;
        bool along_x = has_origin(&sharing->without[0], &stmt->copy.source);
        if (along_x == has_origin(&sharing->without[1], &stmt->copy.source)) continue;
        double bytes = bytes_in_plane(kernel, stmt->copy.source.buffer);
        if (bytes > sharing->bytes[!along_x]) sharing->bytes[!along_x] = bytes;
    }
}

void choose_panels(Scheduler *scheduler, GridPlan *grid) {
    Planner *planner = scheduler->planner;
    const Kernel *kernel = planner->kernel;
    if (grid->panel || kernel_cluster_size(kernel) > 1 || kernel->mesh.count || kernel->grid[0]->max < 2 ||
        kernel->grid[1]->max < 2 ||
        likely_count(kernel->grid[0]) * likely_count(kernel->grid[1]) < 2 * scheduler->costs->sms ||
        block_effects(kernel->body) & (EFFECT_OBSERVES | EFFECT_WITH_PEERS | EFFECT_OPAQUE | EFFECT_OUTPUT))
        return;
    Sharing sharing = {{slice_kernel(planner, kernel->block[0]), slice_kernel(planner, kernel->block[1])}, {0}};
    find_shared(&sharing, kernel->body, false);
    if (sharing.bytes[0] > 0 && 2 * sharing.bytes[1] > scheduler->costs->l2_capacity) grid->panel = PANEL;
}
