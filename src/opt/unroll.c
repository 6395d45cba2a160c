// Unrolls the loops that ask for it and those whose variable indexes a local array, since registers have no addresses.
// Others are unrolled as far as unroll_factor.c finds it worth while.
//
// On the way it substitutes integer lets, so that the simplifier sees each index whole, and drops the branches and
// guards that become constant or that an enclosing branch has tested. Every variable is made anew in program order,
// which puts the terms of each sum in the order of the loops that change them.
#include "base/integer.h"
#include "base/text.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/passes.h"

enum {
    ASKED_LIMIT = 1 << 16,    // statements that one loop may grow to, if it asks to be unrolled
    UNASKED_LIMIT = 1 << 14,  // ... and if it does not
    LONG_TRIP = 1 << 9,       // statements, beside which a loop's own instructions are nothing
    NEEDLESS_LIMIT = 1 << 12, // for a loop of such trips, if nothing needs its variable to be constant
    ENTRY_LIMIT = 1 << 19,
    ROOM_LIMIT = 1 << 13, // statements in the entry, past which nothing is unrolled that need not be
    GUARDED_TRIPS = 32,   // a run-time trip count no greater is unrolled too, with a test before each trip
    INLINED_NODES = 96,
};

// What a value reaches: the index of a local array, or an operand of inline PTX, which may have to be an immediate.
enum { REACHES_INDEX = 1, REACHES_IMMEDIATE = 2 };

typedef struct {
    Expr *replacement;
    int checked, changed; // the times at which the replacement was last found to hold, and last changed
    unsigned reaches;
    int64_t factor; // of a loop's variable: how many iterations to write out together; 0 until that is known
    int assumed;    // of a condition: how many of the branches around the statement being copied depend on it
} Note;

// The innermost loop, if it is being unrolled. Each of its trips that can continue is a loop that runs once, and so
// is the whole if it can break.
typedef struct {
    bool breaks, continues;
    Buffer *stopped; // with both: carries a break out of its trip
} Exits;

typedef struct {
    int id, time;
} Binding;

typedef struct {
    const Unit *unit;
    Ir *ir;
    SideTable notes;
    Vec(Binding) bindings; // those that no binding of an older variable has followed, so ids and times both rise
    int now, statements;
    const Exits *exits;
    Unrolling unrolling;
} Unroller;

static Note *note_of(Unroller *unroller, const Expr *expr) {
    return NOTE_OF(unroller->ir->context, &unroller->notes, Note, expr);
}

// ---- Which variables are better constant ----

static void mark(Unroller *unroller, const Expr *expr, unsigned reaches) {
    if (!(expr->uses & USES_BOUND) || !(reaches & ~note_of(unroller, expr)->reaches)) return;
    note_of(unroller, expr)->reaches |= reaches;
    for (int i = 0; i < expr->count; i++) mark(unroller, expr->args[i], reaches);
}

static void mark_access(Expr *expr, void *data) {
    bool is_access = expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
    if (is_access && !(expr->args[0]->uses & USES_MEMORY)) mark(data, expr->args[0], REACHES_INDEX);
}

static void mark_accesses(Expr **slot, void *data) {
    expr_visit(((Unroller *)data)->ir, *slot, USES_MEMORY, mark_access, data);
}

static void mark_block(Unroller *unroller, Block block) {
    for (int i = block.count - 1; i >= 0; i--) {
        Stmt *stmt = block.items[i];
        mark_block(unroller, stmt->body);
        mark_block(unroller, stmt->otherwise);
        stmt_each_expr(stmt, mark_accesses, unroller);
        bool binds = stmt->kind == STMT_LET || stmt->kind == STMT_FOR;
        if (binds && !(stmt->value->uses & USES_MEMORY))
            mark(unroller, stmt->value, note_of(unroller, stmt->var->expr)->reaches);
        if (!is_instruction(stmt, "{")) continue;
        vec_each (operand, stmt->instruction.operands)
            if (operand->role == OPERAND_VALUE) mark(unroller, operand->expr, REACHES_IMMEDIATE);
    }
}

// ---- Substitution ----

static void bind(Unroller *unroller, const Var *var, Expr *value) {
    Note *note = note_of(unroller, var->expr);
    note->replacement = value;
    note->changed = ++unroller->now;
    while (unroller->bindings.count && vec_last(unroller->bindings).id >= var->expr->id) unroller->bindings.count--;
    vec_push(unroller->ir->context, &unroller->bindings, (Binding){var->expr->id, unroller->now});
}

