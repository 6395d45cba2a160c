// Finds what a function does besides reading and writing its tensor parameters.
//
// A caller that keeps books on memory, as PyTorch does, needs to know which of the tensors behind `T.ptr` parameters
// may be written, and whether the kernel reaches memory by address at all. A pointer counts as written unless every
// write by address is seen to start from some other parameter.
#include "api/kernel.h"

#include "analysis/uses.h"

typedef struct {
    Ir *ir;
    Program *program;
    const Function *function;
    Map seen;
} Search;

// The parameter that is this variable, or every pointer if it is NULL.
static void mark_written(const Search *search, const Var *var) {
    for (int i = 0; i < search->function->parameters.count; i++) {
        Slot *slot = &search->program->slots[i];
        if (slot->is_pointer && (!var || search->function->parameters.items[i].var == var)) slot->is_written = true;
    }
}

// A variable that the kernel has bound may hold any pointer.
static void mark_sources(Search *search, Expr *address) {
    if (dtype_bits(address->type) != 64 || map_get(&search->seen, address)) return;
    map_put(search->ir->context, &search->seen, address, address);
    if (address->op == EXPR_VAR && address->var->kind == VAR_ARGUMENT) mark_written(search, address->var);
    if (address->op == EXPR_LOAD || (address->op == EXPR_VAR && address->var->kind == VAR_BOUND))
        mark_written(search, NULL);
    for (int i = 0; i < address->count; i++) mark_sources(search, address->args[i]);
}

static bool has_pointers(const Program *program) {
    for (int i = 0; i < program->parameter_count; i++)
        if (program->slots[i].is_pointer) return true;
    return false;
}

static void search_kernel(Search *search, const Kernel *kernel) {
    Program *program = search->program;
    Effects effects = block_effects(kernel->body);
    if (effects & EFFECT_OUTPUT) program->side_effects |= TILECC_PRINTS;
    if (effects & EFFECT_OPAQUE && has_pointers(program)) {
        program->side_effects |= TILECC_FOLLOWS_ADDRESSES;
        mark_written(search, NULL);
    }
    Uses uses = block_uses(search->ir, kernel->body);
    vec_each (use, uses) {
        Expr *address = buffer_root(use->buffer)->pointer;
        if (!address) continue;
        program->side_effects |= TILECC_FOLLOWS_ADDRESSES;
        if (use->writes || use->escapes) mark_sources(search, address);
    }
}

void describe_side_effects(Ir *ir, Program *program, const Function *function) {
    Search search = {ir, program, function, {0}};
    vec_each (kernel, function->kernels) search_kernel(&search, *kernel);
}
