// What the parts of lowering share. Each instruction family has a file of its own.
#ifndef TILECC_LOWER_LOWERING_H
#define TILECC_LOWER_LOWERING_H

#include "lower/lower.h"
#include "plan/select/vectors.h"

// An expression's value in each lane; a single one if they all agree.
typedef struct {
    int count;
    Expr **at;
} Values;

static inline Expr *lane_of(Values values, int lane) {
    return values.at[values.count > 1 ? lane : 0];
}

// The lanes that are being run side by side, and what the variables bound meanwhile stand for.
typedef struct Frame {
    struct Frame *outer;
    int lanes;
    const int *picks; // which of the outer frame's lanes these continue, or NULL if they are new
    Map values;       // expression -> Values
} Frame;

// One access to memory or to a fragment, by all lanes.
typedef struct {
    Buffer *buffer;
    Expr *element; // as the kernel has it; NULL for lowering's own
    int lanes;
    Values indices[MAX_RANK];
    Expr **offsets; // in elements, or the register's number
    Expr **guards;
    Values condition; // the guards, less the check of the element's bounds
    Values peers;     // the blocks whose shared memory is meant; none for this block's
} Reach;

// An instruction as emitted, for the verifier and the report.
typedef struct {
    const Reach *reach;
    Grouping grouping;
    int first;           // lane
    MatrixAccess matrix; // if it is ldmatrix or stmatrix
    Expr *address;       // in bytes from the buffer's start; NULL for registers
    const char *instruction;
    Position at;
} Move;

// The parallel loop being lowered.
typedef struct {
    const Stmt *stmt;
    const Frame *frame;
    Var *thread;                  // counted from the layout's first
    Expr *slots[MAX_DIGITS];      // the loop variable that steps each register digit past its lanes, or NULL
    Expr *rounds[MAX_RANK];       //
    Values iteration[MAX_RANK];   //
    Values valid;                 // false in padding
    Expr *once, *once_in_cluster; // true in the first replica
    Expr *table_slot;             // a table layout's register
    Var *lane;                    // stands for any lane in `symbolic`
    Expr *symbolic[MAX_RANK];     //
    int depth;                    // of branches and loops within it
    Expr *present;                // the lanes that take the branches so far, if a warp's reduction needs them; or NULL
    bool is_converged;            // whole warps run every lane
    Vec(Move) moves;
} Unfolding;

typedef struct {
    Ir *ir;
    Context *context;
    const Compilation *compilation;
    const Target *target;
    const Kernel *kernel;
    Module *module;
    Entry *entry;

    Block opening; // runs first, in every thread
    Block *out;
    const Stmt *stmt; // being lowered
    const Stmt *copy; // whose loop that is in, or NULL
    Frame *frame, *top;
    Unfolding *loop;

    Map loaded;     // the statement's reading expressions so far, and its loads by their first offset
    bool is_repeat; // these statements have been lowered before, and are in the report
    bool is_cold;   // few threads take the path that is being emitted
    bool pins;      // a value read from a register is bound to a variable, so that sums of it compare equal

    Expr *thread, *shared; // the hardware's thread number, and the address of shared memory
    Expr *launched_thread; // the same, unless there are teams, whose threads it tells apart
    struct Tracer *tracer; // in a profiled kernel
    Expr *warp;            // made on first use
    Map made;              // what has been made for a buffer or variable: registers, pointers, arguments
    Map sources;           // a bit field's expression -> the words that it was cut from
    Map uses;              // the kernel's, by buffer; made on first use
    Map bounds;            // a block's or a loop's index -> the extent that it is below
    int64_t announced;     // bytes that a barrier has been told of, and that no load has yet brought
    bool stored_at_once;   // a cp.async load has had lanes too narrow for it, since the last that told a barrier
    bool reaches_peers;    // it writes to another block's shared memory
    bool has_waited;       // a wait for the kernel before has been emitted
} Lowering;

// ---- Emitting (emit.c) ----

// Appends an instruction. Besides %s and %d, the format has an Expr * for each of %v (value), %r (register),
// %m (memory), %w (written) and %u (updated); their capitals take a count and an array, and print a list in braces.
Instruction *emit(Lowering *lowering, const char *format, ...);

Expr *emit_let(Lowering *lowering, const char *name, Expr *value);
Expr *new_result(Lowering *lowering, const char *name, DType type);

// Statements go into the branch or loop until `leave` is given what these return.
Block *enter_if(Lowering *lowering, Expr *condition);
Block *enter_for(Lowering *lowering, const char *name, Expr *trips, LoopKind kind, Expr **index);
void leave(Lowering *lowering, Block *outer);

// The warp's number, in a form that ptxas knows to be the same in all its threads.
Expr *uniform_warp(Lowering *lowering);

// The thread's number counted from `first`, for use where it is known to be below `count`.
Var *thread_from(Lowering *lowering, int64_t first, int64_t count);

// True in the threads [first, first + count), given that the statement's thread group is running.
Expr *is_among(Lowering *lowering, int64_t first, int64_t count);

