// Parallel loops that store past the end of a fragment, which TileLang lets pass and published kernels rely on.
//
// A fragment that is only ever reached by element grows to fit the loop. If a tile operation or a layout fixes its
// shape, the loop is cut short instead, provided that it does nothing but such stores.
#include "language/builder.h"

#include <inttypes.h>

typedef struct {
    Builder *builder;
    Map fixed; // the fragments whose shapes something depends on
} Overruns;

static void fix_region(Region *region, bool written, void *data) {
    (void)written;
    Overruns *overruns = data;
    map_put(&overruns->builder->context, &overruns->fixed, region->buffer, region);
}

static void fix_regions(Stmt *stmt, void *overruns) {
    stmt_each_region(stmt, fix_region, overruns);
}

// The dimension in which the statement stores past a fragment's end as `var` counts to `trips`, or -1.
static int overrun_dimension(const Stmt *stmt, const Var *var, int64_t trips) {
    const Expr *place = stmt->kind == STMT_STORE ? stmt->store.target : NULL;
    for (int d = 0; place && place->buffer->space == SPACE_FRAGMENT && d < place->count; d++)
        if (place->args[d] == var->expr && place->buffer->shape[d]->max < trips) return d;
    return -1;
}

static void cut_short(Builder *b, Stmt *loop, int axis, const Buffer *fragment, Expr *size) {
    Var *var = loop->parallel.vars[axis];
    vec_each (stmt, loop->body) {
        int d = overrun_dimension(*stmt, var, loop->parallel.extents[axis]->max);
        if ((*stmt)->kind != STMT_LET && (d < 0 || (*stmt)->store.target->buffer->shape[d] != size))
            builder_refuse(b, "this loop stores past the end of %s", describe_buffer(b, fragment));
    }
    builder_warn(b, "this loop runs past the end of %s, and is cut short", describe_buffer(b, fragment));
    Rewriter rewriter = {.ir = &b->ir};
    loop->parallel.extents[axis] = size;
    loop->parallel.vars[axis] = var_counting(&b->ir, var->name, size);
    rewriter_bind(&rewriter, var, loop->parallel.vars[axis]->expr);
    loop->body = rewrite_block(&rewriter, loop->body);
}

static void mend_axis(Overruns *overruns, Stmt *loop, int axis) {
    Builder *b = overruns->builder;
    Expr *trips = loop->parallel.extents[axis];
    for (int i = 0; expr_is_const(trips) && i < loop->body.count; i++) {
        const Stmt *stmt = loop->body.items[i];
        if (stmt->kind != STMT_STORE && stmt->kind != STMT_LET) return; // it may skip what follows
        int d = overrun_dimension(stmt, loop->parallel.vars[axis], trips->max);
        if (d < 0) continue;
        Buffer *fragment = stmt->store.target->buffer;
        b->at = stmt->at;
        if (fragment->base || fragment->layout || fragment->partial || map_get(&overruns->fixed, fragment) ||
            buffer_elements(fragment) / fragment->shape[d]->max > MAX_TILE_ELEMENTS / trips->max) {
            if (!loop->parallel.layout) cut_short(b, loop, axis, fragment, fragment->shape[d]);
            return;
        }
        builder_warn(b, "this loop runs past the end of %s, which grows to %" PRId64, describe_buffer(b, fragment),
                     trips->max);
        fragment->shape[d] = expr_int(&b->ir, trips->max);
    }
}

static void mend_loop(Stmt *stmt, void *overruns) {
    for (int axis = 0; stmt->kind == STMT_PARALLEL && axis < stmt->parallel.rank; axis++)
        mend_axis(overruns, stmt, axis);
}

void mend_overruns(Builder *b, KernelNotes *notes) {
    Overruns overruns = {.builder = b};
    block_visit(notes->kernel->body, fix_regions, &overruns);
    vec_each (view, notes->views) map_put(&b->context, &overruns.fixed, (*view)->base, *view);
    block_visit(notes->kernel->body, mend_loop, &overruns);
}
