// Copying a function for one variant.
#include "ir/function.h"

#include "base/integer.h"
#include "ir/facts.h"
#include "ir/widen.h"

static Buffer *clone_buffer(Rewriter *rewriter, Buffer *original) {
    Context *context = rewriter->ir->context;
    Buffer *buffer = map_get(&rewriter->done, original);
    if (buffer) return buffer;
    buffer = duplicate(context, original, sizeof *original);
    map_put(context, &rewriter->done, original, buffer);
    buffer->type = rewrite_element_type(rewriter, original);
    for (int dim = 0; dim < buffer->rank; dim++) {
        buffer->shape[dim] = rewrite_index(rewriter, buffer->shape[dim]);
        if (buffer->strides[dim]) buffer->strides[dim] = rewrite_index(rewriter, buffer->strides[dim]);
    }
    if (buffer->base) buffer->base = clone_buffer(rewriter, buffer->base);
    if (buffer->pointer) buffer->pointer = rewrite_expr(rewriter, buffer->pointer);
    if (buffer->safe_value) buffer->safe_value = rewrite_expr(rewriter, buffer->safe_value);
    return buffer;
}

static Var *clone_var(Rewriter *rewriter, Fact fact) {
    const Var *original = fact.subject->var;
    Expr *done = map_get(&rewriter->done, fact.subject);
    if (done) return done->var;
    Var *var = var_in_range(rewriter->ir, original->name, original->kind, fact.subject->type, fact.min, fact.max,
                            fact.divisor);
    rewriter_bind(rewriter, original, var->expr);
    return var;
}

static Kernel *clone_kernel(Rewriter *rewriter, const Kernel *original) {
    Kernel *kernel = duplicate(rewriter->ir->context, original, sizeof *original);
    kernel->thread = clone_var(rewriter, (Fact){original->thread->expr, 0, original->threads - 1, 1});
    for (int axis = 0; axis < 3; axis++) {
        kernel->grid[axis] = rewrite_index(rewriter, original->grid[axis]);
        int64_t last = max64(min64(kernel->grid[axis]->max, INT32_MAX) - 1, 0);
        kernel->block[axis] = clone_var(rewriter, (Fact){original->block[axis]->expr, 0, last, 1});
    }
    kernel->body = rewrite_block(rewriter, original->body);
    return kernel;
}

static void tighten(Var *var, const Expr *value) {
    if (!dtype_is_integer(value->type) || value->min > var->expr->max || value->max < var->expr->min) return;
    var->expr->min = max64(var->expr->min, value->min);
    var->expr->max = min64(var->expr->max, value->max);
}

// The copy may know more of a value than the builder did. Nothing has read the new variables yet.
static void tighten_variables(Rewriter *rewriter, const Stmt *original, Stmt *stmt) {
    (void)rewriter;
    (void)original;
    if (stmt->kind == STMT_LET) tighten(stmt->var, stmt->value);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++) {
        Expr *index = stmt->parallel.vars[dim]->expr;
        index->max = min64(index->max, max64(stmt->parallel.extents[dim]->max, 1) - 1);
    }
}

Function *function_clone(Ir *ir, const Function *function, const Assumptions *assumptions) {
    Context *context = ir->context;
    Rewriter rewriter = {.ir = ir, .buffer = clone_buffer, .stmt = tighten_variables, .foreign = true};
    if (assumptions && assumptions->wide) widen_with(&rewriter);
    Function *clone = NEW(context, Function);
    *clone = (Function){.name = function->name, .at = function->at, .options = function->options};
    const int *divisors = assumptions ? assumptions->divisor : NULL;
    Facts facts = {0};
    vec_each (requirement, function->requirements)
        if (divisors) facts_learn(ir, &facts, requirement->condition);
    for (int i = 0; i < function->symbols.count; i++) {
        Fact fact = facts_about(facts, function->symbols.items[i]->expr);
        if (divisors) fact.divisor *= divisors[i] / gcd64(divisors[i], fact.divisor);
        vec_push(context, &clone->symbols, clone_var(&rewriter, fact));
    }
    vec_each (parameter, function->parameters) {
        vec_push(context, &clone->parameters, *parameter);
        if (parameter->var)
            vec_last(clone->parameters).var = clone_var(&rewriter, facts_about(facts, parameter->var->expr));
    }
    vec_each (requirement, function->requirements) {
        vec_push(context, &clone->requirements, *requirement);
        vec_last(clone->requirements).condition = rewrite_expr(&rewriter, requirement->condition);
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
