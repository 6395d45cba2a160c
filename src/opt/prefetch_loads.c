// Software pipelining in registers: a loop loads what its next iteration will need, and works on this one's meanwhile.
//
//                                          next = ld [X]
//     for i in n:                          for i in n:
//         x = ld [X + i]          =>           x = next
//         work(x)                              @(i + 1 < n) next = ld [X + i + 1]
//                                              work(x)
//
// That takes a load of memory which the kernel does not write, at an address that only the loop's variable changes. An
// iteration waits as long for one load as for all, so where registers do not suffice for all, only those go ahead whose
// results other loads need for their addresses.
#include "base/integer.h"
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

enum { MOST_WORDS = 48, DEEPEST = 48 };

// Each number is that of the last loop for which it was true.
typedef struct {
    int judged, unforeseeable, in_address;
    int depth;
    Expr *value; // of a let
} Note;

typedef struct {
    const Unit *unit;
    Ir *ir;
    SideTable notes;
    int loop;
    bool has_check; // that loop has
    int spare;      // registers; -1 until that is needed
} Prefetcher;

static Note *note_of(Prefetcher *prefetcher, const Expr *expr) {
    return NOTE_OF(prefetcher->ir->context, &prefetcher->notes, Note, expr);
}

// ---- Which loads ----

static bool is_foreseeable(Prefetcher *prefetcher, const Expr *expr) {
    if (!expr || !(expr->uses & (USES_BOUND | USES_MEMORY))) return true;
    if (expr->uses & USES_MEMORY) return false;
    Note *note = note_of(prefetcher, expr);
    for (int i = 0; i < expr->count && note->judged != prefetcher->loop; i++) {
        bool is_known = is_foreseeable(prefetcher, expr->args[i]);
        note->depth = (int)max64(note->depth, note_of(prefetcher, expr->args[i])->depth + 1);
        if (!is_known || note->depth > DEEPEST) note->unforeseeable = prefetcher->loop;
    }
    note->judged = prefetcher->loop;
    return note->unforeseeable != prefetcher->loop;
}

static void note_results(Prefetcher *prefetcher, const Stmt *stmt, const Map *written) {
    if (stmt->kind == STMT_LET) {
        Expr *value = stmt->value;
        bool is_known = value->op == EXPR_LOAD ? !map_get(written, value->buffer) : is_foreseeable(prefetcher, value);
        is_known &= !(prefetcher->has_check && let_narrows(stmt));
        *note_of(prefetcher, stmt->var->expr) = (Note){.unforeseeable = is_known ? 0 : prefetcher->loop,
                                                       .depth = note_of(prefetcher, value)->depth + 1,
                                                       .value = value};
    } else if (stmt->kind == STMT_INSTRUCTION) {
        vec_each (operand, stmt->instruction.operands)
            if (operand->role == OPERAND_WRITTEN) note_of(prefetcher, operand->expr)->unforeseeable = prefetcher->loop;
    }
}

static void mark_address(Prefetcher *prefetcher, const Expr *expr, int depth) {
    if (!expr || !(expr->uses & USES_BOUND) || depth > DEEPEST) return;
    Note *note = note_of(prefetcher, expr);
    if (note->in_address == prefetcher->loop) return;
    note->in_address = prefetcher->loop;
    mark_address(prefetcher, note->value, depth + 1);
    for (int i = 0; i < expr->count; i++) mark_address(prefetcher, expr->args[i], depth + 1);
}

static bool can_go_ahead(Prefetcher *prefetcher, const Stmt *stmt) {
    const Instruction *load = &stmt->instruction;
    if (!is_global_load(stmt) || !load->transfer->is_constant || !is_foreseeable(prefetcher, load->guard)) return false;
    if (prefetcher->has_check && !load->transfer->tensor) return false;
    vec_each (operand, load->operands)
        if (operand->role != OPERAND_WRITTEN && !is_foreseeable(prefetcher, operand->expr)) return false;
    return true;
}

