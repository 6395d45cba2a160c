// Parallel loops: making them, and bringing a nest of them into the one form that planning takes.
#include "language/builder.h"

Stmt *parallel_add(Builder *b, int rank, Expr *const *extents) {
    Stmt *stmt = scope_add(b, STMT_PARALLEL);
    stmt->parallel.rank = rank;
    for (int d = 0; d < rank; d++) {
        stmt->parallel.extents[d] = extents[d];
        stmt->parallel.vars[d] = var_counting(&b->ir, "i", extents[d]);
    }
    return stmt;
}

Stmt *parallel_over(Builder *b, const Region *region, Expr **place) {
    Buffer *buffer = region->buffer;
    Expr *extents[MAX_RANK] = {expr_int(&b->ir, 1)}, *indices[MAX_RANK];
    int dims[MAX_RANK], rank = 0;
    for (int d = 0; d < buffer->rank; d++) {
        indices[d] = region->origin[d];
        if (expr_is(region->extent[d], 1) && !expr_is(buffer->shape[d], 1)) continue;
        extents[rank] = region->extent[d];
        dims[rank++] = d;
    }
    Stmt *stmt = parallel_add(b, (int)max64(rank, 1), extents);
    for (int i = 0; i < rank; i++) indices[dims[i]] = ix_add(&b->ir, indices[dims[i]], stmt->parallel.vars[i]->expr);
    *place = expr_address(&b->ir, buffer, indices);
    stmt->parallel.over_region = true;
    return stmt;
}

void parallel_to_serial(Builder *b, Stmt *stmt, LoopKind innermost) {
    Parallel loop = stmt->parallel;
    Block body = stmt->body;
    for (int d = 0; d < loop.rank; d++) {
        if (d) stmt = block_add(&b->ir, &stmt->body, STMT_FOR, stmt->at);
        *stmt = (Stmt){.kind = STMT_FOR, .at = stmt->at, .var = loop.vars[d], .value = loop.extents[d]};
    }
    stmt->loop.kind = expr_is_const(stmt->value) ? innermost : LOOP_SERIAL;
    stmt->body = body;
}

// What a block does to memory.
typedef struct {
    Builder *builder;
    Map written; // by root
    bool writes_local, writes_variable, writes_other, uses_fragment, reads_written;
} Traffic;

static void note_node(Expr *expr, void *data) {
    Traffic *traffic = data;
    if (expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) return;
    Buffer *root = buffer_root(expr->buffer);
    traffic->uses_fragment |= root->space == SPACE_FRAGMENT;
    if (expr->op == EXPR_LOAD) {
        traffic->reads_written |= map_get(&traffic->written, root) != NULL;
    } else {
        map_put(&traffic->builder->context, &traffic->written, root, root);
        bool *kind = root->space == SPACE_LOCAL ? &traffic->writes_local : &traffic->writes_other;
        *(root->is_variable ? &traffic->writes_variable : kind) = true;
    }
}

static void note_expr(Expr **slot, void *data) {
    expr_visit(&((Traffic *)data)->builder->ir, *slot, USES_MEMORY, note_node, data);
}

static void note_stmt(Stmt *stmt, void *data) {
    ((Traffic *)data)->writes_other |= is_call(stmt, CALL_PRINT) || stmt->kind == STMT_COPY;
    if (stmt->kind == STMT_COPY) {
        Buffer *root = buffer_root(stmt->copy.target.buffer);
        map_put(&((Traffic *)data)->builder->context, &((Traffic *)data)->written, root, root);
    }
    stmt_each_expr(stmt, note_expr, data);
}

