// A T.Layout on a global tensor, which says where in its memory each element lies, within one kernel.
//
// When the kernel ends, every access to the tensor becomes one to a flat view of it, and every copy becomes a loop.
#include "language/builder.h"

void reorder_tensor(Builder *b, Buffer *tensor, const Formula *formula) {
    bool matches = formula->kind == FORMULA_MEMORY && formula->rank == tensor->rank;
    if (!matches || memcmp(formula->shape, tensor->shape, sizeof(Expr *) * (size_t)tensor->rank))
        builder_refuse(b, "%s takes a T.Layout of its own shape", describe_buffer(b, tensor));
    Expr *elements = expr_const(&b->ir, TYPE_I64, 1);
    for (int d = 0; d < tensor->rank; d++) elements = ix_mul(&b->ir, elements, tensor->shape[d]);
    if (expr_is_const(elements)) elements = expr_int(&b->ir, elements->value.integer);
    Reordering reordering = {tensor, view_new(b, tensor, tensor->type, 1, &elements), formula};
    vec_push(&b->context, &scope_kernel(b)->reorderings, reordering);
}

typedef struct {
    Builder *builder;
    KernelNotes *notes;
} Reorderer;

static const Reordering *reordering_of(const Reorderer *reorderer, const Buffer *buffer) {
    const Reordering *found = NULL;
    vec_each (reordering, reorderer->notes->reorderings)
        if (reordering->tensor == buffer) found = reordering;
    return found;
}

// How many values a coordinate takes. One that rests on a run-time size is taken to grow with every index.
static Expr *span_of(Builder *b, const Formula *formula, Expr *output) {
    Rewriter last = {.ir = &b->ir};
    bool is_bounded = true;
    for (int d = 0; d < formula->rank; d++) {
        rewriter_bind(&last, formula->indices[d], ix_plus(&b->ir, formula->shape[d], -1));
        is_bounded &= expr_is_const(formula->shape[d]) || !expr_mentions(&b->ir, output, formula->indices[d]);
    }
    if (is_bounded || output->max < UINT16_MAX) return expr_int(&b->ir, output->max + 1);
    return ix_plus(&b->ir, rewrite_expr(&last, output), 1);
}

// -1, which lies outside the flat view too, for an element outside the tensor.
static Expr *offset_of(Builder *b, const Reordering *reordering, Expr *const *indices) {
    Ir *ir = &b->ir;
    const Formula *formula = reordering->formula;
    Rewriter rewriter = {.ir = ir};
    Expr *inside = expr_bool(ir, true), *offset = expr_const(ir, reordering->flat->shape[0]->type, 0);
    for (int d = 0; d < formula->rank; d++) {
        rewriter_bind(&rewriter, formula->indices[d], indices[d]);
        inside = ix_and(ir, inside, ix_within(ir, indices[d], formula->shape[d]));
    }
    vec_each (output, formula->outputs)
        offset = ix_add(ir, ix_mul(ir, offset, span_of(b, formula, *output)), rewrite_expr(&rewriter, *output));
    return expr_select(ir, inside, offset, expr_const(ir, offset->type, -1));
}

static Expr *reorder_node(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Reorderer *reorderer = rewriter->data;
    const Reordering *reordering =
        expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS ? reordering_of(reorderer, expr->buffer) : NULL;
    if (!reordering) return NULL;
    Expr *offset = offset_of(reorderer->builder, reordering, args);
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, reordering->flat, &offset);
}

static void reorder_stmt(Stmt *stmt, void *data) {
    Rewriter *rewriter = data;
    const Reorderer *reorderer = rewriter->data;
    const Copy *copy = &stmt->copy;
    if (stmt->kind == STMT_COPY &&
        (reordering_of(reorderer, copy->source.buffer) || reordering_of(reorderer, copy->target.buffer))) {
        if (copy->mode != COPY_PLAIN || copy->im2col.kernel)
            fail(&reorderer->builder->context, stmt->at, "a tensor that has a layout can be copied only by T.copy");
        copy_to_parallel(reorderer->builder, stmt);
    }
    rewrite_operands(rewriter, stmt);
}

void reorder_accesses(Builder *b, KernelNotes *notes) {
    vec_each (reordering, notes->reorderings)
        reordering->flat->safe_value = map_get(&notes->safe_values, reordering->tensor);
    Reorderer reorderer = {b, notes};
    block_visit(notes->kernel->body, reorder_stmt, &(Rewriter){.ir = &b->ir, .node = reorder_node, .data = &reorderer});
}