static bool gives_address(Prefetcher *prefetcher, const Instruction *load) {
    for (const Operand *result = load->operands.items; result->role == OPERAND_WRITTEN; result++)
        if (note_of(prefetcher, result->expr)->in_address == prefetcher->loop) return true;
    return false;
}

static int words_of(Block loads) {
    int64_t words = 0;
    vec_each (load, loads) words += ceil_div((*load)->instruction.transfer->bytes, 4);
    return (int)words;
}

static bool fits(Prefetcher *prefetcher, Block loads) {
    if (prefetcher->spare < 0) prefetcher->spare = (int)min64(spare_registers(prefetcher->unit), MOST_WORDS);
    return words_of(loads) <= prefetcher->spare;
}

typedef struct {
    Context *context;
    Map registers;
} Written;

static void note_written(Stmt *stmt, void *data) {
    Written *written = data;
    if (stmt->kind == STMT_STORE) map_put(written->context, &written->registers, stmt->store.target->buffer, stmt);
    if (stmt->kind != STMT_INSTRUCTION) return;
    vec_each (operand, stmt->instruction.operands)
        if (operand->expr->op == EXPR_ADDRESS)
            map_put(written->context, &written->registers, operand->expr->buffer, stmt);
}

static Block choose_loads(Prefetcher *prefetcher, const Stmt *loop) {
    Context *context = prefetcher->ir->context;
    Written written = {.context = context};
    block_visit(loop->body, note_written, &written);
    prefetcher->has_check = block_contains(loop->body, is_check);
    Block all = {0}, of_addresses = {0};
    vec_each (item, loop->body) {
        if (can_go_ahead(prefetcher, *item)) vec_push(context, &all, *item);
        note_results(prefetcher, *item, &written.registers);
        if ((*item)->kind == STMT_INSTRUCTION)
            vec_each (operand, (*item)->instruction.operands)
                if (operand->role == OPERAND_MEMORY) mark_address(prefetcher, operand->expr, 0);
    }
    if (!all.count || fits(prefetcher, all)) return all;
    vec_each (load, all)
        if (gives_address(prefetcher, &(*load)->instruction)) vec_push(context, &of_addresses, *load);
    return fits(prefetcher, of_addresses) ? of_addresses : (Block){0};
}

// ---- Rewriting ----

// The loop as one iteration sees it, for code that is outside that iteration.
typedef struct {
    Prefetcher *prefetcher;
    Rewriter rewriter;
    Map lets; // the loop's own
    Block *out;
    Position at;
    Expr *exists;
} Iteration;

static Expr *through_let(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    Iteration *iteration = rewriter->data;
    Expr *value = map_get(&iteration->lets, expr);
    if (value && value->op == EXPR_LOAD) return thin_let(rewriter->ir, iteration->out, iteration->at, "held", value);
    return value ? rewrite_expr(rewriter, value) : NULL;
}

static void open_iteration(Iteration *iteration, const Stmt *loop, Expr *index) {
    Ir *ir = iteration->prefetcher->ir;
    iteration->rewriter = (Rewriter){ir, .node = through_let, .data = iteration};
    iteration->at = loop->at;
    iteration->exists = ix_binary(ir, EXPR_LT, index, loop->value);
    rewriter_bind(&iteration->rewriter, loop->var, index);
    vec_each (stmt, loop->body)
        if ((*stmt)->kind == STMT_LET) map_put(ir->context, &iteration->lets, (*stmt)->var->expr, (*stmt)->value);
}

