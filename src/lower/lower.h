// Lowering: turns a planned function into verified per-thread code. It decides nothing.
#ifndef TILECC_LOWER_LOWER_H
#define TILECC_LOWER_LOWER_H

#include "ir/module.h"
#include "plan/plan.h"

Module *lower_function(Compilation *compilation);

#endif