// The last time that a variable was bound which is old enough to be in the expression.
static int last_disturbed(const Unroller *unroller, const Expr *expr) {
    int low = 0, high = unroller->bindings.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (unroller->bindings.items[middle].id <= expr->newest)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? unroller->bindings.items[low - 1].time : 0;
}

// Simplifies anew only the nodes under which a variable has changed.
static Expr *substitute(Unroller *unroller, Expr *expr) {
    if (!(expr->uses & USES_BOUND)) return expr;
    Note *note = note_of(unroller, expr);
    if (expr->op == EXPR_VAR) {
        ENSURE(unroller->ir->context, note->replacement);
        return note->replacement;
    }
    if (note->replacement && (note->checked == unroller->now || note->checked >= last_disturbed(unroller, expr)))
        return note->replacement;
    Expr *args[MAX_EXPR_ARGS];
    bool stale = !note->replacement;
    for (int i = 0; i < expr->count; i++) {
        Expr *arg = expr->args[i];
        args[i] = substitute(unroller, arg);
        stale |= args[i] != arg && note_of(unroller, arg)->changed > note->checked;
    }
    Expr *replacement = stale ? expr_rebuild(unroller->ir, expr, args) : note->replacement;
    if (replacement != note->replacement) note->changed = unroller->now;
    note->replacement = replacement;
    note->checked = unroller->now;
    return replacement;
}

// ---- Conditions ----

static void assume(Unroller *unroller, const Expr *condition, int change) {
    if (condition->uses & USES_MEMORY) return;
    note_of(unroller, condition)->assumed += change;
    if (condition->op != EXPR_AND || !expr_is_within(condition, INLINED_NODES)) return;
    assume(unroller, condition->args[0], change);
    assume(unroller, condition->args[1], change);
}

static Expr *without_assumed(Unroller *unroller, Expr *condition) {
    if (note_of(unroller, condition)->assumed) return expr_bool(unroller->ir, true);
    if (condition->op != EXPR_AND || !expr_is_within(condition, INLINED_NODES)) return condition;
    Expr *a = without_assumed(unroller, condition->args[0]), *b = without_assumed(unroller, condition->args[1]);
    return a == condition->args[0] && b == condition->args[1] ? condition : ix_and(unroller->ir, a, b);
}

static Expr *substitute_condition(Unroller *unroller, Expr *condition) {
    return without_assumed(unroller, substitute(unroller, condition));
}

// ---- Statements ----

// A new variable with all that is known of both the old one and its value.
static Var *renew(Unroller *unroller, const Var *var, const Expr *value) {
    const Expr *old = var->expr;
    int64_t min = max64(old->min, value->min), max = min64(old->max, value->max);
    int64_t divisor = max64(old->divisor, value->divisor);
    Var *renewed = dtype_is_integer(old->type) && min <= max
                       ? var_in_range(unroller->ir, var->name, VAR_BOUND, old->type, min, max, divisor)
                       : var_like(unroller->ir, var->name, old);
    bind(unroller, var, renewed->expr);
    return renewed;
}

static void copy_block(Unroller *unroller, Block *out, Block block);

static Stmt *add(Unroller *unroller, Block *out, StmtKind kind, Position at) {
    if (++unroller->statements > ENTRY_LIMIT)
        fail(unroller->ir->context, at, "this kernel unrolls to more than %d statements for each thread", ENTRY_LIMIT);
    return thin_add(unroller->ir, out, kind, at);
}

static void copy_let(Unroller *unroller, Block *out, const Stmt *stmt) {
    Expr *value = substitute(unroller, stmt->value);
    bool is_index = !dtype_is_float(value->type) && !(value->uses & USES_MEMORY);
    bool inlined = (is_index || !value->count) && expr_is_within(value, INLINED_NODES);
    if (expr_is_const(value) || (inlined && !let_narrows(stmt))) {
        bind(unroller, stmt->var, value);
        return;
    }
    Stmt *let = add(unroller, out, STMT_LET, stmt->at);
    let->value = value;
    let->var = renew(unroller, stmt->var, value);
}

