// Prints an optimised module as PTX.
#ifndef TILECC_PTX_PTX_H
#define TILECC_PTX_PTX_H

#include "ir/module.h"
#include "target/target.h"

const char *ptx_print(Ir *ir, const Module *module, const Target *target);

#endif
