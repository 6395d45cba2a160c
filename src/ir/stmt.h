// Structured statements, at the level of tiles and of single threads.
//
// The builder makes tile-level code, which every thread of a block runs together in program order. Planning rewrites
// it in the same terms. Lowering leaves per-thread code: see module.h.
#ifndef TILECC_IR_STMT_H
#define TILECC_IR_STMT_H

#include "ir/buffer.h"

typedef struct Stmt Stmt;
typedef Vec(Stmt *) Block;

typedef enum {
    STMT_LET,      // var = value, visible to the end of its block
    STMT_STORE,    // store.target = value, which has the buffer's type
    STMT_IF,       // if value: body, else: otherwise
    STMT_FOR,      // for var from 0 to value - 1: body. value reads no memory.
    STMT_FOREVER,  // body, until it breaks. `while c` begins with `if not c: break`.
    STMT_BREAK,    // of the innermost STMT_FOR or STMT_FOREVER
    STMT_CONTINUE, // likewise
    STMT_RETURN,   // the thread exits
    STMT_PARALLEL, // after the pass "loops", holds no tile operation; directly nested parallel loops are one
    STMT_COPY,     // planning puts in `body` the loop that does it, unless special instructions will
    STMT_GEMM,
    STMT_REDUCE,
    STMT_SCAN,
    STMT_CALL,        // var, if not NULL, takes the result
    STMT_INSTRUCTION, // per-thread code only
} StmtKind;

typedef struct {
    Expr *target;     // an EXPR_ADDRESS
    bool accumulates; // an update of a reducer, made once for each iteration of a parallel loop
} Store;

// LOOP_ROLLED is for per-thread code: a cold loop, or what is left of an unrolled one, which is not to be unrolled.
typedef enum { LOOP_SERIAL, LOOP_UNROLLED, LOOP_VECTORIZED, LOOP_PIPELINED, LOOP_ROLLED } LoopKind;

typedef struct {
    LoopKind kind;
    int stages;
    bool has_ragged_ends; // its first and last iterations are lowered apart, so that the others meet no edge
} Loop;

typedef struct {
    int rank;
    Var *vars[MAX_RANK];
    Expr *extents[MAX_RANK]; // they read no memory, and may be known only at run time
    int coalesced_width;     // 0 if not given
    bool over_region;        // it stands for a fill or an atomic on a region, and was not written as a loop
    const Layout *layout;    // which thread runs each iteration: the user's, or else chosen by planning
    bool is_cold;            // planning's fallback for rare tiles, which is kept short and not fast
    bool is_paced;           // planning's: registers are short, so ptxas may interleave only a few iterations at a time
    struct LoopPlan *plan;
} Parallel;

typedef enum {
    COPY_PLAIN,   // T.copy: complete when the statement ends
    COPY_ASYNC,   // T.async_copy: cp.async and a commit, with no wait
    COPY_TMA,     // T.tma_copy: a load tells `barrier` what to expect without arriving; a store commits without waiting
    COPY_CLUSTER, // T.copy_cluster: into block `peer`, or a load multicast to `cluster_mask`
} CopyMode;

typedef enum { PREFER_NOTHING, PREFER_TMA, PREFER_CP_ASYNC, PREFER_SYNC } Preference;
typedef enum { EVICT_NORMAL, EVICT_FIRST, EVICT_LAST } Eviction;

// The source is a whole NHWC tensor. Row r, column c of the 2-D target is channel k % C of the tap k / C of output
// pixel `pixel + r`, where k = `column + c`.
typedef struct {
    int kernel, stride, dilation, pad; // kernel is 0 when the copy is no im2col
    Expr *pixel, *column;
} Im2col;