static void copy_instruction(Unroller *unroller, Block *out, const Stmt *stmt) {
    Instruction instruction = stmt->instruction;
    if (instruction.guard) instruction.guard = substitute_condition(unroller, instruction.guard);
    bool never = instruction.guard && expr_is(instruction.guard, false);
    if (instruction.guard && expr_is(instruction.guard, true)) drop_guard(&instruction);
    instruction.operands.capacity = instruction.operands.count;
    instruction.operands.items =
        duplicate(unroller->ir->context, instruction.operands.items, sizeof(Operand) * instruction.operands.count);
    vec_each (operand, instruction.operands) {
        Expr *expr = operand->expr;
        if (operand->role != OPERAND_WRITTEN || expr->op != EXPR_VAR)
            operand->expr = substitute(unroller, expr);
        else if (never)
            bind(unroller, expr->var,
                 substitute(unroller,
                            default_result(unroller->ir, &instruction, (int)(operand - instruction.operands.items))));
        else
            operand->expr = renew(unroller, expr->var, expr)->expr;
    }
    if (!never) add(unroller, out, STMT_INSTRUCTION, stmt->at)->instruction = instruction;
}

// Neighbours with one condition become one branch, as the lanes of a vector at a tile's edge do.
static Stmt *branch_on(Unroller *unroller, Block *out, Position at, Expr *condition) {
    Stmt *last = out->count ? vec_last(*out) : NULL;
    if (last && last->kind == STMT_IF && last->value == condition && !(condition->uses & USES_MEMORY)) return last;
    Stmt *branch = add(unroller, out, STMT_IF, at);
    branch->value = condition;
    return branch;
}

static void copy_if(Unroller *unroller, Block *out, const Stmt *stmt) {
    Expr *condition = substitute_condition(unroller, stmt->value);
    if (expr_is_const(condition)) {
        copy_block(unroller, out, expr_is(condition, true) ? stmt->body : stmt->otherwise);
        return;
    }
    Stmt *branch = branch_on(unroller, out, stmt->at, condition);
    assume(unroller, condition, 1);
    copy_block(unroller, &branch->body, stmt->body);
    assume(unroller, condition, -1);
    copy_block(unroller, &branch->otherwise, stmt->otherwise);
}

static void set_stopped(Unroller *unroller, Block *out, Position at, Buffer *stopped, bool value) {
    Ir *ir = unroller->ir;
    thin_store(ir, out, at, expr_address(ir, stopped, (Expr *[]){expr_int(ir, 0)}), expr_bool(ir, value));
}

static void copy_jump(Unroller *unroller, Block *out, const Stmt *stmt) {
    const Exits *exits = unroller->exits;
    if (exits && exits->stopped && stmt->kind == STMT_BREAK) set_stopped(unroller, out, stmt->at, exits->stopped, true);
    add(unroller, out, exits ? STMT_BREAK : stmt->kind, stmt->at);
}

// ---- Loops ----

static void find_exits(Block block, Exits *exits) {
    vec_each (stmt, block) {
        exits->breaks |= (*stmt)->kind == STMT_BREAK;
        exits->continues |= (*stmt)->kind == STMT_CONTINUE;
        if ((*stmt)->kind != STMT_IF) continue;
        find_exits((*stmt)->body, exits);
        find_exits((*stmt)->otherwise, exits);
    }
}

static bool asks_to_unroll(const Stmt *loop) {
    return loop->loop.kind == LOOP_UNROLLED || loop->loop.kind == LOOP_VECTORIZED;
}

static bool wants_unrolling(Unroller *unroller, const Stmt *loop, const Expr *trips) {
    bool indexes = note_of(unroller, loop->var->expr)->reaches & REACHES_INDEX;
    if (!expr_is_const(trips)) return indexes && trips->min > INT64_MIN && trips->max <= GUARDED_TRIPS;
    return indexes || asks_to_unroll(loop) || trips->max <= 1;
}

// Saturates just above the greater limit.
static int64_t unrolled_size(Unroller *unroller, Block block, int64_t trips) {
    int64_t size = trips > 1 && !block.count;
    vec_each (item, block) {
        const Stmt *stmt = *item;
        bool unrolls = stmt->kind == STMT_FOR && wants_unrolling(unroller, stmt, stmt->value);
        size += !unrolls + unrolled_size(unroller, stmt->body, unrolls ? stmt->value->max : 1);
        size += unrolled_size(unroller, stmt->otherwise, 1);
    }
    return min64(size * max64(0, min64(trips, ASKED_LIMIT + 1)), ASKED_LIMIT + 1);
}

static Block *open_once(Unroller *unroller, Block *out, Position at) {
    return &add(unroller, out, STMT_FOREVER, at)->body;
}

