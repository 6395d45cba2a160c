// A call of the user's C++, as one inline instruction.
#ifndef TILECC_LOWER_SNIPPET_H
#define TILECC_LOWER_SNIPPET_H

#include "ir/module.h"
#include "target/target.h"

typedef struct {
    DType type;      // of the value, or of the elements pointed to
    bool is_pointer; // if so, `value` is a generic address, or else a number of bytes into `local`
    Expr *value;
    Buffer *local; // a whole local array of rank 1, seen as unsigned integers of up to 32 bits; or NULL
    bool is_map;   // `value` is the address of a tensor map, which C++ takes by reference
} SnippetArgument;

// Calls that differ only in their operands are compiled once. A zeroed one is empty.
typedef Vec(struct CompiledSnippet) SnippetCache;

typedef struct {
    Position at;
    const char *name;
    Vec(SnippetArgument) arguments;
    Var *result;       // or NULL
    bool fuses;        // its products and sums may be contracted
    const char *flags; // nvcc's, or NULL
} Snippet;

// Adds to the module the tables that the instruction reads.
Instruction snippet_instruction(Ir *ir, Module *module, const Target *target, const Snippet *snippet,
                                SnippetCache *cache);

#endif