// True in one thread of the statement's thread group.
Expr *is_leader(Lowering *lowering);
Expr *elect_in_warp(Lowering *lowering);

// ---- Expressions and statements (values.c, lower.c, loop.c) ----

Values same_in_all(Lowering *lowering, Expr *value);
void bind_values(Lowering *lowering, const Var *var, Values values);
const Values *bound_values(Lowering *lowering, Frame *frame, const Expr *expr); // NULL if it is not bound

// An earlier lane, one bit away, that has the same value as this one in each list; or else this one.
int earlier_twin(const Values *lists, int count, int lane);

// The bits of a lane's number that the values do not depend on.
unsigned shared_lane_bits(Values values);

// A frame for the lanes that differ from `first` only in those bits, which a branch or a loop takes together.
Frame *frame_of_lanes(Lowering *lowering, int first, unsigned bits);

// Memory is read only where `guard` holds.
Values lower_values(Lowering *lowering, Expr *expr, Values guard);

// For statements that run one lane at a time, as calls do.
Expr *lower_scalar(Lowering *lowering, Expr *expr);
Region lower_region(Lowering *lowering, const Region *region);

void lower_block(Lowering *lowering, Block block);
void lower_branch(Lowering *lowering, Values condition, Block body, Block otherwise);
void lower_parallel(Lowering *lowering, const Stmt *stmt);
void lower_vectorized(Lowering *lowering, const Stmt *stmt);

// True in the blocks at place 0 of some of the kernel's block_axes, given a bit for each.
Expr *is_first_along(Lowering *lowering, unsigned axes);

// True where an effect on this memory is to happen: in one replica of a parallel loop's iteration.
Expr *effect_guard(Lowering *lowering, Expr *element);

// The second drops the parts of a condition that follow from what the first was told. (bounds.c)
void note_bound(Lowering *lowering, const Expr *index, Expr *extent);
Expr *without_proven(Lowering *lowering, Expr *condition);

// ---- Registers and memory (registers.c, address.c, access.c) ----

// The array behind a fragment or a local buffer, seen as `type`.
Buffer *registers_of(Lowering *lowering, Buffer *buffer, DType type);
Expr *register_address(Lowering *lowering, Buffer *array, Expr *number);
Expr *register_value(Lowering *lowering, Buffer *array, Expr *number);
Values load_registers(Lowering *lowering, Expr *element, Values guard);
void store_registers(Lowering *lowering, const Stmt *store, Values values);

Reach *reach_element(Lowering *lowering, Expr *element, Values guard);
Reach *reach_offsets(Lowering *lowering, Buffer *buffer, Expr *first, int lanes);

// In bytes from the buffer's start, and then in its state space.
Expr *byte_offset(Lowering *lowering, const Buffer *buffer, Expr *offset);
Expr *address_in(Lowering *lowering, Buffer *buffer, Expr *bytes);
Expr *in_peer(Lowering *lowering, Expr *shared_address, Expr *rank);
int slot_of(Buffer *buffer);

// One element, named by an EXPR_ADDRESS.
typedef struct {
    const char *space; // "global" or "shared"
    Expr *address, *exists;
    int slot;
} Place;

Place lower_place(Lowering *lowering, Expr *element);
Expr *generic_address(Lowering *lowering, Expr *element);

Expr *argument_for(Lowering *lowering, Argument argument, DType type);
int parameter_of(const Lowering *lowering, Buffer *tensor);

Values load_memory(Lowering *lowering, const Reach *reach);
void store_memory(Lowering *lowering, const Reach *reach, Values values);
bool copy_asynchronously(Lowering *lowering, const Stmt *store);

const Uses *uses_in_kernel(Lowering *lowering, Buffer *root);
Grouping group_reach(const Reach *reach, int most_bits);
Expr *pack_values(Ir *ir, Expr *const *values, int count);
void record_move(Lowering *lowering, Move move);

const char *space_reached(const Reach *reach);

// Records the move of the group that starts with lane `first`, and gives its address.
Expr *start_move(Lowering *lowering, const Reach *reach, Grouping grouping, int first, const char *instruction);

// One instruction for 8 to 128 bits, `skip` bytes into a group. Under 32 bits, its one word is as wide as they are.
void load_piece(Lowering *lowering, const Reach *reach, Grouping grouping, int first, int bits, Expr *skip,
                Expr **results);
void store_piece(Lowering *lowering, const Reach *reach, Grouping grouping, int first, int bits, Expr *skip,
                 Expr *const *packed);

// Elements that do not fill whole bytes. (bit_fields.c)
bool moves_as_bit_fields(DType type, Grouping grouping);
void load_bit_fields(Lowering *lowering, const Reach *reach, Grouping grouping, int first, DType type, Expr **values);
void store_bit_fields(Lowering *lowering, const Reach *reach, Grouping grouping, int first, Expr *const *fields);
Values load_register_fields(Lowering *lowering, const Reach *reach);
void store_register_fields(Lowering *lowering, const Reach *reach, Values values);