static void close_once(Unroller *unroller, Block *body, Position at) {
    if (!block_jumps_away(*body)) add(unroller, body, STMT_BREAK, at);
}

static void copy_trip(Unroller *unroller, Block *out, const Stmt *loop, const Exits *exits) {
    Ir *ir = unroller->ir;
    Block *body = exits->continues ? open_once(unroller, out, loop->at) : out;
    copy_block(unroller, body, loop->body);
    if (exits->continues) close_once(unroller, body, loop->at);
    if (!exits->stopped) return;
    Stmt *test = block_if(ir, out, loop->at, expr_load(ir, exits->stopped, (Expr *[]){expr_int(ir, 0)}));
    add(unroller, &test->body, STMT_BREAK, loop->at);
}

static void unroll(Unroller *unroller, Block *out, const Stmt *loop, Expr *trips) {
    Ir *ir = unroller->ir;
    Exits exits = {0};
    find_exits(loop->body, &exits);
    if (exits.breaks && exits.continues) {
        exits.stopped = buffer_new(ir, "stopped", loop->at, SPACE_LOCAL, TYPE_BOOL, 1, (int64_t[]){1});
        set_stopped(unroller, out, loop->at, exits.stopped, false);
    }
    const Exits *outer = unroller->exits;
    unroller->exits = exits.breaks || exits.continues ? &exits : outer;
    Block *body = exits.breaks ? open_once(unroller, out, loop->at) : out;
    for (int64_t trip = 0; trip < trips->max && !block_jumps_away(*body); trip++) {
        bind(unroller, loop->var, expr_const(ir, loop->var->expr->type, trip));
        Expr *runs = trip < trips->min ? NULL : expr_binary(ir, EXPR_LT, expr_const(ir, trips->type, trip), trips);
        copy_trip(unroller, runs ? &block_if(ir, body, loop->at, runs)->body : body, loop, &exits);
    }
    if (exits.breaks) close_once(unroller, body, loop->at);
    unroller->exits = outer;
}

static void keep_loop(Unroller *unroller, Block *out, const Stmt *stmt, Expr *trips) {
    Stmt *loop = add(unroller, out, stmt->kind, stmt->at);
    if (stmt->loop.kind == LOOP_ROLLED) loop->loop.kind = LOOP_ROLLED;
    if (trips) {
        loop->value = expr_cast(unroller->ir, stmt->var->expr->type, trips);
        loop->var = renew(unroller, stmt->var, var_counting(unroller->ir, stmt->var->name, loop->value)->expr);
    }
    const Exits *outer = unroller->exits;
    unroller->exits = NULL;
    copy_block(unroller, &loop->body, stmt->body);
    unroller->exits = outer;
}

static int64_t factor_of(void *data, const Stmt *loop) {
    Note *note = note_of(data, loop->var->expr);
    if (wants_unrolling(data, loop, loop->value)) return loop->value->max;
    if (!note->factor) note->factor = unroll_factor(&((Unroller *)data)->unrolling, loop);
    return note->factor;
}

static void copy_iterations(Unroller *unroller, Block *out, const Stmt *loop, Expr *first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        bind(unroller, loop->var, expr_cast(unroller->ir, loop->var->expr->type, ix_plus(unroller->ir, first, i)));
        copy_block(unroller, out, loop->body);
    }
}

// Runs `trips` times `factor` iterations from `first` on.
static void copy_in_groups(Unroller *unroller, Block *out, const Stmt *stmt, Expr *first, Expr *trips, int64_t factor) {
    Ir *ir = unroller->ir;
    if (trips->max <= 0) return;
    if (expr_is(trips, 1) || (expr_is_const(trips) && factor == 1)) {
        copy_iterations(unroller, out, stmt, first, trips->max * factor);
        return;
    }
    Stmt *loop = add(unroller, out, STMT_FOR, stmt->at);
    loop->value = trips;
    loop->loop.kind = factor == 1 ? LOOP_ROLLED : LOOP_SERIAL;
    loop->var = var_counting(ir, stmt->var->name, trips);
    copy_iterations(unroller, &loop->body, stmt, ix_add(ir, first, ix_times(ir, loop->var->expr, factor)), factor);
}

