// Lets a wgmma that the user's C++ starts go on after the call.
#ifndef TILECC_LOWER_IN_FLIGHT_H
#define TILECC_LOWER_IN_FLIGHT_H

#include "ir/stmt.h"

// `code` is a wrapper's PTX, and `marks` are the operands that its marks stand for. Returns the PTX to use instead. The
// output marks that are now updated in place have that role, and are written as input marks.
const char *accumulate_in_place(Context *context, const char *code, Operand *marks, int count);

#endif
