// Numbers the statements, finds where each variable is last used, and shares out the registers in one forward sweep.
#include "ptx/homes.h"

#include "ir/side_table.h"

#include <limits.h>

// A statement, or with none the end of a loop. Steps count from 1.
typedef struct {
    const Stmt *stmt;
    const Expr *trips; // at the end of a counted loop, which reads them
    int loop, end;     // the innermost loop around it; for a loop, its end
    int run, issued;   // how many branches and labels come before it, and how many instructions, itself included
    int next_write;    // of the register that it reads or stores
} Step;

typedef struct {
    int bound, last_use;
} Life;

typedef struct {
    int next_write, busy_until;
    bool in_place; // an instruction names it, and may still be using it some statements later
} Register;

typedef struct {
    Context *context;
    Vec(Step) steps;
    SideTable lives;
    Map registers, homes;
    int run, issued;
} Finder;

static Life *life_of(Finder *finder, const Expr *expr) {
    return NOTE_OF(finder->context, &finder->lives, Life, expr);
}

static Register *register_of(Finder *finder, const Expr *access) {
    Register *reg = map_get(&finder->registers, access->buffer);
    if (reg) return reg;
    reg = NEW(finder->context, Register);
    reg->next_write = INT_MAX;
    map_put(finder->context, &finder->registers, access->buffer, reg);
    return reg;
}

static int add_step(Finder *finder, const Stmt *stmt, int loop) {
    vec_push(finder->context, &finder->steps,
             (Step){.stmt = stmt, .loop = loop, .run = finder->run, .issued = finder->issued});
    return finder->steps.count - 1;
}

static void number_block(Finder *finder, Block block, int loop) {
    vec_each (item, block) {
        const Stmt *stmt = *item;
        finder->issued += stmt->kind == STMT_INSTRUCTION;
        int index = add_step(finder, stmt, loop);
        if (stmt->kind == STMT_LET || stmt->kind == STMT_STORE || stmt->kind == STMT_INSTRUCTION) continue;
        bool is_loop = stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER;
        finder->run++;
        number_block(finder, stmt->body, is_loop ? index : loop);
        number_block(finder, stmt->otherwise, loop);
        if (!is_loop) continue;
        int end = add_step(finder, NULL, loop);
        finder->steps.items[index].end = end;
        finder->steps.items[end].trips = stmt->value;
    }
    finder->run++;
}

// ---- Backward: last uses and next writes ----

static void use(Finder *finder, const Expr *expr, int step) {
    if (!expr || !(expr->uses & USES_BOUND)) return;
    Life *life = life_of(finder, expr);
    if (life->last_use) return;
    life->last_use = step;
    for (int i = 0; i < expr->count; i++) use(finder, expr->args[i], step);
}

// A variable that is used in a later loop lives to that loop's end.
static void define(Finder *finder, const Expr *var, int step) {
    Life *life = life_of(finder, var);
    life->bound = step;
    for (int loop = finder->steps.items[life->last_use].loop; loop > step; loop = finder->steps.items[loop].loop)
        life->last_use = finder->steps.items[loop].end;
}

static void look_back_at_instruction(Finder *finder, const Instruction *instruction, int index) {
    use(finder, instruction->guard, index);
    vec_each (operand, instruction->operands) {
        const Expr *expr = operand->expr;
        if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) register_of(finder, expr)->in_place = true;
        if (expr->op == EXPR_ADDRESS)
            register_of(finder, expr)->next_write = index;
        else if (operand->role == OPERAND_WRITTEN)
            define(finder, expr, index);
        else
            use(finder, expr, index);
    }
}

static void look_back(Finder *finder, int index) {
    Step *step = &finder->steps.items[index];
    const Stmt *stmt = step->stmt;
    use(finder, stmt ? stmt->value : step->trips, index);
    if (!stmt) return;
    if (stmt->kind == STMT_INSTRUCTION) look_back_at_instruction(finder, &stmt->instruction, index);
    if (stmt->kind == STMT_LET) define(finder, stmt->var->expr, index);
    if (stmt->kind == STMT_LET && stmt->value->op == EXPR_LOAD)
        step->next_write = register_of(finder, stmt->value)->next_write;
    if (stmt->kind != STMT_STORE) return;
    Register *reg = register_of(finder, stmt->store.target);
    step->next_write = reg->next_write;
    reg->next_write = index;
}

// ---- Forward: sharing ----

// Whether a value last used at one step is safe from a write at another. Within a step, only an instruction's text
// might write before it has finished reading.
static bool is_safe(const Finder *finder, int last_use, int write) {
    return last_use < write || (last_use == write && finder->steps.items[write].stmt->kind != STMT_INSTRUCTION);
}

static void occupy(Register *reg, int until) {
    if (until > reg->busy_until) reg->busy_until = until;
}

static void share(Finder *finder, const Var *var, const Expr *access) {
    map_put(finder->context, &finder->homes, var, access->buffer);
    occupy(register_of(finder, access), life_of(finder, var->expr)->last_use);
}

// The value is then written to the register early, where it is bound.
static bool can_bind_in_target(Finder *finder, const Step *store) {
    const Expr *value = store->stmt->value;
    if (value->op != EXPR_VAR || value->var->kind != VAR_BOUND || map_get(&finder->homes, value->var)) return false;
    const Life *life = life_of(finder, value);
    const Step *binder = &finder->steps.items[life->bound];
    const Register *reg = register_of(finder, store->stmt->store.target);
    if (!life->bound || binder->run != store->run || (reg->in_place && binder->issued != store->issued)) return false;
    return is_safe(finder, reg->busy_until, life->bound) && is_safe(finder, life->last_use, store->next_write);
}

static void look_ahead(Finder *finder, int index) {
    const Step *step = &finder->steps.items[index];
    const Stmt *stmt = step->stmt;
    if (stmt->kind == STMT_LET && stmt->value->op == EXPR_LOAD) {
        occupy(register_of(finder, stmt->value), index);
        if (is_safe(finder, life_of(finder, stmt->var->expr)->last_use, step->next_write))
            share(finder, stmt->var, stmt->value);
    } else if (stmt->kind == STMT_STORE) {
        if (can_bind_in_target(finder, step)) share(finder, stmt->value->var, stmt->store.target);
        occupy(register_of(finder, stmt->store.target), index);
    } else if (stmt->kind == STMT_INSTRUCTION) {
        vec_each (operand, stmt->instruction.operands)
            if (operand->expr->uses & USES_MEMORY) occupy(register_of(finder, operand->expr), index);
    }
}

Map find_homes(Ir *ir, const Entry *entry) {
    Finder finder = {.context = ir->context};
    add_step(&finder, NULL, 0);
    number_block(&finder, entry->body, 0);
    for (int index = finder.steps.count - 1; index > 0; index--) look_back(&finder, index);
    for (int index = 1; index < finder.steps.count; index++)
        if (finder.steps.items[index].stmt) look_ahead(&finder, index);
    return finder.homes;
}