// Each of fewer than `factor` iterations stands under its own test, from which later passes take its loads.
static void copy_guarded(Unroller *unroller, Block *out, const Stmt *loop, Expr *first, Expr *trips, int64_t factor) {
    Ir *ir = unroller->ir;
    for (int64_t i = 0; i < min64(factor - 1, trips->max); i++) {
        Stmt *branch = block_if(ir, out, loop->at, ix_not(ir, ix_below(ir, trips, i + 1)));
        copy_iterations(unroller, &branch->body, loop, ix_plus(ir, first, i), 1);
    }
}

// The loop has no jumps.
static void unroll_in_part(Unroller *unroller, Block *out, const Stmt *loop, Expr *trips, int64_t factor) {
    Ir *ir = unroller->ir;
    Expr *zero = expr_const(ir, loop->var->expr->type, 0);
    trips = expr_binary(ir, EXPR_MAX, expr_cast(ir, zero->type, trips), zero);
    Expr *groups = ix_div(ir, trips, factor), *done = ix_times(ir, groups, factor), *left = ix_mod(ir, trips, factor);
    copy_in_groups(unroller, out, loop, zero, groups, factor);
    if (!expr_is_const(left) && unrolls_remainder(&unroller->unrolling, loop, factor))
        copy_guarded(unroller, out, loop, done, left, factor);
    else
        copy_in_groups(unroller, out, loop, done, left, 1);
}

// ptxas can take a minute over a kernel of a hundred thousand instructions.
static int size_limit(Unroller *unroller, const Stmt *loop) {
    if (!asks_to_unroll(loop)) return UNASKED_LIMIT;
    bool gains = note_of(unroller, loop->var->expr)->reaches || unrolled_size(unroller, loop->body, 1) < LONG_TRIP;
    return gains ? ASKED_LIMIT : NEEDLESS_LIMIT;
}

static void copy_for(Unroller *unroller, Block *out, const Stmt *stmt) {
    Expr *trips = substitute(unroller, stmt->value);
    if (trips->max <= 0) return;
    if (wants_unrolling(unroller, stmt, trips)) {
        int limit = size_limit(unroller, stmt);
        if (trips->max == 1 || unrolled_size(unroller, stmt->body, trips->max) <= limit) {
            unroll(unroller, out, stmt, trips);
            return;
        }
        unit_note(
            unroller->unit, stmt->at,
            format_string(unroller->ir->context, "a loop is not unrolled, as it would pass %d statements", limit));
    } else if (!wants_unrolling(unroller, stmt, stmt->value) && dtype_bits(stmt->var->expr->type) >= 32 &&
               unroller->statements < ROOM_LIMIT && factor_of(unroller, stmt) > 1) {
        unroll_in_part(unroller, out, stmt, trips, factor_of(unroller, stmt));
        return;
    }
    keep_loop(unroller, out, stmt, trips);
}

static void copy_store(Unroller *unroller, Block *out, const Stmt *stmt) {
    Stmt *store = add(unroller, out, STMT_STORE, stmt->at);
    store->store.target = substitute(unroller, stmt->store.target);
    store->value = substitute(unroller, stmt->value);
}

static void copy_block(Unroller *unroller, Block *out, Block block) {
    for (int i = 0; i < block.count && !block_jumps_away(*out); i++) {
        const Stmt *stmt = block.items[i];
        switch (stmt->kind) {
        case STMT_LET: copy_let(unroller, out, stmt); break;
        case STMT_STORE: copy_store(unroller, out, stmt); break;
        case STMT_IF: copy_if(unroller, out, stmt); break;
        case STMT_FOR: copy_for(unroller, out, stmt); break;
        case STMT_FOREVER: keep_loop(unroller, out, stmt, NULL); break;
        case STMT_BREAK:
        case STMT_CONTINUE: copy_jump(unroller, out, stmt); break;
        case STMT_RETURN: add(unroller, out, STMT_RETURN, stmt->at); break;
        case STMT_INSTRUCTION: copy_instruction(unroller, out, stmt); break;
        default: fail_as(unroller->ir->context, FAULT_INTERNAL, stmt->at, "a tile operation was never lowered");
        }
    }
}

void unroll_loops(const Unit *unit) {
    Unroller unroller = {.unit = unit, .ir = unit->ir};
    unroller.unrolling = (Unrolling){unit->ir, factor_of, &unroller, has_lonely_threads(unit)};
    mark_block(&unroller, unit->entry->body);
    Block body = {0};
    copy_block(&unroller, &body, unit->entry->body);
    unit->entry->body = body;
}
