// Scans, rewritten as loops over shared memory: a thread to each line where there are many, else a warp to each.
#include "layout/transport.h"
#include "plan/layout/layouts.h"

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
    layout->origin[AXIS_THREAD] = scan->stmt->group.first;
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
    int64_t shape[MAX_RANK];
    for (int dim = 0; dim < scan->rank; dim++) shape[dim] = dim == scan->dim ? 1 : scan->bounds[dim];
    loop->group = scan->stmt->group;
    if (width > 1) loop->parallel.layout = warp_per_line(scan, scan->stmt->group.count / WARP);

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
    if (width == 1) loop->parallel.layout = spread_loop(planner, loop, shape, false);
}

static bool same_region(const Region *a, const Region *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->buffer->rank; dim++)
        if (a->origin[dim] != b->origin[dim]) return false;
    return a->buffer == b->buffer;
}

// The dimension of `other` that pairs with one of `region`, whose extent is not 1.
static int same_dimension(const Region *region, int dim, const Region *other) {
    int position = 0, found = -1;
    for (int before = 0; before < dim; before++) position += !expr_is(region->extent[before], 1);
    while (position >= 0) position -= !expr_is(other->extent[++found], 1);
    return found;
}

// The copy into shared memory gives the scan its layout, and the scan is finished once that is known.
static void stage_scan(Planner *planner, Stmt *stmt, Block *out) {
    Region source = stmt->reduce.source, target = stmt->reduce.target;
    if (planner->kernel->mesh.count && source.buffer != target.buffer && target.buffer->space == SPACE_FRAGMENT) {
        add_copy(planner, out, stmt->at, source, target); // so that the way in and the way out split it alike
        stmt->reduce.dim = same_dimension(&source, stmt->reduce.dim, &target);
        source = target;
    }
    Region lines =
        region_whole(planner->ir, buffer_for_region(planner, &source, SPACE_SHARED, target.buffer->type, "scanned"));
    squeezed_extents(&source, lines.extent);
    planner->borrows_memory = true;
    stmt->reduce.plan = NEW(planner->context, ReducePlan);
    stmt->reduce.plan->loop = add_copy(planner, out, stmt->at, source, lines)->body.items[0];
    stmt->reduce.dim = same_dimension(&source, stmt->reduce.dim, &lines);
    stmt->reduce.source = stmt->reduce.target = lines;
    add_stmt(planner, out, stmt);
    add_copy(planner, out, stmt->at, lines, target);
}

static Region part_of(Ir *ir, Region region, int dim, int64_t first, int64_t count) {
    region.origin[dim] = ix_plus(ir, region.origin[dim], first);
    region.extent[dim] = expr_int(ir, count);
    return region;
}

static bool is_split_over_blocks(const Region *region, int dim) {
    const Layout *layout = region->buffer->layout;
    for (int i = 0; layout && region->buffer->space == SPACE_FRAGMENT && i < layout->count; i++)
        if (layout->digits[i].dim == dim && layout->digits[i].axis > AXIS_THREAD) return true;
    return false;
}

// Scans the target in place, in two halves. Halves of a line share an element, which carries the total over.
static bool halve_scan(Planner *planner, const Stmt *stmt, Block *out) {
    Ir *ir = planner->ir;
    const Region *target = &stmt->reduce.target;
    int cut = -1, along = same_dimension(&stmt->reduce.source, stmt->reduce.dim, target);
    double bytes = dtype_bits(target->buffer->type) / 8.0;
    for (int dim = 0; dim < target->buffer->rank; dim++) {
        bytes *= (double)region_bound(target, dim);
        bool is_longer = cut < 0 || target->extent[dim]->max > target->extent[cut]->max;
        if (!expr_is_const(target->extent[dim]) || target->extent[dim]->max <= 3 || !is_longer) continue;
        const Region *source = &stmt->reduce.source;
        if (!is_split_over_blocks(target, dim) && !is_split_over_blocks(source, same_dimension(target, dim, source)))
            cut = dim;
    }
    if (!planner->restraint.window_bytes || bytes <= (double)planner->restraint.window_bytes || cut < 0) return false;
    if (!same_region(&stmt->reduce.source, target)) add_copy(planner, out, stmt->at, stmt->reduce.source, *target);
    int64_t size = target->extent[cut]->max, middle = size / 2;
    Region halves[] = {part_of(ir, *target, cut, 0, middle + (cut == along)),
                       part_of(ir, *target, cut, middle, size - middle)};
    for (int i = 0; i < 2; i++) {
        Stmt *half = duplicate(planner->context, stmt, sizeof *stmt);
        half->reduce.source = half->reduce.target = halves[i ^ stmt->reduce.reverse];
        half->reduce.dim = along;
        expand_scan(planner, half, out);
    }
    return true;
}

