// Tensor maps that a kernel describes itself, and what per-thread code hides from ptxas or asks of it.
#include "ir/module.h"

#include "base/integer.h"
#include "ir/walk.h"

#include <string.h>

enum { ANY_SIZE = 1024 }; // stands for a size or stride that only the launch knows

// The driver numbers the choices from 1, and each is twice the last.
static int bytes_for(const Expr *choice, int smallest) {
    return choice->max ? smallest << min64(choice->max - 1, 8) : 0;
}

TensorMapRecipe recipe_of_call(Expr *const *args) {
    int rank = (int)args[1]->max;
    Expr *const *sizes = args + 3, *const *strides = sizes + rank, *const *box = strides + rank,
                *const *steps = box + rank, *const *modes = steps + rank;
    TensorMapRecipe recipe = {.fields = {.type = (MapType)args[0]->max,
                                         .rank = rank,
                                         .interleave = bytes_for(modes[0], 16),
                                         .swizzle = bytes_for(modes[1], 32),
                                         .l2_promotion = bytes_for(modes[2], 64),
                                         .nan_fill = modes[3]->max}};
    for (int dim = 0; dim < rank; dim++) {
        recipe.sizes[dim] = sizes[dim];
        recipe.fields.sizes[dim] = expr_is_const(sizes[dim]) ? sizes[dim]->max : ANY_SIZE;
        recipe.fields.box[dim] = box[dim]->max;
        recipe.fields.element_strides[dim] = steps[dim]->max;
        if (!dim) continue;
        recipe.strides[dim - 1] = strides[dim];
        recipe.fields.strides[dim - 1] = expr_is_const(strides[dim]) ? strides[dim]->max : ANY_SIZE;
    }
    return recipe;
}

Expr *opaque_size(Ir *ir) {
    return var_new(ir, "%dynamic_smem_size", VAR_SPECIAL, TYPE_U32)->expr;
}

static bool synchronises(const Stmt *stmt) {
    const char *text = stmt->kind == STMT_INSTRUCTION ? stmt->instruction.text : "";
    return strstr(text, "bar") || strstr(text, "wgmma") || strstr(text, "tcgen05");
}

// Unrolling a loop that waits gains nothing, and costs ptxas time and the kernel registers.
bool loop_stays_rolled(const Stmt *loop) {
    return loop->loop.kind == LOOP_ROLLED || block_contains(loop->body, synchronises);
}
