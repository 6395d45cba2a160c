// Prints an optimised module as PTX.
//
// It decides nothing, so besides constants and variables an expression may by now only be:
// - EXPR_INSTRUCTION. Its text is an opcode, which the result and the args follow; or else it is a pattern, with $0
//   for the result and $1, $2, ... for the args, which writes the result last;
// - EXPR_LOOKUP, with a 32-bit index that is in range;
// - EXPR_SELECT, which branches: args[1] is long and seldom wanted, and is worked out only when it is;
// - a base plus a constant, as a memory operand;
// - a load or an address of a one-element buffer, which is a register.
// A type says only how wide the register is, and how a constant is written. What an enclosing block has worked out is
// not worked out again.
#ifndef TILECC_PTX_PTX_H
#define TILECC_PTX_PTX_H

#include "ir/module.h"
#include "target/target.h"

const char *ptx_print(Ir *ir, const Module *module, const Target *target);

#endif
