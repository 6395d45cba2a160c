// Loads ahead the small parts of tensors that a pipelined loop reads in place.
//
// A scale that is read where it is needed costs a trip to memory in every iteration, and nothing runs meanwhile:
//
//     for k in T.Pipelined(steps):                         for k in T.Pipelined(steps):
//         T.copy(W[0, k * 64], w)                              T.copy(W[0, k * 64], w)
//                                                  =>          T.copy(S[k, 0:128], S_staged)
//         for n, j in T.Parallel(128, 64):                     for n, j in T.Parallel(128, 64):
//             d[n, j] = w[n, j] * S[k, n]                          d[n, j] = w[n, j] * S_staged[n]
//
// As a copy, the scheduler gives it stages like any other load. A copy reads zeros outside the tensor, as the loop
// would.
#include "ir/linear.h"
#include "plan/memory/memory.h"
#include "plan/select/select.h"

enum { LEAST_REUSE = 8, MOST_BYTES = 2048, SLOT_BYTES = 128 };

typedef struct {
    Planner *planner;
    const Stmt *pipeline;
    int64_t room; // in shared memory
} Stager;

static bool mentions_any(Ir *ir, Expr *expr, const Parallel *loop) {
    for (int dim = 0; dim < loop->rank; dim++)
        if (expr_mentions(ir, expr, loop->vars[dim])) return true;
    return false;
}

// Parts an index into a corner that is known before the loop, and an offset from it. False if it has other terms.
static bool split_index(Planner *planner, const Stmt *loop, Expr *index, Expr **corner, Expr **offset) {
    Ir *ir = planner->ir;
    const Parallel *parallel = &loop->parallel;
    if (index->uses & (USES_MEMORY | USES_THREAD)) return false;
    Linear sum;
    linear_of(&sum, index);
    *offset = expr_const(ir, index->type, 0);
    for (int i = 0; i < sum.count; i++)
        if (mentions_any(ir, sum.terms[i].atom, parallel))
            *offset = ix_add(ir, *offset, ix_times(ir, sum.terms[i].atom, sum.terms[i].factor));
    *corner = ix_sub(ir, index, *offset);
    return (*offset)->min == 0 && (*offset)->max < MOST_BYTES * 8 && (*corner)->newest < parallel->vars[0]->expr->id &&
           is_uniform(planner->uniformity, *corner, loop->group);
}

// Its rows must be whole aligned vectors, or no asynchronous copy could move it.
static bool is_worth_staging(const Stager *stager, const Stmt *loop, const Region *box) {
    Ir *ir = stager->planner->ir;
    const Buffer *tensor = box->buffer;
    int last = tensor->rank - 1, bits = dtype_bits(tensor->type);
    double iterations = 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) iterations *= (double)loop->parallel.extents[dim]->max;
    bool moves = false, is_aligned = expr_is(tensor->strides[last], 1) && is_multiple(tensor->shape[last], bits, 16) &&
                                     is_multiple(box->origin[last], bits, 16) &&
                                     is_multiple(box->extent[last], bits, 16);
    for (int dim = 0; dim <= last; dim++) {
        moves |= box->origin[dim]->newest >= stager->pipeline->var->expr->id;
        is_aligned &= dim == last || is_multiple(tensor->strides[dim], bits, 16);
    }
    const BufferPlan *facts = buffer_plan(ir, box->buffer);
    return moves && is_aligned && facts->alignment == 16 && !facts->written && !tensor->safe_value &&
           !buffer_root(box->buffer)->pointer && (double)region_elements(box) * LEAST_REUSE <= iterations &&
           region_elements(box) * bits <= INT64_C(8) * MOST_BYTES;
}

typedef struct {
    Expr *read, *staged;
} Replacement;

static Expr *replace_read(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    const Replacement *replacement = rewriter->data;
    return expr == replacement->read ? replacement->staged : NULL;
}

static void rewrite_in(Stmt *stmt, void *rewriter) {
    rewrite_operands(rewriter, stmt);
}

static void stage_read(Stager *stager, const Use *use, Block *out) {
    Planner *planner = stager->planner;
    Ir *ir = planner->ir;
    Region box = {.buffer = use->buffer};
    Expr *offsets[MAX_RANK], *offset;
    for (int dim = 0, rank = 0; dim < box.buffer->rank; dim++) {
        if (!split_index(planner, use->loop, use->element->args[dim], &box.origin[dim], &offset)) return;
        box.extent[dim] = expr_int(ir, offset->max + 1);
        if (offset->max) offsets[rank++] = offset;
    }
    if (!is_worth_staging(stager, use->loop, &box)) return;
    Buffer *staged = buffer_for_region(planner, &box, SPACE_SHARED, box.buffer->type, "staged");
    squeezed_extents(&box, staged->shape);
    int64_t bytes = (round_up(shared_bytes_of(staged), SLOT_BYTES) + 16) * stager->pipeline->loop.stages + SLOT_BYTES;
    if (bytes > stager->room) return;
    stager->room -= bytes;
    buffer_plan(ir, staged)->alignment = 16;
    add_copy(planner, out, use->stmt->at, box, region_whole(ir, staged));
    Replacement replacement = {use->element, expr_load(ir, staged, offsets)};
    block_visit(use->loop->body, rewrite_in, &(Rewriter){.ir = ir, .node = replace_read, .data = &replacement});
    note(planner, "copy", use->stmt->at, "what this reads of `%s` is loaded ahead, into shared memory",
         box.buffer->name);
}

static bool first_read(Uses uses, const Map *tried, const Use **found) {
    vec_each (use, uses) {
        *found = use;
        if (use->buffer->space == SPACE_GLOBAL && use->element->op == EXPR_LOAD && !map_get(tried, use->element))
            return true;
    }
    return false;
}

static bool is_load(const Stmt *stmt) {
    return stmt->kind == STMT_COPY && stmt->copy.source.buffer->space == SPACE_GLOBAL &&
           stmt->copy.target.buffer->space == SPACE_SHARED;
}

static void stage_in_pipeline(Stmt *pipeline, void *data) {
    Stager *stager = data;
    Planner *planner = stager->planner;
    if (pipeline->kind != STMT_FOR || pipeline->loop.kind != LOOP_PIPELINED || pipeline->loop.stages < 2 ||
        !block_contains(pipeline->body, is_load))
        return;
    stager->pipeline = pipeline;
    Block body = {0};
    vec_each (stmt, pipeline->body) {
        Map tried = {0};
        const Use *use;
        while ((*stmt)->kind == STMT_PARALLEL && first_read(stmt_uses(planner->ir, *stmt), &tried, &use)) {
            map_put(planner->context, &tried, use->element, use->element);
            stage_read(stager, use, &body);
        }
        add_stmt(planner, &body, *stmt);
    }
    pipeline->body = body;
}

static bool is_pipeline(const Stmt *stmt) {
    return stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_PIPELINED;
}

void plan_staged_reads(Planner *planner) {
    if (planner->by_hand || planner->kernel->mesh.count || planner->restraint.fewer_stages ||
        !block_contains(planner->kernel->body, is_pipeline))
        return;
    Stager stager = {planner, .room = planner->target->shared_limit - estimate_shared_bytes(planner) - 1024};
    block_visit(planner->kernel->body, stage_in_pipeline, &stager);
}
