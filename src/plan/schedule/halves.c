// Gives each tile to two blocks, half of its columns to each, where the grid would leave half of the SMs idle.
//
// A GEMM of 512 x 4096 has 64 tiles of 128 x 256, for 132 SMs. Split-K would fill them, at the price of handing sums
// over. But no column of the result depends on another, and wgmma runs as fast on 128 columns as on 256. So 128 blocks
// can each take 128 x 128, and need nothing from one another.
//
// The cut starts at the accumulators' columns. It spreads to the columns of B, and through the copies and parallel
// loops that touch a buffer which is cut. What it does not reach is done in full by both blocks, and so may write no
// tensor.
//
// Requires that no layout has been chosen. Ensures nothing that later passes rely on.
#include "plan/schedule/schedule.h"
#include "target/costs.h"
#include "target/mma.h"

enum { NARROWEST = 128, UNCUT = -1 }; // on fewer columns, wgmma waits for shared memory

typedef struct {
    Planner *planner;
    int64_t width;
    Map cut; // a buffer or a statement -> the dimension along which it is cut; for a copy, among those not of extent 1
    bool grew;
    const char *refusal;
    Expr *offset; // of this block's half
} Halver;

static int cut_of(const Halver *halver, const void *thing) {
    const int *dim = map_get(&halver->cut, thing);
    return dim ? *dim : UNCUT;
}

static void refuse(Halver *halver, const Stmt *stmt) {
    if (!halver->refusal)
        halver->refusal = format_string(halver->planner->context, "line %d needs the whole tile", stmt->at.line);
}

static void cut(Halver *halver, const Stmt *stmt, const void *thing, int dim, const Expr *extent) {
    Context *context = halver->planner->context;
    if (!expr_is(extent, halver->width) || (cut_of(halver, thing) != UNCUT && cut_of(halver, thing) != dim))
        refuse(halver, stmt);
    if (cut_of(halver, thing) != UNCUT) return;
    map_put(context, &halver->cut, thing, duplicate(context, &dim, sizeof dim));
    halver->grew = true;
}

static void cut_region(Halver *halver, const Stmt *stmt, const Region *region, int dim) {
    if (!expr_is(region->origin[dim], 0) || !expr_is(region->extent[dim], halver->width)) refuse(halver, stmt);
    cut(halver, stmt, region->buffer, dim, region->buffer->shape[dim]);
}

// ---- Spreading ----

static int columns_of_b(const Gemm *gemm) {
    return gemm->b.buffer->rank - 1 - gemm->transpose_b;
}

static void spread_through_gemm(Halver *halver, const Stmt *stmt) {
    const Gemm *gemm = &stmt->gemm;
    if (gemm->mode != GEMM_PLAIN || gemm->scale_a.buffer || gemm->metadata.buffer ||
        gemm->b.buffer->space != SPACE_SHARED || cut_of(halver, gemm->a.buffer) != UNCUT)
        refuse(halver, stmt);
    cut_region(halver, stmt, &gemm->c, gemm->c.buffer->rank - 1);
    cut_region(halver, stmt, &gemm->b, columns_of_b(gemm));
}

static void spread_through_copy(Halver *halver, const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    if (copy->mode != COPY_PLAIN || copy->im2col.kernel || copy->rows[0] || copy->loop_layout) {
        refuse(halver, stmt);
        return;
    }
    for (int side = 0; side < 2; side++) {
        const Region *region = side ? &copy->target : &copy->source;
        int dims[MAX_RANK], count = region_squeeze(region, dims), position = 0, dim = cut_of(halver, region->buffer);
        while (position < count && dims[position] != dim) position++;
        if (dim != UNCUT) cut(halver, stmt, stmt, position, region->extent[dim]);
        if (halver->refusal || cut_of(halver, stmt) == UNCUT || region->buffer->space == SPACE_GLOBAL) continue;
        cut_region(halver, stmt, region, dims[cut_of(halver, stmt)]);
    }
}

static int place_among(Expr *const *indices, int count, const Expr *wanted) {
    for (int dim = 0; dim < count; dim++)
        if (indices[dim] == wanted) return dim;
    return UNCUT;
}

