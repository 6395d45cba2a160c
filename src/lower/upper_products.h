// Keeps the user's own PTX from the fault of ptxas with 32-bit mul.hi.
#ifndef TILECC_LOWER_UPPER_PRODUCTS_H
#define TILECC_LOWER_UPPER_PRODUCTS_H

#include "base/context.h"

// The same statements, without their comments, and with each 32-bit mul.hi and mad.hi written by way of mul.wide.
const char *without_upper_products(Context *context, const char *ptx);

#endif
