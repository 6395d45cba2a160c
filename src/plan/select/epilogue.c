// Sends a fragment to global memory by way of shared memory, where its own layout would write short runs.
//
// An accumulator's rows are spread four threads wide. Through shared memory it leaves as whole lines, and by TMA while
// the threads go on. When the pipeline's stages stay in use and little room is left, it goes a few columns at a time.
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/select/select.h"
#include "plan/select/vectors.h"

// The bytes that neighbouring threads write together.
static int64_t run_bytes(const Layout *layout, int dim, int bits) {
    int64_t run = own_run(layout, dim);
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim == dim && digit->place == run && digit->axis == AXIS_THREAD && digit->stride == 1)
            return run * digit->extent * bits / 8;
    }
    return run * bits / 8;
}

static bool is_worth_staging(Planner *planner, Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    if (stmt->kind != STMT_COPY || copy->mode != COPY_PLAIN || copy->source.buffer->space != SPACE_FRAGMENT ||
        copy->target.buffer->space != SPACE_GLOBAL || copy->loop_layout || copy->coalesced_width ||
        planner->kernel->mesh.count)
        return false;
    Stmt *loop = stmt->body.items[0];
    const Layout *layout = loop->parallel.layout;
    Uses uses = stmt_uses(planner->ir, loop);
    int bits = dtype_bits(copy->target.buffer->type), width = 0, dim = -1;
    vec_each (use, uses) {
        if (use->buffer->space == SPACE_GLOBAL) dim = contiguous_dimension(planner, use, &width);
        if (use->buffer->space == SPACE_SHARED) return false; // it is being converted already
    }
    if (layout->rank != 2 || layout->table || dim != 1 || width * bits < 128 || layout->shape[0] % 8 ||
        !expr_is_const(loop->parallel.extents[0]) || !expr_is_const(loop->parallel.extents[1]))
        return false;
    bool has_tma = planner->target->has_tma && !planner->options->disable_tma && !planner->options->disable_tma_store &&
                   !copy->disable_tma;
    int64_t run = run_bytes(layout, dim, bits);
    bool has_own_rows =
        planner->target->has_tmem && run == own_run(layout, dim) * bits / 8; // as tcgen05.ld leaves them
    return layout_elements(layout) * bits >= 1 << 15 && (has_own_rows || run < (has_tma ? 64 : 32));
}

static Region columns_of(Ir *ir, Region region, int64_t first, int64_t count) {
    int dim = region.buffer->rank - 1;
    while (expr_is(region.extent[dim], 1)) dim--;
    region.origin[dim] = ix_plus(ir, region.origin[dim], first);
    region.extent[dim] = expr_int(ir, count);
    return region;
}

static bool add_parts(Planner *planner, const Stmt *stmt, int64_t width, Block *out) {
    Ir *ir = planner->ir;
    const Copy *copy = &stmt->copy;
    Region first = columns_of(ir, copy->source, 0, width);
    Buffer *stage = buffer_for_region(planner, &first, SPACE_SHARED, copy->target.buffer->type, "staged");
    int64_t shape[MAX_RANK];
    buffer_shape(stage, shape);
    set_layout(planner, stage, layout_swizzled(planner->context, 2, shape, dtype_bits(stage->type), 0),
               "a staged store");
    Block parts = {0};
    for (int64_t column = 0; column < stmt->body.items[0]->parallel.layout->shape[1]; column += width) {
        Stmt *inward =
            add_copy(planner, &parts, stmt->at, columns_of(ir, copy->source, column, width), region_whole(ir, stage));
        Uses uses = stmt_uses(planner->ir, inward);
        vec_each (use, uses)
            if (use->buffer->space == SPACE_FRAGMENT && !loop_layout_for(planner, use)) return false;
        Stmt *outward = block_add(ir, &parts, STMT_COPY, stmt->at);
        outward->copy = *copy;
        outward->copy.source = region_whole(ir, stage);
        outward->copy.target = columns_of(ir, copy->target, column, width);
        outward->copy.plan = NULL;
        give_copy_its_loop(planner, outward);
    }
    block_append(ir, out, parts);
    return true;
}

static bool stage_store(Planner *planner, Stmt *stmt, int64_t room, Block *out) {
    const int64_t *shape = stmt->body.items[0]->parallel.layout->shape;
    int bits = dtype_bits(stmt->copy.target.buffer->type);
    for (int parts = 1; parts <= 16; parts++) {
        int64_t width = shape[1] / parts;
        if (shape[1] % parts || shape[0] * width * bits / 8 > room || (parts > 1 && width * bits % 512)) continue;
        if (!add_parts(planner, stmt, width, out)) continue;
        note(planner, "epilogue", stmt->at, "`%s` leaves through shared memory, %lld columns at a time",
             stmt->copy.source.buffer->name, (long long)width);
        return planner->staged_stores = true;
    }
    return false;
}

static void stage_in(Planner *planner, Block *block, int64_t spare, int64_t room) {
    Block result = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (is_worth_staging(planner, stmt) && stage_store(planner, stmt, room, &result)) continue;
        if (!is_tile_operation(stmt)) {
            stage_in(planner, &stmt->body, spare, stmt->kind == STMT_IF ? room : spare);
            stage_in(planner, &stmt->otherwise, spare, room);
        }
        add_stmt(planner, &result, stmt);
    }
    *block = result;
}

void plan_staged_stores(Planner *planner) {
    if (planner->restraint.no_staged_stores) return;
    int64_t used = estimate_shared_bytes(planner), limit = planner->target->shared_limit;
    int64_t spare = limit - used - 1024;
    bool may_persist = planner->target->has_tma && 2 * used > limit && !planner->restraint.no_persistence &&
                       !planner->options->disable_persistence;
    stage_in(planner, &planner->kernel->body, spare, may_persist && spare >= 8192 ? spare : max64(used, 1 << 15));
}
