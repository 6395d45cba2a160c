// The passes of the middle end, in the order that they run. Each rewrites one entry's body.
#ifndef TILECC_OPT_PASSES_H
#define TILECC_OPT_PASSES_H

#include "base/text.h"
#include "ir/module.h"
#include "target/target.h"

typedef struct {
    Ir *ir;
    const Target *target;
    Module *module;
    Entry *entry;
} Unit;

void unroll_loops(const Unit *unit);

// From here on every buffer is one register. It is read only as the whole value of a let or of an instruction's
// operand, and all other expressions are pure.
void assign_registers(const Unit *unit);

void forward_stores(const Unit *unit); // (forward.c)

void remove_dead_code(const Unit *unit);

void join_checks(const Unit *unit);

void merge_accesses(const Unit *unit);

void predicate_loads(const Unit *unit);

void issue_loads_early(const Unit *unit);

void fetch_whole_lines(const Unit *unit);

void prefetch_loads(const Unit *unit);

void set_launch_bounds(const Unit *unit); // (occupancy.c)

void keep_accumulators_live(const Unit *unit);

void shorten_copy_runs(const Unit *unit); // (copy_runs.c)

// From here on expressions are as ptx/ptx.h describes them.
void select_instructions(const Unit *unit);

void share_common_values(const Unit *unit);
void keep_operand_moves(const Unit *unit); // (operands.c)

void hoist_invariants(const Unit *unit);

void limit_divergence(const Unit *unit);

void add_placeholders(const Unit *unit);

// ---- Costs ----

// `factor` says how many iterations of an inner loop will be written out together.
typedef struct {
    Ir *ir;
    int64_t (*factor)(void *data, const Stmt *loop);
    void *data;
    bool is_lonely; // few threads share an SM, so each has registers to spare and must hide its own waits
} Unrolling;

// How many iterations of a loop are worth writing out together. (unroll_factor.c)
int64_t unroll_factor(const Unrolling *unrolling, const Stmt *loop);

// Whether the same goes for the iterations that a run-time count leaves over. (unroll_factor.c)
bool unrolls_remainder(const Unrolling *unrolling, const Stmt *loop, int64_t factor);

// Whether an SM holds so few threads that each may have all the registers, with no MMA to need them. (occupancy.c)
bool has_lonely_threads(const Unit *unit);

// How many more registers each thread could use without losing blocks that matter. (occupancy.c)
int spare_registers(const Unit *unit);

// ---- Shared by the passes (opt.c) ----

// Like block_add, block_let and block_store, but with room only for what per-thread code holds: a fifth of a whole
// Stmt, which is never to be copied. Unrolled code is mostly statements, and fresh memory is most of its cost.
Stmt *thin_add(Ir *ir, Block *block, StmtKind kind, Position at);
Expr *thin_let(Ir *ir, Block *block, Position at, const char *name, Expr *value);
Stmt *thin_store(Ir *ir, Block *block, Position at, Expr *target, Expr *value);

// Whether the expression, written out as a tree, has at most that many nodes.
bool expr_is_within(const Expr *expr, int nodes);

// Whether it is a wgmma, or the user's C++ or PTX with one in it.
bool holds_wgmma(const Instruction *instruction);

// A condition that never holds, though ptxas cannot know that.
Expr *opaque_false(const Unit *unit);

// Whether control never passes the block's end.
bool block_jumps_away(Block block);

// Whether more is known of a let's variable than of its value, as after an assumption.
static inline bool let_narrows(const Stmt *let) {
    const Expr *var = let->var->expr, *value = let->value;
    return dtype_is_integer(var->type) &&
           (var->min > value->min || var->max < value->max || var->divisor > value->divisor);
}

static inline bool is_instruction(const Stmt *stmt, const char *prefix) {
    return stmt->kind == STMT_INSTRUCTION && starts_with(stmt->instruction.text, prefix);
}

static inline bool operand_is_written(const Operand *operand) {
    return operand->role == OPERAND_WRITTEN || operand->role == OPERAND_UPDATED;
}

static inline void drop_guard(Instruction *instruction) {
    instruction->guard = NULL;
    while (instruction->operands.count && vec_last(instruction->operands).role == OPERAND_DEFAULT)
        instruction->operands.count--;
}

// The value of the n-th operand, a written variable, where the guard is false.
Expr *default_result(Ir *ir, const Instruction *instruction, int n);

static inline int register_bits(DType type) {
    return type == TYPE_BOOL ? 1 : dtype_bits(type) < 16 ? 16 : dtype_bits(type);
}

static inline const char *width_suffix(DType type) {
    int bits = register_bits(type);
    return bits == 1 ? ".pred" : bits == 16 ? ".b16" : bits == 32 ? ".b32" : ".b64";
}

// Tells the user, once, of something that will be slow.
void unit_note(const Unit *unit, Position at, const char *message);

#endif
