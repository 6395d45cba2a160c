// Arithmetic on sizes that outgrows int32.
//
// With int32 sizes m and n, `m * n` and `block * 1024 + i` mean what they do in Python, however large the tensors are.
// Working them out in 64 bits would slow every kernel for the sake of a few launches, so there are two variants.
//
// The builder's int32 ranges do not stop at the ends of the type: m * n lies in [0, 2^62]. That marks what may outgrow,
// and keeps the builder from folding anything that holds only if it does not. From those nodes comes one test on the
// launch's sizes, such as `m * n > 2^31 - 1 or (ceildiv(m * n, 1024) - 1) * 1024 + 1023 > 2^31 - 1`. If it is false,
// the function is copied as it is, with ranges that stop at int32. If it is true, the marked nodes become int64.
// A carried name may hold any such value, so its loads are marked too, and its variable becomes int64 with them.
#ifndef TILECC_IR_WIDEN_H
#define TILECC_IR_WIDEN_H

#include "ir/function.h"
#include "ir/walk.h"

// Planning rounds extents up to whole tiles, which must still fit.
enum { LONGEST_NARROW_EXTENT = INT32_MAX - (1 << 23) };

static inline bool may_outgrow(const Expr *expr) {
    return expr->type == TYPE_I32 && (expr->min < INT32_MIN || expr->max > INT32_MAX);
}

// The test, in terms of symbols and arguments. What is read from memory counts only through the sizes that it indexes.
// (outgrowth.c)
Expr *function_outgrowth(Ir *ir, const Function *function);

// Makes the rewriter, whose data it takes over, work out in int64 whatever may outgrow. Every expression keeps its
// type.
void widen_with(Rewriter *rewriter);

// An index, an extent or a size, as int64 if it needs that. For a rewriter that does not widen, the usual rewrite.
Expr *rewrite_index(Rewriter *rewriter, Expr *original);
DType rewrite_element_type(const Rewriter *rewriter, const Buffer *original);

#endif