// Leaving out extents of 1, the two regions have the same extents in the same order. Only im2col, gathers, scatters
// and copies to a peer differ; the last pair their elements in row-major order.
typedef struct {
    Region source, target;
    CopyMode mode;
    Combine combine; // a tile-wide atomic, unless COMBINE_NONE
    Preference prefer;
    bool disable_tma;
    bool transposes; // between tensors: the source's last two dimensions change places. Planning clears it first.
    Eviction eviction;
    int coalesced_width;       // 0 if not given
    const Layout *loop_layout; // or NULL
    Expr *barrier;             // an EXPR_ADDRESS, or NULL
    int leader_threads;        // one thread in each group of this many issues the copy; 0 for one in all
    Expr *peer;
    int cluster_mask;
    Im2col im2col;
    Expr *rows[4];         // gather4 and scatter4: the global side's rows, its region giving the columns
    Duplication multicast; // from shared to tensor memory
    struct CopyPlan *plan;
} Copy;

typedef enum { POLICY_SQUARE, POLICY_FULL_ROW, POLICY_FULL_COLUMN } WarpPolicy;

typedef enum {
    GEMM_PLAIN,   // T.gemm: complete when the statement ends
    GEMM_WGMMA,   // T.wgmma_gemm: commits, with no wait
    GEMM_TCGEN05, // T.tcgen05_gemm: commits to `barrier` if there is one, with no wait
} GemmMode;

// c += a b. Each region's last two dimensions are the matrix, with constant extents; the others have extent 1.
typedef struct {
    Region a, b, c;
    bool transpose_a, transpose_b;
    bool transpose_c; // planning's own: `c` holds the transpose of the sum
    WarpPolicy policy;
    GemmMode mode;
    Expr *clear;   // bool: c = a b
    Expr *barrier; // an EXPR_ADDRESS, or NULL
    bool paired;   // two blocks share the product: each holds its own rows of a and c, and half of b's columns

    // Block-scaled products only. `k_start` is where a's columns begin along the whole of K, and one scale factor
    // covers `granularity` of them.
    Region scale_a, scale_b;
    Expr *k_start;
    int granularity_a, granularity_b;
    bool scales_in_chunks; // outside tensor memory: not row by row, but as CUTLASS's K-major chunks

    // Sparse products only: `a` has half the columns, and this says where each belongs.
    Region metadata;
    bool transpose_metadata;

    bool keeps_float32; // its operands are not cut to tf32
    struct GemmPlan *plan;
} Gemm;

// TYPE_E4M3 or TYPE_E8M0, for scale factors outside tensor memory.
DType gemm_scale_type(const Gemm *gemm, bool is_b);

enum { ACROSS_PARTIALS = -1 };

// A reduction's target has the source's extents without `dim`, give or take extents of 1. A scan's has the source's.
typedef struct {
    Region source, target;
    int dim; // of the source's buffer; ACROSS_PARTIALS merges a reducer's partial results
    Combine combine;
    bool absolute, propagates_nan;
    bool clear;        // reductions: overwrite the target instead of merging with it
    bool reverse;      // scans
    Buffer *workspace; // planning gives a merge of partial results [keepers, registers at a time, parties]; or NULL
    struct ReducePlan *plan;
} Reduce;

