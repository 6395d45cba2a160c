// Calls of the user's C++: lowers their arguments for snippet.c.
#include "lower/extern.h"

#include "lower/locate.h"
#include "lower/snippet.h"
#include "plan/sync/sync.h"

#include <string.h>

typedef struct {
    Stmt *branch;
    unsigned uses;
} OpenBranch;

typedef struct {
    Snippets snippets;
    Vec(OpenBranch) branches;
} Externs;

static Externs *externs_of(Lowering *lowering) {
    const void *key = lowering->compilation->function;
    if (!map_get(&lowering->made, key))
        map_put(lowering->context, &lowering->made, key, NEW(lowering->context, Externs));
    return map_get(&lowering->made, key);
}

static SnippetArgument lower_registers(Lowering *lowering, Expr *place) {
    Buffer *buffer = place->buffer, *root = buffer_governor(buffer);
    Expr *bytes = expr_int(lowering->ir, 0);
    if (buffer->space == SPACE_LOCAL) {
        Expr *indices[MAX_RANK];
        for (int dim = 0; dim < buffer->rank; dim++) indices[dim] = lower_scalar(lowering, place->args[dim]);
        bytes = byte_offset(lowering, buffer, element_offset(lowering->ir, buffer, indices));
    }
    int64_t bits = buffer_elements(registers_of(lowering, root, root->type)) * dtype_bits(root->type);
    DType word = dtype_unsigned((int)max64(gcd64(bits, 32), 8));
    return (SnippetArgument){PASS_REGISTERS, buffer->type, bytes, registers_of(lowering, buffer, word)};
}

static SnippetArgument lower_argument(Lowering *lowering, Expr *argument) {
    bool is_barrier = argument->op == EXPR_LOAD && argument->buffer->arrivals;
    if (argument->op != EXPR_ADDRESS && !is_barrier) {
        SnippetArgument scalar = {PASS_SCALAR, argument->type, .value = lower_scalar(lowering, argument)};
        vec_each (held, lowering->entry->arguments)
            if (held->map && held->var->expr == scalar.value) scalar.passing = PASS_MAP;
        return scalar;
    }
    Buffer *buffer = argument->buffer;
    if (buffer->space > SPACE_SHARED) return lower_registers(lowering, argument);
    Expr *address = lower_place(lowering, expr_address(lowering->ir, buffer, argument->args)).address;
    if (buffer->space == SPACE_GLOBAL)
        return (SnippetArgument){PASS_GLOBAL, buffer->type, .value = expr_cast(lowering->ir, TYPE_U64, address)};
    Passing passing = is_barrier ? PASS_BARRIER : buffer->arrivals ? PASS_BARRIERS : PASS_SHARED;
    return (SnippetArgument){passing, buffer->type, .value = ix_sub(lowering->ir, address, lowering->shared)};
}

void lower_extern(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Snippet snippet = {.name = stmt->call.text};
    bool is_private = stmt->var != NULL; // what it gives stays in the thread, so every replica must make the call
    vec_each (argument, stmt->call.args) {
        vec_push(lowering->context, &snippet.arguments, lower_argument(lowering, *argument));
        is_private |= vec_last(snippet.arguments).local != NULL;
    }
    if (stmt->var) snippet.result = var_new(ir, stmt->var->name, VAR_BOUND, stmt->var->expr->type);
    Block *outer = enter_if(lowering, is_private ? expr_bool(ir, true) : effect_guard(lowering, NULL));
    snippet.stmt = block_add(ir, lowering->out, STMT_INSTRUCTION, stmt->at);
    snippet.stmt->instruction.text = "";
    leave(lowering, outer);
    Snippets *snippets = &externs_of(lowering)->snippets;
    vec_push(lowering->context, snippets, snippet);
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, snippet.result->expr));
}

Stmt *branch_on_externs(Lowering *lowering, unsigned uses) {
    Externs *externs = externs_of(lowering);
    Stmt *branch = block_if(lowering->ir, lowering->out, lowering->stmt->at, expr_bool(lowering->ir, false));
    vec_push(lowering->context, &externs->branches, (OpenBranch){branch, uses});
    return branch;
}

static unsigned used_by(const char *ptx) {
    static const char *const ASYNCHRONOUS[] = {"wgmma.mma_async", "cp.async.bulk", "cp.reduce.async.bulk",
                                               "tcgen05.mma", "tcgen05.cp"};
    unsigned used = barriers_named_in(ptx);
    for (int i = 0; i < COUNT_OF(ASYNCHRONOUS); i++)
        if (strstr(ptx, ASYNCHRONOUS[i])) used |= EXTERNS_USE_ASYNC_PROXY;
    return used;
}

void finish_externs(Lowering *lowering) {
    const Externs *externs = externs_of(lowering);
    if (!externs->snippets.count) return;
    splice_snippets(lowering->ir, lowering->module, lowering->target, externs->snippets);
    unsigned used = 0, fixed = lowering->kernel->plan->fixed_barriers;
    vec_each (snippet, externs->snippets) {
        used |= used_by(snippet->stmt->instruction.text);
        if (used & fixed)
            fail(lowering->context, snippet->stmt->at,
                 "%s may use named barrier %d, which the kernel needs for a vote or for ping-pong; give it a higher, "
                 "constant number",
                 snippet->name, __builtin_ctz(used & fixed));
    }
    vec_each (open, externs->branches) open->branch->value = expr_bool(lowering->ir, (used & open->uses) != 0);
}
