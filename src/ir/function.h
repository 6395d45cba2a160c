// A function: parameters, and the kernels that one call launches in order.
#ifndef TILECC_IR_FUNCTION_H
#define TILECC_IR_FUNCTION_H

#include "ir/stmt.h"

// Worker w along `axis` has coordinate w / stride % extent.
typedef struct {
    const char *name;
    Axis axis;
    int64_t extent, stride;
} MeshAxis;

typedef struct Kernel {
    Position at;
    Expr *grid[3]; // counted in blocks; expressions of symbols and arguments
    Var *block[3];
    int cluster[3]; // 1, 1, 1 without clusters
    int threads;    // in all: blocks are one-dimensional, and the builder cuts `thread` into the user's x, y and z
    Var *thread;
    Vec(MeshAxis) mesh;   // a mesh's grid and cluster lie along x
    int panel;            // T.use_swizzle: blocks run in panels this many rows high; 0 for none
    bool panel_by_column; // ... or columns wide
    int min_blocks;       // that should fit one SM; 0 if not given
    Block body;           // its on-chip buffers are those that it mentions
    struct KernelPlan *plan;
} Kernel;

// A tensor or a scalar.
typedef struct {
    Buffer *buffer;
    Var *var;
    bool is_output;    // made by T.empty
    bool is_listed;    // a tensor in the signature that `out_idx` makes an output
    bool is_workspace; // made by T.alloc_global: the launcher provides it, and callers never see it
} Parameter;

// Switches that hold for a whole compilation. Their names are in options.c.
typedef struct {
    bool fast_math;
    bool disable_fma;     // a product is rounded before it is added
    bool block_wide_sync; // T.sync_threads() waits for the whole block, even where only some threads run it
    bool disable_tma, disable_tma_store, disable_async_copy, disable_wgmma, disable_vectorize;
    bool disable_warp_specialization, disable_shared_reuse;
    bool disable_persistence, disable_multicast, disable_overlap, disable_turns, disable_loop_splitting;
    bool disable_stream_k, disable_extra_warps, disable_extra_stages;
    bool pdl;                  // every kernel overlaps the one before it, and lets the next one start
    bool disable_pdl;          // none does, not even within a function or with T.pdl_sync
    bool is_profiled;          // it records a trace; no switch of the user's sets this
    const char *compile_flags; // nvcc's, for the user's C++; or NULL
} Options;

// A T.assume about sizes and arguments. The launcher checks it, and every variant's symbols know what it says.
typedef struct {
    Expr *condition;
    Position at;
    const char *message; // for a rule of the language instead, or NULL
    bool is_implied;     // by the text of the function
} Requirement;

typedef struct Function {
    const char *name;
    Position at;
    Vec(Parameter) parameters;
    Vec(Var *) symbols; // each is a whole dimension or stride of some tensor parameter, or linear in one
    Vec(Requirement) requirements;
    Expr *outgrowth; // the builder's only: whether a launch needs the wide variant. See widen.h.
    Vec(Kernel *) kernels;
    Vec(const char *) sources; // C++ that defines the functions which CALL_EXTERN names
    Options options;
} Function;

// What one compiled variant takes for granted about its arguments. The launcher checks it.
typedef struct {
    const int *alignment; // by parameter: a power of two up to 16 that divides a tensor's address; NULL for all 16
    const int *divisor;   // by symbol: a power of two up to 32 that divides it; NULL for a copy that assumes nothing
    bool overlapping;     // some tensor that is written may share memory with another
    bool wide;            // some int32 arithmetic on sizes may outgrow its type
    bool empty;           // some tensor may have no elements, which no tensor map can describe
} Assumptions;

// A private copy in `ir`, whose symbols have the assumed divisors. The original, which must outlive it, is only read.
Function *function_clone(Ir *ir, const Function *function, const Assumptions *assumptions);

// The running block's rank in its cluster.
Expr *kernel_cluster_rank(Ir *ir, const Kernel *kernel);

static inline int kernel_cluster_size(const Kernel *kernel) {
    return kernel->cluster[0] * kernel->cluster[1] * kernel->cluster[2];
}

#endif
