// The state of an evaluation, and what the evaluator's files share.
//
// A team is what runs together: one block or, where a fragment is spread over blocks, a cluster or the whole grid.
// Its workers are the threads of all its blocks. A value that cannot differ between workers is worked out once.
#ifndef TILECC_EVAL_MACHINE_H
#define TILECC_EVAL_MACHINE_H

#include "eval/elements.h"
#include "eval/eval.h"

// A buffer's elements, in row-major order whatever its layout.
typedef struct {
    Buffer *buffer;
    const EvalArgument *argument; // that holds a global tensor
    uint8_t *data;
    int bits;
    int64_t shape[MAX_RANK], strides[MAX_RANK];
    int64_t bytes;  // on chip; for a local buffer, those of one worker
    bool is_moving; // its address or shape comes from the kernel's variables, and is worked out at each access
} Memory;

// What is known of one expression, by its id.
typedef struct {
    Scalar value;
    uint64_t stamp;    // the value is that of the evaluation with this stamp
    Scalar *by_worker; // a variable that differs between workers
    Memory *memory;
    bool is_known, varies;
} Slot;

typedef struct {
    const int *items;
    int count;
} Workers;

typedef enum { RUNNING, CONTINUED, BROKEN, EXITED } Status;

// Memory that is used again by the next operation.
typedef struct {
    void *data;
    size_t bytes;
} Scratch;

enum { SCRATCH_COUNT = 5 };

typedef struct {
    Context *context;
    Ir *ir; // for messages only
    Evaluation *evaluation;
    Slot *slots;
    int slot_count;
    Map memories; // Buffer -> Memory
    Map owners;   // parallel Stmt -> Ownership
    uint64_t stamp, work, next_poll;

    const Kernel *kernel;
    Vec(Memory *) on_chip;
    bool has_global_atomics;
    int team_blocks, worker_count, live_count;
    bool blocks_differ; // the kernel uses the block's number
    uint8_t *status;    // by worker
    uint64_t jumps;     // how many times some status has left RUNNING
    Vec(int *) lists;   // room for one list of workers at each depth
    Scratch scratch[SCRATCH_COUNT];

    Position at;
    int worker;
    bool in_parallel;
} Machine;

// What tells the iterations of a parallel loop which worker runs them.
typedef struct {
    Exprs outer; // its parts that come from outside it and may differ between workers
    Expr *guide; // an access to a fragment with a layout, indexed by the loop's variables alone; or NULL
} Ownership;

// ---- Looking a kernel over (prepare.c) ----

Slot *machine_slot(Machine *machine, const Expr *expr);
void machine_prepare_expr(Machine *machine, Expr *expr);
void machine_prepare(Machine *machine, const Kernel *kernel);
_Noreturn void machine_refuse(Machine *machine, const char *format, ...) PRINTF_LIKE(2);

// ---- Values and elements (memory.c) ----

enum { OUTSIDE = -1 };

Scalar machine_value(Machine *machine, const Expr *expr);
int64_t machine_integer(Machine *machine, const Expr *expr);
Memory *machine_memory(Machine *machine, const Buffer *buffer);
void memory_settle(Machine *machine, Memory *memory);
void *machine_scratch(Machine *machine, int which, int64_t count, size_t item_bytes);

// The element's address counted in bits, or OUTSIDE a global tensor. Any other index out of range is a failure.
int64_t memory_locate(Machine *machine, const Memory *memory, const int64_t *index);
int64_t machine_place(Machine *machine, const Expr *access);
uint64_t memory_read(Machine *machine, const Memory *memory, int64_t place);
void memory_write(Machine *machine, const Memory *memory, int64_t place, uint64_t bits);

// Floats are not rounded.
Scalar scalar_merge(Combine combine, DType type, Scalar a, Scalar b);

// ---- Statements (execute.c, calls.c, tiles.c) ----

void machine_run_block(Machine *machine, Block block, Workers workers, int depth);
void machine_set(Machine *machine, const Var *var, Scalar value);
void machine_poll(Machine *machine);
void machine_check_call(Machine *machine, const Stmt *stmt);
void machine_run_call(Machine *machine, const Stmt *stmt, Workers workers);
void machine_run_tiles(Machine *machine, Stmt *stmt, Workers workers);

// ---- Block scaling (scales.c) ----

// A product's operand, by its rows along m or n.
typedef struct {
    double *values;
    int64_t rows, depth, row_step, k_step;
} ScaledOperand;

// Multiplies each value by its factor.
void machine_scale(Machine *machine, const Gemm *gemm, bool is_a, ScaledOperand operand);

void machine_shuffle_scales(Machine *machine, const Stmt *stmt, Workers workers);
void machine_copy_scales(Machine *machine, const Stmt *stmt, Workers workers);

#endif
