// What lowering makes: code for single threads, and all that a launcher needs to know.
//
// Per-thread code has only lets, stores, control flow and instructions. Its only buffers are local ones of rank 1,
// which may be views of one another (a float16 array seen as uint32 words, say): every access to another memory is an
// instruction. Its variables are bound in it, or are VAR_SPECIAL, or are the entry's arguments.
#ifndef TILECC_IR_MODULE_H
#define TILECC_IR_MODULE_H

#include "base/log.h"
#include "ir/function.h"
#include "target/tensor_map.h"

// A tensor map whose address, sizes and strides are filled in at launch. Innermost dimension first.
typedef struct {
    TensorMapFields fields; // all the rest
    Expr *sizes[TENSOR_MAP_RANK];
    Expr *strides[TENSOR_MAP_RANK - 1]; // in bytes
} TensorMapRecipe;

// From a CALL_TENSOR_MAP's arguments: the type, the rank, the tensor's place, then for each dimension the sizes, the
// strides in bytes, the box and the element strides, and last the interleave, swizzle, L2 promotion and fill as the
// driver numbers them.
TensorMapRecipe recipe_of_call(Expr *const *args);

typedef enum {
    ARGUMENT_SCALAR,     // var is one of the function's scalar parameters or symbols, or is derived
    ARGUMENT_POINTER,    // var holds the global address of tensor `parameter`
    ARGUMENT_TENSOR_MAP, // var holds the generic address of a map of tensor `parameter`, passed by value
    ARGUMENT_COUNTERS,   // var holds the address of COUNTER_BYTES that are zero, but for a grid barrier's first word
    ARGUMENT_SCRATCH,    // var holds the address of the entry's scratch_bytes, which hold nothing
    ARGUMENT_LOG,        // var holds the global address of the log: see base/log.h
    ARGUMENT_MESSAGES,   // var holds how many messages the log's reader knows before the module's own
    ARGUMENT_TRACE,      // var holds the global address of the trace: see base/trace.h
} ArgumentKind;

enum { COUNTER_BYTES = 1024 };

typedef struct {
    ArgumentKind kind;
    Var *var;
    int parameter;
    const TensorMapRecipe *map;
} Argument;

// The name of the VAR_SPECIAL (uint32) that holds the address of the block's shared memory, a multiple of 1024.
#define SHARED_SYMBOL "tilecc_shared"

typedef struct {
    int id; // from 1
    const Buffer *buffer;
    int64_t offset, bytes;
    bool is_plain; // only the instructions that name this slot can read it
} SharedSlot;

// An array that the middle end could not keep in registers. A VAR_SPECIAL of this name holds its local address.
typedef struct {
    const char *symbol;
    int64_t bytes;
} LocalArray;

// An int32 that is the same for a whole launch, and that the launcher works out, so that no block has to divide for it.
typedef struct {
    Var *var;
    Expr *value; // of the function's scalars and symbols, of `offered`, and of earlier ones
} Derived;

typedef struct {
    Var *offered; // the blocks that the launcher would start
    Vec(Derived) values;
    Expr *blocks; // those that it is to start instead, which are no more; or NULL
} Derivation;

typedef struct {
    const char *name; // a PTX identifier
    Position at;
    Vec(Argument) arguments;
    Expr *grid[3]; // expressions of the function's scalar parameters and symbols
    int cluster[3];
    int threads;
    int64_t shared_bytes;
    Vec(SharedSlot) shared;
    Vec(LocalArray) local_arrays;
    int min_blocks;     // for .minnctapersm; 0 for none
    bool wants_blocks;  // it was given fewer warps, and counts on more resident blocks to make up for them
    bool persistent;    // grid[0] counts work: launch that many blocks or as many as are resident at once, if fewer
    bool cooperative;   // all blocks must be resident at once
    bool overlaps;      // it may start before the kernel before it in the stream has ended
    bool waits_by_hand; // ... and the user has placed the wait
    bool fills_card;    // a persistent one that is launched on every SM, even if fewer would need no more waves
    Derivation derivation;
    int64_t scratch_bytes;
    Block body;
} Entry;

typedef struct {
    const Function *function;
    Vec(Entry *) entries;
    Vec(bool) written;        // by parameter: whether any kernel may write it
    Vec(const char *) notes;  // what the middle end could not do well, for the report
    Vec(const char *) tables; // PTX that declares the constants of the user's C++
    Vec(LogMessage) messages; // what the entries may write to the log
    int64_t trace_bytes;      // of all the entries' tracks, if it is profiled
} Module;

// A uint32 that ptxas cannot evaluate, since only the launch gives it: the bytes of shared memory. It is below 2^31,
// and is zero only in a kernel that has none.
Expr *opaque_size(Ir *ir);

// Whether ptxas is told not to unroll a loop of per-thread code.
bool loop_stays_rolled(const Stmt *loop);

#endif
