// A call of the user's C++, as one inline instruction.
#ifndef TILECC_LOWER_SNIPPET_H
#define TILECC_LOWER_SNIPPET_H

#include "ir/module.h"
#include "target/target.h"

typedef enum {
    PASS_SCALAR,
    PASS_MAP,       // `value` is the address of a tensor map, which C++ takes by reference
    PASS_GLOBAL,    // a pointer: `value` is its address
    PASS_SHARED,    // a pointer: `value` counts bytes from the start of the block's shared memory
    PASS_BARRIERS,  // likewise, to mbarriers
    PASS_BARRIER,   // likewise, but a reference
    PASS_REGISTERS, // a pointer: `value` counts bytes into `local`
} Passing;

typedef struct {
    Passing passing;
    DType type; // of the value, or of the elements pointed to
    Expr *value;
    Buffer *local; // a whole array of rank 1, seen as unsigned integers of up to 32 bits
} SnippetArgument;

typedef struct {
    Stmt *stmt; // the instruction that it is to become
    const char *name;
    Vec(SnippetArgument) arguments;
    Var *result; // or NULL
} Snippet;

typedef Vec(Snippet) Snippets;

// Fills in their instructions, and adds to the module the tables that those read.
void splice_snippets(Ir *ir, Module *module, const Target *target, Snippets snippets);

#endif