static void load_into(Iteration *iteration, const Stmt *original, Expr *const *registers) {
    Ir *ir = iteration->prefetcher->ir;
    const Instruction *like = &original->instruction;
    Instruction load = {like->text, .guard = iteration->exists, .removable = true};
    if (like->guard) load.guard = ix_and(ir, load.guard, rewrite_expr(&iteration->rewriter, like->guard));
    vec_each (operand, like->operands) {
        Expr *expr =
            operand->role == OPERAND_WRITTEN ? *registers++ : rewrite_expr(&iteration->rewriter, operand->expr);
        vec_push(ir->context, &load.operands, (Operand){operand->role, expr});
    }
    if (expr_is(load.guard, true)) drop_guard(&load);
    thin_add(ir, iteration->out, STMT_INSTRUCTION, original->at)->instruction = load;
}

// Leaves in `body` the lets that take the load's place.
static void send_ahead(Iteration *first, Iteration *next, const Stmt *load, Block *body) {
    Ir *ir = first->prefetcher->ir;
    Expr *registers[4], *zero = expr_int(ir, 0);
    for (int i = 0; load->instruction.operands.items[i].role == OPERAND_WRITTEN; i++) {
        Expr *result = load->instruction.operands.items[i].expr;
        Buffer *buffer = buffer_new(ir, "next", load->at, SPACE_LOCAL, result->type, 1, (int64_t[]){1});
        registers[i] = expr_address(ir, buffer, &zero);
        Stmt *let = thin_add(ir, body, STMT_LET, load->at);
        let->var = result->var;
        let->value = expr_load(ir, buffer, &zero);
    }
    load_into(first, load, registers);
    load_into(next, load, registers);
}

// A fence waits for the loads before it.
static bool is_fence(const Stmt *stmt) {
    return is_instruction(stmt, "fence");
}

static void pipeline(Prefetcher *prefetcher, Block *before, Stmt *loop, Block loads) {
    Ir *ir = prefetcher->ir;
    Block body = {0}, ahead = {0};
    Iteration first = {prefetcher, .out = before}, next = {prefetcher, .out = &ahead};
    open_iteration(&first, loop, expr_const(ir, loop->var->expr->type, 0));
    open_iteration(&next, loop, ix_plus(ir, loop->var->expr, 1));
    int last = loop->body.count - 1, sent = 0;
    while (loop->body.items[last] != vec_last(loads) && !is_fence(loop->body.items[last])) last--;
    for (int i = 0; i < loop->body.count; i++) {
        if (sent < loads.count && loop->body.items[i] == loads.items[sent])
            send_ahead(&first, &next, loads.items[sent++], &body);
        else
            vec_push(ir->context, &body, loop->body.items[i]);
        if (i == last) block_append(ir, &body, ahead);
    }
    loop->body = body;
}

static bool may_end_early(const Stmt *stmt) {
    return is_jump(stmt) || (stmt->kind == STMT_INSTRUCTION && !is_check(stmt) && stops_every_load(&stmt->instruction));
}

static bool is_candidate(const Stmt *stmt) {
    return stmt->kind == STMT_FOR && stmt->value->max > 1 && dtype_bits(stmt->value->type) >= 32 &&
           has_global_load(stmt->body) && !block_contains(stmt->body, may_end_early);
}

// Inner loops have the first claim on the registers.
static void prefetch_in(Prefetcher *prefetcher, Block *block) {
    Block out = {0};
    vec_each (item, *block) {
        Stmt *stmt = *item;
        if (stmt->body.count) prefetch_in(prefetcher, &stmt->body);
        if (stmt->otherwise.count) prefetch_in(prefetcher, &stmt->otherwise);
        prefetcher->loop++;
        Block loads = is_candidate(stmt) ? choose_loads(prefetcher, stmt) : (Block){0};
        if (loads.count) pipeline(prefetcher, &out, stmt, loads);
        prefetcher->spare -= words_of(loads);
        vec_push(prefetcher->ir->context, &out, stmt);
    }
    *block = out;
}

void prefetch_loads(const Unit *unit) {
    Prefetcher prefetcher = {unit, unit->ir, .spare = -1};
    if (block_contains(unit->entry->body, is_global_load)) prefetch_in(&prefetcher, &unit->entry->body);
}
