// Gives a first value to each register, unless every read of it is sure to follow a write.
//
// ptxas 13.0 takes "undefined, or x" to be x, even an x that is worked out on another trip or in another branch. So it
// keeps a and b in one register in both of these:
//
//     for trip in 0, 1:  if trip == 0: a = s[i]            if thread < 20: a = f(thread)
//                        if trip == 1: b = s[i]            if thread < 28: b = f(thread)
//
// The move is marked as a placeholder, and the simulator still counts the register as never written.
#include "base/text.h"
#include "opt/passes.h"

typedef struct Register Register;
typedef Vec(Register *) Registers;

typedef struct Arm {
    struct Arm *outer;
    Stmt *owner;
    bool closed;
    Stmt *outermost_loop; // around it
    Registers settled;    // those that it is first to be sure of
} Arm;

struct Register {
    Buffer *buffer;
    bool is_settled, is_read_unsettled, may_be_confused;
    const Stmt *settled_by_branch; // whose first arm was sure to write it
    Arm *arm;                      // the innermost around all its uses so far
    Stmt *anchor;                  // the statement of that arm with the first use
};

typedef struct {
    Ir *ir;
    Map by_buffer;
    Registers registers;
    Arm *arm;
    Stmt *stmt;
    int jumps; // passed so far
} Walk;

static Register *meet(Walk *walk, Buffer *buffer) {
    Context *context = walk->ir->context;
    Register *reg = map_get(&walk->by_buffer, buffer);
    if (!reg) {
        reg = NEW(context, Register);
        *reg = (Register){buffer, .arm = walk->arm, .anchor = walk->stmt};
        map_put(context, &walk->by_buffer, buffer, reg);
        vec_push(context, &walk->registers, reg);
    }
    for (; reg->arm->closed; reg->arm = reg->arm->outer) reg->anchor = reg->arm->owner;
    return reg;
}

static void settle(Walk *walk, Register *reg) {
    if (!reg->is_settled) vec_push(walk->ir->context, &walk->arm->settled, reg);
    reg->is_settled = true;
}

static void note_read(Walk *walk, const Expr *value) {
    if (!value || value->op != EXPR_LOAD) return;
    Register *reg = meet(walk, value->buffer);
    reg->is_read_unsettled |= !reg->is_settled;
}

static void note_write(Walk *walk, const Expr *target, bool is_sure, bool may_be_confused) {
    Register *reg = meet(walk, target->buffer);
    reg->may_be_confused |= may_be_confused;
    if (is_sure) settle(walk, reg);
}

// What is updated in place depends on its own last value, and so is like no other.
static void note_instruction(Walk *walk, const Instruction *instruction) {
    vec_each (operand, instruction->operands) note_read(walk, operand->expr);
    vec_each (operand, instruction->operands)
        if (operand->expr->op == EXPR_ADDRESS)
            note_write(walk, operand->expr, !instruction->guard, operand->role != OPERAND_UPDATED);
}

static void walk_block(Walk *walk, Block block);

// Returns the registers that the arm is sure to have written at its end, which are unsettled again.
static Registers walk_arm(Walk *walk, Stmt *owner, Block block) {
    Arm *outer = walk->arm, *arm = walk->arm = NEW(walk->ir->context, Arm);
    *arm = (Arm){outer, owner, .outermost_loop = outer->outermost_loop};
    if (!arm->outermost_loop && stmt_is_loop(owner)) arm->outermost_loop = owner;
    walk_block(walk, block);
    vec_each (reg, arm->settled) (*reg)->is_settled = false;
    arm->closed = true;
    walk->arm = outer;
    return arm->settled;
}

static void walk_compound(Walk *walk, Stmt *stmt) {
    int jumps = walk->jumps;
    Registers first = walk_arm(walk, stmt, stmt->body), second = walk_arm(walk, stmt, stmt->otherwise);
    bool runs_through = stmt->kind == STMT_FOR && stmt->value->min > 0 && walk->jumps == jumps;
    vec_each (reg, first) {
        (*reg)->settled_by_branch = stmt;
        if (runs_through) settle(walk, *reg);
    }
    vec_each (reg, second)
        if ((*reg)->settled_by_branch == stmt) settle(walk, *reg);
}

static void walk_block(Walk *walk, Block block) {
    vec_each (each, block) {
        Stmt *stmt = walk->stmt = *each;
        walk->jumps += is_jump(stmt);
        note_read(walk, stmt->value);
        if (stmt->kind == STMT_STORE) // outside loops, ptxas replaces "undefined, or a constant" by that constant
            note_write(walk, stmt->store.target, true, walk->arm->outermost_loop || !expr_is_const(stmt->value));
        if (stmt->kind == STMT_INSTRUCTION) note_instruction(walk, &stmt->instruction);
        if (stmt->body.count || stmt->otherwise.count) walk_compound(walk, stmt);
    }
}

static void add_placeholder(Ir *ir, Block *block, Position at, Buffer *buffer) {
    Instruction *move = &thin_add(ir, block, STMT_INSTRUCTION, at)->instruction;
    move->text = format_string(ir->context, "mov%s $, 0; // placeholder", width_suffix(buffer->type));
    Expr *zero = expr_int(ir, 0);
    vec_push(ir->context, &move->operands, (Operand){OPERAND_WRITTEN, expr_address(ir, buffer, &zero)});
}

// `moves` has a Block for each statement that needs some before it.
static void insert_moves(Ir *ir, Block *block, const Map *moves) {
    Block out = {0};
    vec_each (stmt, *block) {
        const Block *before = map_get(moves, *stmt);
        if (before) block_append(ir, &out, *before);
        insert_moves(ir, &(*stmt)->body, moves);
        insert_moves(ir, &(*stmt)->otherwise, moves);
        vec_push(ir->context, &out, *stmt);
    }
    *block = out;
}

void add_placeholders(const Unit *unit) {
    Ir *ir = unit->ir;
    Walk walk = {ir, .arm = NEW(ir->context, Arm)};
    walk_block(&walk, unit->entry->body);
    Map moves = {0};
    vec_each (each, walk.registers) {
        const Register *reg = *each;
        if (!reg->is_read_unsettled || !reg->may_be_confused) continue;
        const Stmt *anchor = reg->arm->outermost_loop ? reg->arm->outermost_loop : reg->anchor;
        if (!map_get(&moves, anchor)) map_put(ir->context, &moves, anchor, NEW(ir->context, Block));
        add_placeholder(ir, map_get(&moves, anchor), anchor->at, reg->buffer);
    }
    if (moves.count) insert_moves(ir, &unit->entry->body, &moves);
}