// Operations with an effect. Each comment lists the arguments; `barrier` and `place` are EXPR_ADDRESS.
typedef enum {
    CALL_SYNC_THREADS,   // none for the threads that reach it, or: id, count
    CALL_NAMED_ARRIVE,   // id, count
    CALL_SYNC_WARP,      // mask
    CALL_SYNC_CLUSTER,   //
    CALL_CLUSTER_ARRIVE, // relaxed (bool constant)
    CALL_CLUSTER_WAIT,   //
    CALL_SYNC_GRID,      //
    CALL_ARRIVE,         // barrier, and optionally the rank of the block that owns it
    CALL_EXPECT,         // barrier, bytes
    CALL_ARRIVE_EXPECT,  // barrier, bytes
    CALL_WAIT,           // barrier, parity
    CALL_ASYNC_COMMIT,   // for cp.async
    CALL_ASYNC_WAIT,     // groups left in flight (constant)
    CALL_ASYNC_ARRIVE,   // barrier: arrives, within its count, once this thread's cp.async have landed
    CALL_STORE_COMMIT,   // for bulk stores
    CALL_STORE_WAIT,     // groups left in flight (constant), only until their sources are read (bool constant)
    CALL_WGMMA_WAIT,     // groups left in flight (constant)
    CALL_PROXY_FENCE,    // none; or true, if it is needed only where the kernel's C++ uses the asynchronous proxy
    CALL_SET_REGISTERS,  // count (constant), increase (bool constant)
    CALL_ATOMIC,         // place, value of the buffer's type; merges by `combine`, and gives the old value.
                         // With a third, it exchanges only if the old value has those bits.
    CALL_ATOMIC_LOAD,    // place
    CALL_ASSUME,         // condition: ends the launch where it is false. `text` names a rule of the language, if any.
    CALL_SHUFFLE,        // mask, value, lane, width
    CALL_SHUFFLE_XOR,    // mask, value, lane mask, width
    CALL_SHUFFLE_UP,     // mask, value, distance, width
    CALL_SHUFFLE_DOWN,   // mask, value, distance, width
    CALL_WARP_REDUCE,    // value: merges it by `combine` over the lanes that get there, and gives each the result
    CALL_ATOMIC_STORE,   // place, value of the buffer's type
    CALL_VOTE_ANY,       // mask, condition; gives bool
    CALL_VOTE_ALL,       // mask, condition; gives bool
    CALL_BALLOT,         // mask, condition; gives uint32, like the next three
    CALL_ACTIVE_MASK,    //
    CALL_MATCH_ANY,      // mask, value (uint32 or uint64)
    CALL_MATCH_ALL,      // mask, value (uint32 or uint64)
    CALL_SYNC_COUNT,     // condition: synchronises the block, and gives int32, how many threads it holds for
    CALL_ASYNC_COPY,     // shared place, global place, bytes (4, 8 or 16), condition: cp.async; zeros where it is false
    CALL_LAUNCH_NEXT,    // lets the next kernel on the stream start
    CALL_WAIT_PREVIOUS,  // waits for the kernel before it
    CALL_PREFETCH,       // place, and optionally a PrefetchKind (constant): brings its line into a cache
    CALL_PRINT,          // the values for `text`, which is written as base/log.h says
    CALL_FAIL,           // likewise, and then ends the launch
    CALL_EXTERN,         // the arguments of the C++ function that `text` names; a barrier's load is a reference
    CALL_MMA,            // places of A, B and C in local buffers: one warp's mma.sync, of 16 x 8 x 256 bits
    CALL_LOAD_MATRICES,  // local place, shared place, matrices (constant), transposed (bool constant): ldmatrix
    CALL_ASM,            // the operands of the PTX in `text`, after any result; a local place is read and written
    CALL_PURE_ASM,       // likewise, for text that only computes its results from its operands
    CALL_TENSOR_MAP,     // see recipe_of_call in module.h; gives uint64, the map's generic address
    CALL_WGMMA_FENCE,    //
    CALL_WGMMA_COMMIT,   //
    CALL_TMEM_ALLOCATE,  // place for the addresses: planning's own, for all of a kernel's tensor memory
    CALL_TMEM_FREE,      // place: frees its buffer
    CALL_TMEM_COMMIT,    // barrier, in both blocks of a pair (bool constant)
    CALL_TMEM_FENCE,     // after a synchronisation, not before (bool constant)
    CALL_SCALES_COPY,    // shared place, tensor-memory place, words (constant), for a pair of blocks (bool constant)
    CALL_SCALES_SHUFFLE, // shared place, words (constant): one warp transposes each 4 x 32 words in place
    CALL_CANCEL,         // place of 16 shared bytes, barrier, for the whole cluster (bool constant): try_cancel
    CALL_CANCELLED,      // place, what to ask (constant): 0 whether it succeeded, 1 to 3 the block's x, y, z; int32
    CALL_COUNT
} Callee;

typedef enum { PREFETCH_L2, PREFETCH_L2_NORMAL, PREFETCH_L2_LAST, PREFETCH_L1, PREFETCH_UNIFORM } PrefetchKind;

typedef enum { ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE, ORDER_ACQ_REL, ORDER_SEQ_CST } MemoryOrder;

typedef struct {
    Callee callee;
    Exprs args;
    Combine combine;
    MemoryOrder order;
    const char *text;
    Vec(Buffer *) operands; // of the scheduler's wait for MMAs: the shared buffers that they read until then
} Call;