// Returns false, having done nothing, unless the lanes take the same byte of neighbouring words. (interleaved.c)
bool load_interleaved(Lowering *lowering, const Reach *reach, Expr **values);

// Each returns false, having done nothing, unless the lanes form matrices. (matrix.c)
bool load_matrices(Lowering *lowering, const Reach *reach, int vector_bits, Expr **values);
bool store_matrices(Lowering *lowering, const Reach *reach, int vector_bits, Values values);

// ---- Profiling (probes.c). These do nothing unless the kernel is profiled. ----

void start_trace(Lowering *lowering);
void lower_probe(Lowering *lowering, const Stmt *stmt); // whatever goes before the statement
void end_trace(Lowering *lowering);

// ---- Instruction families ----

void lower_tma_copy(Lowering *lowering, const Stmt *stmt); // tma.c
void lower_mma_step(Lowering *lowering, const Stmt *stmt);
void lower_gemm(Lowering *lowering, const Stmt *stmt);          // mma.c
void lower_tmem_copy(Lowering *lowering, const Stmt *stmt);     // tmem_move.c
void lower_tmem_product(Lowering *lowering, const Stmt *stmt);  // tmem_mma.c
void lower_tmem_call(Lowering *lowering, const Stmt *stmt);     // tmem.c
void lower_merge(Lowering *lowering, const Stmt *stmt);         // merge.c
void lower_call(Lowering *lowering, const Stmt *stmt);          // call.c
void lower_sync(Lowering *lowering, const Stmt *stmt);          // sync.c
void lower_atomic(Lowering *lowering, const Stmt *stmt);        // atomic.c
void lower_shuffle(Lowering *lowering, const Stmt *stmt);       // shuffle.c
void lower_warp_reduce(Lowering *lowering, const Stmt *stmt);   // shuffle.c
void lower_vote(Lowering *lowering, const Stmt *stmt);          // vote.c
void lower_ordered_load(Lowering *lowering, const Stmt *stmt);  // ordered.c
void lower_ordered_store(Lowering *lowering, const Stmt *stmt); // ordered.c
void lower_grid_barrier(Lowering *lowering, const Stmt *stmt);  // ordered.c
void lower_bare(Lowering *lowering, const Stmt *stmt);          // direct.c
void lower_prefetch(Lowering *lowering, const Stmt *stmt);
void lower_async_vector(Lowering *lowering, const Stmt *stmt); // direct.c
void lower_cancel(Lowering *lowering, const Stmt *stmt);       // direct.c
void lower_cancelled(Lowering *lowering, const Stmt *stmt);    // direct.c
void lower_assumption(Lowering *lowering, const Stmt *stmt);   // log.c
void lower_log(Lowering *lowering, const Stmt *stmt);          // log.c
void lower_extern(Lowering *lowering, const Stmt *stmt);       // extern.c

void lower_compare_and_swap(Lowering *lowering, const Stmt *stmt); // ordered.c
void lower_assembly(Lowering *lowering, const Stmt *stmt);         // assembly.c
void lower_load_matrices(Lowering *lowering, const Stmt *stmt);    // assembly.c
void lower_tensor_map(Lowering *lowering, const Stmt *stmt);       // assembly.c

// The generic address of such a map of the tensor. (tma.c)
Expr *map_argument_for(Lowering *lowering, Buffer *tensor, const TensorMapRecipe *map);

Expr *emit_shuffle(Lowering *lowering, Callee which, Expr *mask, Expr *value, Expr *lane, Expr *width);
// Within a parallel loop, those of the lanes so far for which the condition holds, if the arm has a warp's reduction.
Expr *lanes_in_arm(Lowering *lowering, Expr *condition, Block arm);
Expr *emit_redux(Lowering *lowering, Combine combine, Expr *value, Expr *mask); // of int32 or uint32
void emit_group_barrier(Lowering *lowering);
void emit_wait(Lowering *lowering, Expr *barrier, Expr *parity, bool acquires_from_peers);
void emit_cluster_barrier(Lowering *lowering, bool orders_memory);

// The 64-bit descriptor of the tile that starts at these indices. (mma.c)
Expr *matrix_descriptor(Lowering *lowering, Buffer *buffer, Expr *const *indices, const MatrixView *view,
                        uint32_t high_bits);

// ---- Verification (verify_loop.c, verify_tma.c) ----

void verify_loop(Lowering *lowering, const Unfolding *loop);

// One of TMA's instructions, in terms of the variable that counts them.
typedef struct {
    Expr *number;
    Expr *near;                         // in bytes from the start of this block's buffer
    Expr *far;                          // bulk copies: likewise for the other side
    Expr *coordinates[TENSOR_MAP_RANK]; // tensor copies
} Issue;

void verify_tma_copy(Lowering *lowering, const Stmt *stmt, const Region *near, const Region *far, const Issue *issue);

// The loads that share a barrier must bring just the bytes that the first announces. NULL at the kernel's end.
void verify_announcement(Lowering *lowering, const CopyPlan *load);

#endif
