// Joins conditions that differ only by constants: of `i < n`, `i + 1 < n` and `i + 2 < n`, the last implies the rest.
#ifndef TILECC_IR_CONDITIONS_H
#define TILECC_IR_CONDITIONS_H

#include "ir/expr.h"

// The condition that holds just when all of these do, if they are one test against a bound; else NULL.
Expr *holds_in_all(Ir *ir, Expr *const *conditions, int count);

// A condition that holds if any of these does, and seldom otherwise.
Expr *holds_in_some(Ir *ir, Expr *const *conditions, int count);

#endif
