// An integer expression seen as a sum of terms: the canonical form, and the way to reason about indices.
#ifndef TILECC_IR_LINEAR_H
#define TILECC_IR_LINEAR_H

#include "ir/expr.h"

enum { MAX_TERMS = 48 };

typedef struct {
    Expr *atom;
    int64_t factor;
} Term;

typedef struct {
    DType type;
    int count;
    int64_t constant;
    Term terms[MAX_TERMS];
} Linear;

// A very long sum is opened only in part: what is left stands as one atom.
void linear_of(Linear *sum, Expr *expr);
void linear_add(Linear *sum, Expr *expr, int64_t factor);

// Sorts the terms, and joins neighbouring digits of one number: x / 4 % 8 * 4 + x % 4 is x % 32.
Expr *linear_build(Ir *ir, Linear *sum);

// Saturating at the ends of int64.
void linear_range(const Linear *sum, int64_t *min, int64_t *max);

// Whether a - b is a constant, and which.
bool linear_difference(Expr *a, Expr *b, int64_t *difference);

// The expression without its constant term.
Expr *linear_split_constant(Ir *ir, Expr *expr, int64_t *constant);

// whole / place % extent, where an extent of 0 means no remainder is taken.
typedef struct {
    Expr *whole;
    int64_t place, extent;
} Piece;

// Any atom is a piece, if only of itself.
Piece piece_of(Expr *atom);

// By a positive constant. (divide.c)
Expr *linear_divide(Ir *ir, Expr *value, int64_t divisor);
Expr *linear_remainder(Ir *ir, Expr *value, int64_t divisor);

#endif
