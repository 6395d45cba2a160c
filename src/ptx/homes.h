// Finds the variables that need no register of their own.
//
// The middle end reads a register into a variable, and stores a variable into a register. Either is a move, unless the
// variable can live in that register for as long as it is used:
//
//     let a = total
//     let b = a * scale        =>        mul total, total, scale
//     total = b
#ifndef TILECC_PTX_HOMES_H
#define TILECC_PTX_HOMES_H

#include "ir/module.h"

// From each such Var to the one-element Buffer that it lives in.
Map find_homes(Ir *ir, const Entry *entry);

#endif
