// What the rest of the compiler takes from a builder.
#ifndef TILECC_LANGUAGE_RESULT_H
#define TILECC_LANGUAGE_RESULT_H

#include "ir/function.h"
#include "tilecc/builder.h"

// NULL unless tilecc_builder_finish succeeded. It lives as long as the builder and is only ever read: work on a
// function_clone of it.
const Function *builder_function(const tilecc_builder *builder);

// The latest error, in the compiler's own terms.
const Fault *builder_fault(const tilecc_builder *builder);

#endif
