// An integer expression seen as a sum of terms: the canonical form, and the way to reason about indices.
//
// A program promises that its int32 and int64 arithmetic does not overflow as written, and the canonical form is not
// what it wrote: (x - y) * 1000 becomes x * 1000 + y * -1000, and either term may overflow. That does no harm, as the
// hardware adds and multiplies modulo 2^32 and the total fits. Two rules keep it harmless.
//
// 1. Factors and constants are exact. (x - 3000000) * 1000 is not multiplied out, since -3e9 is no int32.
// 2. Only a whole sum is promised to fit. Before a part of one is divided, compared or widened, linear_part_fits must
//    show that it fits too. So (x - 1) / 4 is (x + 3) / 4 - 1 only where x + 3 cannot overflow.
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
    bool is_modular; // right only modulo the type's size, so nothing follows about its range or its quotients
    int count;
    int64_t constant;
    Term terms[MAX_TERMS];
} Linear;

// A very long sum is opened only in part: what is left stands as one atom.
void linear_of(Linear *sum, Expr *expr);
void linear_add(Linear *sum, Expr *expr, int64_t factor);

// Whether the canonical form can say it exactly.
bool linear_is_exact(const Linear *sum);

// Sorts the terms, and joins neighbouring digits of one number: x / 4 % 8 * 4 + x % 4 is x % 32.
Expr *linear_build(Ir *ir, Linear *sum);

// Saturating at the ends of int64.
void linear_range(const Linear *sum, int64_t *min, int64_t *max);

// Whether part / unit stays within the type wherever `whole` does. The part has some of its terms, and any constant.
bool linear_part_fits(const Linear *part, int64_t unit, const Linear *whole);

// Whether a - b is a constant, and which.
bool linear_difference(Expr *a, Expr *b, int64_t *difference);

// The expression without its constant term, or without as much of it as leaves something that cannot overflow.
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
