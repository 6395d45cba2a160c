// Scans, rewritten as loops over shared memory: a thread to each line where there are many, else a warp to each.
#include "plan/planner.h"

typedef struct {
    Planner *planner;
    const Stmt *stmt;
    Region from, to; // in shared memory, with the same extents other than 1
    int rank, dim;   // among those extents
    Expr *extents[MAX_RANK];
    int64_t bounds[MAX_RANK];
} Scan;

static Expr *element(const Scan *scan, const Region *region, Expr *const *line, Expr *step, bool is_load) {
    Ir *ir = scan->planner->ir;
    Expr *offsets[MAX_RANK], *indices[MAX_RANK];
    for (int dim = 0; dim < scan->rank; dim++) offsets[dim] = line[dim];
    offsets[scan->dim] =
        scan->stmt->reduce.reverse ? ix_sub(ir, ix_plus(ir, scan->extents[scan->dim], -1), step) : step;
    region_element(ir, region, offsets, indices);
    return (is_load ? expr_load : expr_address)(ir, region->buffer, indices);
}

static Expr *merged(const Scan *scan, Expr *a, Expr *b) {
    return combine_values(scan->planner->ir, scan->stmt->reduce.combine, scan->stmt->reduce.propagates_nan, a, b);
}

static Expr *shuffle(const Scan *scan, Block *block, Callee callee, Expr *value, int lane) {
    Ir *ir = scan->planner->ir;
    Expr *args[] = {expr_const(ir, TYPE_U32, -1), value, expr_int(ir, lane), expr_int(ir, WARP)};
    Stmt *call = block_call(ir, block, scan->stmt->at, callee, COUNT_OF(args), args);
    call->var = var_new(ir, "other", VAR_BOUND, value->type);
    return call->var->expr;
}

// Lanes come first, then warps over the lines, which are padded to fill them.
static const Layout *warp_per_line(const Scan *scan, int warps) {
    Context *context = scan->planner->context;
    int64_t shape[MAX_RANK], stride = WARP, registers = 1;
    for (int dim = 0; dim < scan->rank; dim++) shape[dim] = dim == scan->dim ? WARP : scan->bounds[dim];
    Layout *layout = layout_start(context, scan->rank, shape);
    layout->origin[AXIS_THREAD] = scan->stmt->crew.first;
    layout_add(context, layout, scan->dim, WARP, 1, AXIS_THREAD);
    for (int dim = scan->rank - 1; dim >= 0; dim--) {
        if (dim == scan->dim) continue;
        int64_t here = min64(shape[dim], warps), rounds = ceil_div(shape[dim], here);
        layout_add(context, layout, dim, here, stride, AXIS_THREAD);
        layout_add(context, layout, dim, rounds, registers, AXIS_REG);
        warps /= (int)here;
        stride *= here;
        registers *= rounds;
    }
    return layout_finish(layout);
}

// `width` threads share a line, and take that many elements of it at a time.
static void add_scanning_loop(const Scan *scan, Block *out, int width) {
    Planner *planner = scan->planner;
    Ir *ir = planner->ir;
    Position at = scan->stmt->at;
    DType type = scan->to.buffer->type;
    Expr *extents[MAX_RANK], *line[MAX_RANK], *length = scan->extents[scan->dim], *zero = expr_int(ir, 0);
    for (int dim = 0; dim < scan->rank; dim++)
        extents[dim] = dim == scan->dim ? expr_int(ir, width) : scan->extents[dim];
    Stmt *loop = add_parallel(planner, out, at, scan->rank, extents, line);
    if (width > 1) loop->parallel.layout = warp_per_line(scan, scan->stmt->crew.count / WARP);

    Buffer *carry = buffer_new(ir, "carry", at, SPACE_LOCAL, type, 1, (int64_t[]){1});
    Expr *identity = combine_identity(ir, scan->stmt->reduce.combine, type), *lane = line[scan->dim];
    block_store(ir, &loop->body, at, expr_address(ir, carry, &zero), identity);
    Stmt *chunks =
        block_for(ir, &loop->body, at, "chunk", ix_div(ir, ix_plus(ir, length, width - 1), width), LOOP_SERIAL);
    Block *body = &chunks->body;
    Expr *step = ix_add(ir, ix_times(ir, chunks->var->expr, width), lane);
    Expr *inside = ix_binary(ir, EXPR_LT, step, length);
    Expr *own = expr_cast(ir, type, element(scan, &scan->from, line, step, true));
    Expr *sum = block_let(ir, body, at, "sum", expr_select(ir, inside, own, identity));
    for (int distance = 1; distance < width; distance *= 2) {
        Expr *before = shuffle(scan, body, CALL_SHUFFLE_UP, sum, distance);
        sum = block_let(ir, body, at, "sum",
                        expr_select(ir, ix_below(ir, lane, distance), sum, merged(scan, before, sum)));
    }
    sum = block_let(ir, body, at, "sum", merged(scan, expr_load(ir, carry, &zero), sum));
    block_store(ir, &block_if(ir, body, at, inside)->body, at, element(scan, &scan->to, line, step, false), sum);
    Expr *total = width > 1 ? shuffle(scan, body, CALL_SHUFFLE, sum, width - 1) : sum;
    block_store(ir, body, at, expr_address(ir, carry, &zero), total);
}

static bool same_region(const Region *a, const Region *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->buffer->rank; dim++)
        if (a->origin[dim] != b->origin[dim]) return false;
    return a->buffer == b->buffer;
}

void expand_scan(Planner *planner, Stmt *stmt, Block *out) {
    const Region *source = &stmt->reduce.source, *target = &stmt->reduce.target;
    if (expr_is(source->extent[stmt->reduce.dim], 1)) {
        if (!same_region(source, target)) add_copy(planner, out, stmt->at, *source, *target);
        return;
    }
    Scan scan = {planner, stmt, *source, .to = *target};
    scan.rank = squeezed_extents(source, scan.extents);
    for (int dim = 0; dim < stmt->reduce.dim; dim++) scan.dim += !expr_is(source->extent[dim], 1);

    for (int dim = 0, next = 0; dim < source->buffer->rank; dim++)
        if (!expr_is(source->extent[dim], 1))
            scan.bounds[next++] = min64(source->extent[dim]->max, source->buffer->shape[dim]->max);
    bool overlaps = may_share_memory(planner, source->buffer, target->buffer) && !same_region(source, target);
    bool ends_in_target = target->buffer->space == SPACE_SHARED && !overlaps;
    if (!ends_in_target) {
        scan.to = region_whole(planner->ir,
                               buffer_for_region(planner, source, SPACE_SHARED, target->buffer->type, "scanned"));
        squeezed_extents(source, scan.to.extent);
    }
    if (!ends_in_target || source->buffer->space != SPACE_SHARED) {
        scan.from = scan.to;
        add_copy(planner, out, stmt->at, *source, scan.from);
    }
    int64_t length = scan.extents[scan.dim]->max, lines = region_elements(source) / length;
    bool lines_are_columns = scan.dim + 1 < scan.rank && lines >= WARP;
    bool by_warps = crew_is_aligned(stmt->crew, WARP) && length > 8 && !lines_are_columns;
    add_scanning_loop(&scan, out, by_warps ? WARP : 1);
    note(planner, "scan", stmt->at, "in shared memory, %s",
         by_warps ? "a warp to each line, by shuffles" : "a thread to each line");
    if (!ends_in_target) add_copy(planner, out, stmt->at, scan.to, *target);
}
