// Copying a function for one variant.
#include "ir/function.h"

#include "base/integer.h"
#include "ir/walk.h"

static Buffer *clone_buffer(Rewriter *rewriter, Buffer *original) {
    Context *context = rewriter->ir->context;
    Buffer *buffer = map_get(&rewriter->done, original);
    if (buffer) return buffer;
    buffer = duplicate(context, original, sizeof *original);
    map_put(context, &rewriter->done, original, buffer);
    for (int dim = 0; dim < buffer->rank; dim++) {
        buffer->shape[dim] = rewrite_expr(rewriter, buffer->shape[dim]);
        if (buffer->strides[dim]) buffer->strides[dim] = rewrite_expr(rewriter, buffer->strides[dim]);
    }
    if (buffer->base) buffer->base = clone_buffer(rewriter, buffer->base);
    if (buffer->pointer) buffer->pointer = rewrite_expr(rewriter, buffer->pointer);
    if (buffer->safe_value) buffer->safe_value = rewrite_expr(rewriter, buffer->safe_value);
    return buffer;
}

static Var *clone_var(Rewriter *rewriter, const Var *original, int64_t max, int64_t divisor) {
    Expr *done = map_get(&rewriter->done, original->expr);
    if (done) return done->var;
    const Expr *old = original->expr;
    Var *var = var_in_range(rewriter->ir, original->name, original->kind, old->type, old->min, max, divisor);
    rewriter_bind(rewriter, original, var->expr);
    return var;
}

static Kernel *clone_kernel(Rewriter *rewriter, const Kernel *original) {
    Kernel *kernel = duplicate(rewriter->ir->context, original, sizeof *original);
    kernel->thread = clone_var(rewriter, original->thread, original->threads - 1, 1);
    for (int axis = 0; axis < 3; axis++) {
        kernel->grid[axis] = rewrite_expr(rewriter, original->grid[axis]);
        kernel->block[axis] = clone_var(rewriter, original->block[axis], max64(kernel->grid[axis]->max - 1, 0), 1);
    }
    kernel->body = rewrite_block(rewriter, original->body);
    return kernel;
}

Function *function_clone(Ir *ir, const Function *function, const Assumptions *assumptions) {
    Context *context = ir->context;
    Rewriter rewriter = {.ir = ir, .buffer = clone_buffer, .foreign = true};
    Function *clone = NEW(context, Function);
    *clone = (Function){.name = function->name, .at = function->at, .options = function->options};
    for (int i = 0; i < function->symbols.count; i++) {
        const Var *symbol = function->symbols.items[i];
        int64_t divisor = assumptions && assumptions->divisor ? assumptions->divisor[i] : 1;
        vec_push(context, &clone->symbols, clone_var(&rewriter, symbol, symbol->expr->max, divisor));
    }
    vec_each (parameter, function->parameters) {
        vec_push(context, &clone->parameters, *parameter);
        if (parameter->var)
            vec_last(clone->parameters).var = clone_var(&rewriter, parameter->var, parameter->var->expr->max, 1);
    }
    vec_each (parameter, clone->parameters)
        if (parameter->buffer) parameter->buffer = clone_buffer(&rewriter, parameter->buffer);
    vec_each (source, function->sources) vec_push(context, &clone->sources, *source);
    vec_each (kernel, function->kernels) vec_push(context, &clone->kernels, clone_kernel(&rewriter, *kernel));
    return clone;
}

Expr *kernel_cluster_rank(Ir *ir, const Kernel *kernel) {
    Expr *rank = expr_int(ir, 0);
    for (int axis = 2; axis >= 0; axis--)
        rank = ix_add(ir, ix_times(ir, rank, kernel->cluster[axis]),
                      ix_mod(ir, kernel->block[axis]->expr, kernel->cluster[axis]));
    return rank;
}