void expand_scan(Planner *planner, Stmt *stmt, Block *out) {
    const Region *source = &stmt->reduce.source, *target = &stmt->reduce.target;
    bool overlaps = may_share_memory(planner, source->buffer, target->buffer) && !same_region(source, target);
    if (expr_is(source->extent[stmt->reduce.dim], 1)) {
        if (!same_region(source, target)) add_copy(planner, out, stmt->at, *source, *target);
    } else if (source->buffer->space == SPACE_SHARED && target->buffer->space == SPACE_SHARED && !overlaps) {
        add_stmt(planner, out, stmt);
    } else if (overlaps || !halve_scan(planner, stmt, out)) {
        stage_scan(planner, stmt, out);
    }
}

// What the cluster's blocks shared out along the dimension, each now takes in turn.
static void gather_lines(Planner *planner, Stmt *loop, int dim) {
    Layout *layout = duplicate(planner->context, loop->parallel.layout, sizeof *layout);
    int64_t registers = layout_span(layout, AXIS_REG);
    for (int i = layout->count - 1; i >= 0; i--) {
        Digit *digit = &layout->digits[i];
        if (digit->dim != dim || digit->axis != AXIS_CLUSTER) continue;
        digit->axis = AXIS_REG;
        digit->stride = registers;
        registers *= digit->extent;
    }
    loop->parallel.layout = layout_finish(layout);
}

// Each block scans its own lines. One that is split over a cluster is gathered whole by every block.
static void keep_to_block(Planner *planner, Stmt *stmt) {
    Stmt *inward = stmt->reduce.plan->loop;
    Region *lines = &stmt->reduce.source;
    const Layout *layout = inward->parallel.layout;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == AXIS_CTA && layout->digits[i].dim == stmt->reduce.dim)
            refuse_independent_blocks(planner, stmt, &layout->digits[i]);
    if (layout_splits(layout, AXIS_CLUSTER)) gather_lines(planner, inward, stmt->reduce.dim);
    const Layout *part = block_part_layout(planner, layout = inward->parallel.layout);
    if (!part) return;
    set_layout(planner, lines->buffer, part, "this block's part of a shard");
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->axis > AXIS_THREAD && digit->dim != REPLICA)
            lines->extent[digit->dim] =
                ix_binary(planner->ir, EXPR_MIN, lines->extent[digit->dim], expr_int(planner->ir, digit->place));
    }
    stmt->reduce.target = *lines;
}

static void finish_scan(Planner *planner, Stmt *stmt, Block *out) {
    if (stmt->kind != STMT_SCAN) {
        add_stmt(planner, out, stmt);
        return;
    }
    if (stmt->reduce.plan) keep_to_block(planner, stmt);
    const Region *source = &stmt->reduce.source;
    Scan scan = {planner, stmt, *source, .to = stmt->reduce.target};
    scan.rank = squeezed_extents(source, scan.extents);
    int64_t lines = 1;
    for (int dim = 0, next = 0; dim < source->buffer->rank; dim++) {
        if (dim == stmt->reduce.dim) scan.dim = next;
        if (!expr_is(source->extent[dim], 1)) scan.bounds[next++] = region_bound(source, dim);
        if (dim != stmt->reduce.dim) lines *= region_bound(source, dim);
    }
    bool lines_are_columns = scan.dim + 1 < scan.rank && lines >= WARP;
    bool by_warps = group_is_aligned(stmt->group, WARP) && scan.bounds[scan.dim] > 8 && !lines_are_columns;
    add_scanning_loop(&scan, out, by_warps ? WARP : 1);
    note(planner, "scan", stmt->at, "in shared memory, %s",
         by_warps ? "a warp to each line, by shuffles" : "a thread to each line");
}

void plan_scans(Planner *planner) {
    replace_each(planner, &planner->kernel->body, finish_scan);
}