// A loop that is cut may read all of a buffer that is not. But a fragment has to follow it, to stay in its registers.
static void spread_through_loop(Halver *halver, Stmt *stmt) {
    const Parallel *loop = &stmt->parallel;
    Expr *variables[MAX_RANK];
    for (int dim = 0; dim < loop->rank; dim++) variables[dim] = loop->vars[dim]->expr;
    Uses uses = stmt_uses(halver->planner->ir, stmt);
    vec_each (use, uses) {
        if (!use->element || loop->layout) refuse(halver, stmt);
        if (halver->refusal) return;
        int dim = cut_of(halver, use->buffer);
        int own = dim == UNCUT ? UNCUT : place_among(variables, loop->rank, use->element->args[dim]);
        if (dim != UNCUT && own == UNCUT) refuse(halver, stmt);
        if (own != UNCUT) cut(halver, stmt, stmt, own, loop->extents[own]);
        if (cut_of(halver, stmt) == UNCUT) continue;
        if (use->writes && !expr_mentions(halver->planner->ir, use->element, loop->vars[cut_of(halver, stmt)]))
            refuse(halver, stmt);
        if (use->buffer->space == SPACE_GLOBAL) continue;
        dim = place_among(use->element->args, use->element->count, variables[cut_of(halver, stmt)]);
        if (dim == UNCUT && use->writes) refuse(halver, stmt);
        if (dim != UNCUT && (use->writes || use->buffer->space == SPACE_FRAGMENT))
            cut(halver, stmt, use->buffer, dim, use->buffer->shape[dim]);
    }
}

static void spread(Stmt *stmt, void *data) {
    Halver *halver = data;
    if (stmt->kind == STMT_GEMM) spread_through_gemm(halver, stmt);
    if (stmt->kind == STMT_COPY) spread_through_copy(halver, stmt);
    if (stmt->kind == STMT_PARALLEL) spread_through_loop(halver, stmt);
    if (stmt->kind == STMT_CALL && !is_call(stmt, CALL_WAIT_PREVIOUS) && !is_call(stmt, CALL_LAUNCH_NEXT))
        refuse(halver, stmt);
}

// The two blocks run in no order, so a tensor may be written in only one place, once, and be read in none.
static void check_uses(Halver *halver, Block body) {
    Ir *ir = halver->planner->ir;
    Map by_buffer = uses_by_buffer(ir, block_uses(ir, body));
    vec_each (stmt, body) {
        Uses uses = stmt_uses(ir, *stmt);
        vec_each (use, uses) {
            const Buffer *buffer = use->buffer;
            const Stmt *owner = use->loop ? use->loop : use->stmt;
            bool follows = cut_of(halver, owner) != UNCUT || (owner->kind == STMT_GEMM && use->region);
            bool is_alone = owner == *stmt && ((Uses *)map_get(&by_buffer, buffer_root(use->buffer)))->count == 1;
            bool is_in_operand = !use->region && !use->loop;
            if (buffer->base || buffer->layout || buffer->pointer || buffer->partial || use->escapes ||
                (cut_of(halver, buffer) != UNCUT && (!follows || is_in_operand || buffer->space > SPACE_FRAGMENT)) ||
                (buffer->space == SPACE_GLOBAL && use->writes && !(follows && is_alone)))
                refuse(halver, owner);
        }
    }
}

// ---- Cutting ----

static void halve_region(const Halver *halver, Region *region, int dim) {
    Ir *ir = halver->planner->ir;
    region->extent[dim] = expr_int(ir, halver->width / 2);
    if (region->buffer->space == SPACE_GLOBAL) region->origin[dim] = ix_add(ir, region->origin[dim], halver->offset);
}

static Expr *within_half(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Halver *halver = rewriter->data;
    int dim = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS ? cut_of(halver, expr->buffer) : UNCUT;
    if (dim == UNCUT) return NULL;
    args[dim] = ix_sub(rewriter->ir, args[dim], halver->offset);
    return expr_rebuild(rewriter->ir, expr, args);
}

