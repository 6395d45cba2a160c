// Calls of the user's C++: lowers their arguments for snippet.c.
#include "lower/locate.h"
#include "lower/lowering.h"
#include "lower/snippet.h"

static SnippetArgument lower_argument(Lowering *lowering, Expr *argument) {
    if (argument->op != EXPR_ADDRESS) {
        SnippetArgument scalar = {.type = argument->type, .value = lower_scalar(lowering, argument)};
        vec_each (held, lowering->entry->arguments) scalar.is_map |= held->map && held->var->expr == scalar.value;
        return scalar;
    }
    Buffer *buffer = argument->buffer, *root = buffer_root(buffer);
    if (buffer->space != SPACE_LOCAL)
        return (SnippetArgument){buffer->type, true, generic_address(lowering, argument), .local = NULL};

    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < buffer->rank; dim++) indices[dim] = lower_scalar(lowering, argument->args[dim]);
    Expr *bytes = byte_offset(lowering, buffer, element_offset(lowering->ir, buffer, indices));
    DType word = dtype_unsigned((int)max64(gcd64(buffer_elements(root) * dtype_bits(root->type), 32), 8));
    return (SnippetArgument){buffer->type, true, bytes, .local = registers_of(lowering, buffer, word)};
}

void lower_extern(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Options *options = &lowering->compilation->function->options;
    Snippet snippet = {
        .at = stmt->at, .name = stmt->call.text, .fuses = !options->disable_fma, .flags = options->compile_flags};
    bool is_private = stmt->var != NULL; // what it gives stays in the thread, so every replica must make the call
    vec_each (argument, stmt->call.args) {
        vec_push(lowering->context, &snippet.arguments, lower_argument(lowering, *argument));
        is_private |= vec_last(snippet.arguments).local != NULL;
    }
    if (stmt->var) snippet.result = var_new(ir, stmt->var->name, VAR_BOUND, stmt->var->expr->type);
    SnippetCache *cache = map_get(&lowering->made, lowering->compilation->function);
    if (!cache)
        map_put(lowering->context, &lowering->made, lowering->compilation->function,
                cache = NEW(lowering->context, SnippetCache));

    Block *outer = enter_if(lowering, is_private ? expr_bool(ir, true) : effect_guard(lowering, NULL));
    block_add(ir, lowering->out, STMT_INSTRUCTION, stmt->at)->instruction =
        snippet_instruction(ir, lowering->module, lowering->target, &snippet, cache);
    leave(lowering, outer);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, snippet.result->expr));
}