typedef enum {
    OPERAND_VALUE,    // an immediate if constant, else a register of the expression's type
    OPERAND_REGISTER, // a register even if constant
    OPERAND_MEMORY,   // printed in brackets, with a constant term as the offset
    OPERAND_WRITTEN,  // an EXPR_VAR that this instruction binds, or the EXPR_ADDRESS of a local element
    OPERAND_UPDATED,  // the EXPR_ADDRESS of a local element that is read and written in place
    OPERAND_DEFAULT,  // what the n-th written variable is where the guard is false; these come last, and have no `$`
} OperandRole;

typedef struct {
    OperandRole role;
    Expr *expr;
} Operand;

// What a plain load or store moves. A load's operands are its results, its address, and their defaults if it is
// guarded.
typedef struct {
    const char *stem; // the opcode without its type
    Space space;
    const Buffer *tensor; // NULL in shared memory, and for a tensor that may overlap another
    int bytes;
    bool is_store, is_constant; // the second: nothing writes that memory while the kernel runs
    bool is_rare;               // on a path that few threads take, which is not to be sped up at the others' cost
} Transfer;

// PTX text in which each `$` stands for the next operand. It may be several lines with labels, within braces; a
// single instruction has no semicolon. 8-bit and narrower values travel in 16-bit registers, extended by their sign.
typedef struct {
    const char *text;
    Vec(Operand) operands;
    Expr *guard;              // or NULL. Where it is false, the written operands keep their values.
    bool removable;           // has no effect but on its operands
    int buffer;               // the id of the SharedSlot that it addresses, or 0
    const Transfer *transfer; // or NULL
} Instruction;

// The threads that run a statement, as planning works them out from the conditions around it.
typedef struct {
    int first, count;
    bool divergent;   // only some of them may get there
    int members, run; // if it is known which: how many they are, and how many follow `first` with no gap; else 0
} ThreadGroup;

struct Stmt {
    StmtKind kind;
    Position at;
    ThreadGroup group;
    Var *var;
    Expr *value;
    Block body, otherwise;
    union {
        Store store;
        Loop loop;
        Parallel parallel;
        Copy copy;
        Gemm gemm;
        Reduce reduce; // scans too
        Call call;
        Instruction instruction;
    };
};

static inline bool leaves_a_trip(const Stmt *stmt) {
    return stmt->kind == STMT_BREAK || stmt->kind == STMT_CONTINUE;
}

static inline bool ends_thread(const Stmt *stmt) {
    return stmt->kind == STMT_RETURN;
}

// A comment for the simulator. It must not change what becomes of the code around it.
static inline bool is_note(const Stmt *stmt) {
    return stmt->kind == STMT_INSTRUCTION && stmt->instruction.text && stmt->instruction.text[0] == '/';
}

static inline bool stmt_is_loop(const Stmt *stmt) {
    return stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
}

static inline bool is_jump(const Stmt *stmt) {
    return leaves_a_trip(stmt) || ends_thread(stmt);
}

static inline bool is_tile_operation(const Stmt *stmt) {
    return stmt->kind >= STMT_PARALLEL && stmt->kind <= STMT_SCAN;
}

static inline bool is_call(const Stmt *stmt, Callee callee) {
    return stmt->kind == STMT_CALL && stmt->call.callee == callee;
}

// Each appends a new statement to the block and returns it.
Stmt *block_add(Ir *ir, Block *block, StmtKind kind, Position at);
Stmt *block_store(Ir *ir, Block *block, Position at, Expr *target, Expr *value);
Stmt *block_if(Ir *ir, Block *block, Position at, Expr *condition);
Stmt *block_for(Ir *ir, Block *block, Position at, const char *name, Expr *trips, LoopKind kind);
Stmt *block_call(Ir *ir, Block *block, Position at, Callee callee, int count, Expr *const *args);

// Binds value to a new variable, and returns the expression that reads it.
Expr *block_let(Ir *ir, Block *block, Position at, const char *name, Expr *value);

void block_append(Ir *ir, Block *block, Block more);

#endif