// An inner loop joins the outer when only lets and assumptions come before it, which can move inside unnoticed.
static bool can_merge(const Scope *scope, const Traffic *whole) {
    const Stmt *outer = scope->stmt, *inner = outer->body.count ? vec_last(outer->body) : NULL;
    if (!inner || inner->kind != STMT_PARALLEL || inner->parallel.layout) return false;
    if (outer->parallel.rank + inner->parallel.rank > MAX_RANK) return false;
    for (int d = 0; d < inner->parallel.rank; d++)
        if (inner->parallel.extents[d]->uses && inner->parallel.extents[d]->newest >= scope->first_id) return false;
    Traffic traffic = *whole;
    traffic.reads_written = false;
    for (int i = 0; i < outer->body.count - 1; i++) {
        Stmt *stmt = outer->body.items[i];
        if (stmt->kind != STMT_LET && !is_call(stmt, CALL_ASSUME)) return false;
        stmt_each_expr(stmt, note_expr, &traffic);
    }
    return !traffic.reads_written;
}

static void merge(Builder *b, Stmt *outer) {
    const Stmt *inner = outer->body.items[--outer->body.count];
    Parallel *loop = &outer->parallel;
    for (int d = 0; d < inner->parallel.rank; d++, loop->rank++) {
        loop->vars[loop->rank] = inner->parallel.vars[d];
        loop->extents[loop->rank] = inner->parallel.extents[d];
    }
    if (!loop->coalesced_width) loop->coalesced_width = inner->parallel.coalesced_width;
    block_append(&b->ir, &outer->body, inner->body);
}

static void serialise(Stmt *stmt, void *b) {
    if (stmt->kind == STMT_PARALLEL) parallel_to_serial(b, stmt, LOOP_SERIAL);
}

// Every thread fills its own locals, and every thread gets what a single iteration leaves in its variables.
static bool is_each_threads(const Parallel *loop, const Traffic *traffic) {
    bool is_single = true;
    for (int d = 0; d < loop->rank; d++) is_single &= expr_is(loop->extents[d], 1);
    if (traffic->writes_other) return false;
    return is_single ? traffic->writes_local || traffic->writes_variable
                     : traffic->writes_local && !traffic->uses_fragment;
}

typedef struct {
    Builder *builder;
    const Parallel *loop;
} Sharing;

// Each thread would fill only the elements whose iterations it happens to run.
static void refuse_shared_out_local(Stmt *stmt, void *data) {
    const Sharing *sharing = data;
    Builder *b = sharing->builder;
    Expr *target = stmt->kind == STMT_STORE ? stmt->store.target : NULL;
    if (target && notes_of(b, buffer_root(target->buffer))->is_iterations) return;
    for (int d = 0; target && target->buffer->space == SPACE_LOCAL && d < sharing->loop->rank; d++)
        for (int i = 0; i < target->count; i++)
            if (!(target->args[i]->uses & USES_MEMORY) && sharing->loop->vars[d]->expr->max &&
                expr_mentions(&b->ir, target->args[i], sharing->loop->vars[d]))
                fail(&b->context, stmt->at,
                     "the iterations of a loop over a fragment are shared out among the threads, so they cannot fill "
                     "%s, of "
                     "which each thread has its own; use T.serial, or make it a fragment",
                     describe_buffer(b, target->buffer));
}

void parallel_close(Builder *b, const Scope *scope) {
    Stmt *stmt = scope->stmt;
    if (scope->continued) { // a loop of one trip gives `continue` something to end
        Block body = stmt->body;
        stmt->body = (Block){0};
        block_for(&b->ir, &stmt->body, stmt->at, "once", expr_int(&b->ir, 1), LOOP_UNROLLED)->body = body;
    }
    Traffic traffic = {.builder = b};
    block_visit(stmt->body, note_stmt, &traffic);
    if (can_merge(scope, &traffic)) merge(b, stmt);
    block_visit(stmt->body, serialise, b);
    if (traffic.uses_fragment && !scope->loop_layout && !scope_in_parallel(b))
        block_visit(stmt->body, refuse_shared_out_local, &(Sharing){b, &stmt->parallel});
    if (is_each_threads(&stmt->parallel, &traffic))
        parallel_to_serial(b, stmt, LOOP_VECTORIZED);
    else if (scope->loop_layout)
        stmt->parallel.layout = formula_for_threads(b, scope->loop_layout, stmt->parallel.rank, stmt->parallel.extents);
    else if (traffic.uses_fragment)
        gather_serially(b, stmt);
}