static void halve(Stmt *stmt, void *data) {
    Halver *halver = data;
    Ir *ir = halver->planner->ir;
    int position = cut_of(halver, stmt), dims[MAX_RANK];
    if (stmt->kind == STMT_GEMM) {
        halve_region(halver, &stmt->gemm.b, columns_of_b(&stmt->gemm));
        halve_region(halver, &stmt->gemm.c, stmt->gemm.c.buffer->rank - 1);
    }
    for (int side = 0; stmt->kind == STMT_COPY && position != UNCUT && side < 2; side++) {
        Region *region = side ? &stmt->copy.target : &stmt->copy.source;
        region_squeeze(region, dims);
        halve_region(halver, region, dims[position]);
    }
    if (stmt->kind != STMT_PARALLEL || position == UNCUT) return;
    Parallel *loop = &stmt->parallel;
    Rewriter rewriter = {.ir = ir, .node = within_half, .data = halver};
    loop->extents[position] = expr_int(ir, halver->width / 2);
    Var *column = var_counting(ir, loop->vars[position]->name, loop->extents[position]);
    rewriter_bind(&rewriter, loop->vars[position], ix_add(ir, column->expr, halver->offset));
    loop->vars[position] = column;
    rewrite_in_place(&rewriter, stmt->body);
}

static void double_grid(Halver *halver, int axis) {
    Ir *ir = halver->planner->ir;
    Kernel *kernel = halver->planner->kernel;
    kernel->grid[axis] = ix_times(ir, kernel->grid[axis], 2);
    Var *block = var_in_range(ir, kernel->block[axis]->name, VAR_BLOCK, TYPE_I32, 0, kernel->grid[axis]->max - 1, 1);
    Rewriter rewriter = {.ir = ir};
    rewriter_bind(&rewriter, kernel->block[axis], ix_div(ir, block->expr, 2));
    rewrite_in_place(&rewriter, kernel->body);
    kernel->block[axis] = block;
    halver->offset = ix_times(ir, ix_mod(ir, block->expr, 2), halver->width / 2);
}

// The axis of the grid that picks the columns, so that the two halves are neighbours along it.
static int axis_of_columns(const Halver *halver, Uses uses) {
    const Planner *planner = halver->planner;
    vec_each (use, uses) {
        int dims[MAX_RANK], position = cut_of(halver, use->stmt);
        if (position == UNCUT || !use->region || use->buffer->space != SPACE_GLOBAL) continue;
        region_squeeze(use->region, dims);
        if (expr_mentions(planner->ir, use->region->origin[dims[position]], planner->kernel->block[1])) return 1;
    }
    return 0;
}

// Of the first GEMM in a pipelined loop, if each warpgroup has whole rows of it and would keep its speed on half; or 0.
static int64_t width_to_halve(const Kernel *kernel) {
    vec_each (loop, kernel->body)
        for (int i = 0; is_pipelined(*loop) && i < (*loop)->body.count; i++) {
            const Stmt *stmt = (*loop)->body.items[i];
            if (stmt->kind != STMT_GEMM) continue;
            Expr *const *extents = stmt->gemm.c.extent + stmt->gemm.c.buffer->rank - 2;
            bool has_rows = extents[0]->max * WARPGROUP % ((int64_t)WGMMA_M * kernel->threads) == 0;
            return has_rows && extents[1]->max % (INT64_C(2) * NARROWEST) == 0 ? extents[1]->max : 0;
        }
    return 0;
}

void plan_halves(Planner *planner) {
    Kernel *kernel = planner->kernel;
    double tiles = 1, sms = target_costs(planner->target)->sms;
    for (int axis = 0; axis < 3; axis++)
        tiles *= expr_is_const(kernel->grid[axis]) ? (double)kernel->grid[axis]->max : sms;
    if (!planner->target->has_wgmma || planner->options->disable_persistence || 2 * tiles > sms || 4 * tiles <= sms ||
        kernel_cluster_size(kernel) > 1 || kernel->mesh.count || planner->compilation->assumptions.overlapping)
        return;
    Halver halver = {planner, width_to_halve(kernel), .grew = true};
    if (!halver.width) return;
    while (halver.grew && !halver.refusal) {
        halver.grew = false;
        block_visit(kernel->body, spread, &halver);
    }
    check_uses(&halver, kernel->body);
    if (halver.refusal) {
        note(planner, "schedule", kernel->at, "half of the SMs have no tile, and none is halved: %s", halver.refusal);
        return;
    }
    Uses uses = block_uses(planner->ir, kernel->body);
    double_grid(&halver, axis_of_columns(&halver, uses));
    vec_each (use, uses)
        if (cut_of(&halver, use->buffer) != UNCUT)
            use->buffer->shape[cut_of(&halver, use->buffer)] = expr_int(planner->ir, halver.width / 2);
    block_visit(kernel->body, halve, &halver);
    note(planner, "schedule", kernel->at, "two blocks share each tile, %lld columns each, so that few SMs are idle",
         (long long)halver.width / 2);
}
