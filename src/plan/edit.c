// Small tools with which the passes rewrite a kernel.
#include "plan/layout/layouts.h"

void note(Planner *planner, const char *topic, Position at, const char *format, ...) {
    Text text = {.context = planner->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    vec_push(planner->context, &planner->plan->notes, (Note){topic, at, text_string(&text)});
}

void replace_each(Planner *planner, Block *block, void (*replace)(Planner *, Stmt *, Block *out)) {
    Block result = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (!is_tile_operation(stmt)) {
            replace_each(planner, &stmt->body, replace);
            replace_each(planner, &stmt->otherwise, replace);
        }
        replace(planner, stmt, &result);
    }
    *block = result;
}

void add_stmt(Planner *planner, Block *block, Stmt *stmt) {
    vec_push(planner->context, block, stmt);
}

Stmt *add_call(Planner *planner, Block *block, Position at, Callee callee, Expr *first, Expr *second) {
    return block_call(planner->ir, block, at, callee, !!first + !!second, (Expr *[]){first, second});
}

Stmt *add_parallel(Planner *planner, Block *block, Position at, int rank, Expr *const *extents, Expr **indices) {
    static const char *const NAMES[MAX_RANK] = {"i", "j", "k", "l", "m", "n", "o", "p"};
    Stmt *loop = block_add(planner->ir, block, STMT_PARALLEL, at);
    loop->parallel.rank = rank ? rank : 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) {
        loop->parallel.extents[dim] = rank ? extents[dim] : expr_int(planner->ir, 1);
        loop->parallel.vars[dim] = var_counting(planner->ir, NAMES[dim], loop->parallel.extents[dim]);
        indices[dim] = loop->parallel.vars[dim]->expr;
    }
    return loop;
}

Stmt *add_copy(Planner *planner, Block *block, Position at, Region source, Region target) {
    Stmt *stmt = block_add(planner->ir, block, STMT_COPY, at);
    stmt->copy.source = source;
    stmt->copy.target = target;
    give_copy_its_loop(planner, stmt);
    return stmt;
}

void add_fill(Planner *planner, Block *block, Position at, Buffer *buffer, Expr *value) {
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, block, at, buffer->rank, buffer->shape, indices);
    block_store(planner->ir, &loop->body, at, expr_address(planner->ir, buffer, indices), value);
}

int squeezed_extents(const Region *region, Expr **extents) {
    int rank = 0;
    for (int dim = 0; dim < region->buffer->rank; dim++)
        if (!expr_is(region->extent[dim], 1)) extents[rank++] = region->extent[dim];
    return rank;
}

Buffer *buffer_for_region(Planner *planner, const Region *region, Space space, DType type, const char *role) {
    const Buffer *like = region->buffer;
    int64_t shape[MAX_RANK] = {1};
    int rank = 0;
    for (int dim = 0; dim < like->rank; dim++)
        if (!expr_is(region->extent[dim], 1)) shape[rank++] = min64(region->extent[dim]->max, like->shape[dim]->max);
    const char *name = format_string(planner->context, "%s_%s", like->name, role);
    return buffer_new(planner->ir, name, like->at, space, type, rank ? rank : 1, shape);
}

void set_counter(Planner *planner, Block *block, Position at, Buffer *counter, Expr *value) {
    Expr *zero = expr_int(planner->ir, 0);
    block_store(planner->ir, block, at, expr_address(planner->ir, counter, &zero),
                expr_cast(planner->ir, TYPE_I32, value));
}

Buffer *add_counter(Planner *planner, Block *block, Position at, const char *name, int start) {
    Buffer *counter = buffer_new(planner->ir, name, at, SPACE_LOCAL, TYPE_I32, 1, (int64_t[]){1});
    set_counter(planner, block, at, counter, expr_int(planner->ir, start));
    return counter;
}

Expr *read_counter(Planner *planner, Block *block, Position at, Buffer *counter, int64_t limit) {
    Expr *zero = expr_int(planner->ir, 0);
    if (limit == 1) return zero;
    Stmt *let = block_add(planner->ir, block, STMT_LET, at);
    let->var = var_in_range(planner->ir, counter->name, VAR_BOUND, TYPE_I32, 0, limit - 1, 1);
    let->value = expr_load(planner->ir, counter, &zero);
    return let->var->expr;
}

void set_layout(Planner *planner, Buffer *buffer, const Layout *layout, const char *reason) {
    BufferPlan *plan = buffer_plan(planner->ir, buffer);
    buffer->layout = layout;
    plan->governor = buffer;
    plan->reason = reason;
}

Buffer *new_barriers(Planner *planner, Position at, const char *name, int count, int arrivals) {
    int64_t shape[] = {count};
    Buffer *barriers = buffer_new(planner->ir, name, at, SPACE_SHARED, TYPE_U64, 1, shape);
    int *counts = NEW_ARRAY(planner->context, int, count);
    for (int i = 0; i < count; i++) counts[i] = arrivals;
    barriers->arrivals = counts;
    set_layout(planner, barriers, layout_row_major(planner->context, 1, shape), "barriers");
    return barriers;
}

Buffer *new_load_barriers(Planner *planner, Position at, const char *name, int count, int arrivals) {
    Buffer *barriers = new_barriers(planner, at, name, count, arrivals);
    buffer_plan(planner->ir, barriers)->paces_loads = true;
    return barriers;
}
