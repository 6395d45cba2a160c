// Rewrites every access to a local array in terms of registers and pure values. arrays.h has the idea.
#include "ir/side_table.h"
#include "ir/walk.h"
#include "opt/arrays.h"

enum { INLINED_NODES = 24 };

typedef struct {
    Expr *replacement;
    int statement; // for which it holds, if the expression reads an array
} Note;

typedef struct {
    Arrays arrays;
    Ir *ir;
    SideTable notes;
    int statement;
} Translator;

// An element that takes its value once the instruction has run: from `value`, or else from `word`.
typedef struct {
    Buffer *buffer;
    Expr *index, *value;
    Word *word;
} Result;

typedef Vec(Result) Results;

static Note *note_of(Translator *translator, const Expr *expr) {
    return NOTE_OF(translator->ir->context, &translator->notes, Note, expr);
}

static Expr *translate(Translator *translator, Expr *expr) {
    if (!(expr->uses & (USES_MEMORY | USES_BOUND))) return expr;
    Note *note = note_of(translator, expr);
    if (note->replacement && (!(expr->uses & USES_MEMORY) || note->statement == translator->statement))
        return note->replacement;
    Expr *args[MAX_EXPR_ARGS] = {0}, *result = expr;
    bool changed = false;
    for (int i = 0; i < expr->count; i++) {
        args[i] = translate(translator, expr->args[i]);
        changed |= args[i] != expr->args[i];
    }
    if (expr->op == EXPR_LOAD)
        result = array_load(&translator->arrays, expr->buffer, args[0]);
    else if (expr->op == EXPR_ADDRESS)
        result = array_address(&translator->arrays, expr->buffer, args[0]);
    else if (changed)
        result = expr_rebuild(translator->ir, expr, args);
    *note = (Note){result, translator->statement};
    return result;
}

static void keep(Translator *translator, Stmt *stmt) {
    vec_push(translator->ir->context, translator->arrays.out, stmt);
}

// Narrow floats stay expressions, which neighbouring elements can work out two at a time.
static void translate_let(Translator *translator, Stmt *stmt) {
    Expr *value = translate(translator, stmt->value);
    const Expr *var = stmt->var->expr;
    bool narrow = dtype_is_float(value->type) && dtype_bits(value->type) < 32;
    bool same_facts = !dtype_is_integer(var->type) ||
                      (value->min >= var->min && value->max <= var->max && value->divisor >= var->divisor);
    if (expr_is_const(value) || (!value->count && same_facts) || (narrow && expr_is_within(value, INLINED_NODES))) {
        note_of(translator, var)->replacement = value;
        return;
    }
    stmt->value = value;
    keep(translator, stmt);
}

static void translate_store(Translator *translator, const Stmt *stmt) {
    const Expr *target = stmt->store.target;
    Expr *index = translate(translator, target->args[0]);
    array_store(&translator->arrays, target->buffer, index, translate(translator, stmt->value));
}

// ---- Instructions ----

// An instruction that updates registers in place may go on reading its other registers after it is issued.
static Expr *translate_input(Translator *translator, const Operand *operand, bool asynchronous) {
    Expr *expr = operand->expr;
    if (asynchronous && operand->role == OPERAND_REGISTER && expr->op == EXPR_LOAD) {
        Word *word = array_word(&translator->arrays, expr->buffer, translate(translator, expr->args[0]));
        if (word) return word_operand(&translator->arrays, word, false);
    }
    return translate(translator, expr);
}

// A result goes to a variable or register of its own where it can, so that the uses of one temporary do not tie each
// other down. `stays` keeps it in the array's register.
static Expr *translate_output(Translator *translator, const Operand *operand, Expr *index, bool guarded, bool stays,
                              Results *results) {
    Arrays *arrays = &translator->arrays;
    Result result = {.buffer = operand->expr->buffer, .index = index};
    Word *word = array_word(arrays, result.buffer, index);
    if (word && (stays || operand->role == OPERAND_UPDATED || (guarded && !word_is_known(word))))
        return word_operand(arrays, word, true);
    vec_each (earlier, *results) // the user's C++ may update one element several times
        if (operand->role == OPERAND_UPDATED && earlier->word && earlier->buffer == result.buffer &&
            earlier->index == index)
            return word_operand(arrays, earlier->word, true);
    if (operand->role == OPERAND_UPDATED || guarded)
        result.word = word_new(arrays, array_load(arrays, result.buffer, index));
    else
        result.value = var_new(translator->ir, result.buffer->name, VAR_BOUND, result.buffer->type)->expr;
    vec_push(translator->ir->context, results, result);
    return result.word ? word_operand(arrays, result.word, true) : result.value;
}

// Nothing is read once an output is set up, so that no register is known by the value that it is about to lose.
static void translate_operands(Translator *translator, Instruction *instruction, Results *results) {
    bool asynchronous = false, stays = holds_wgmma(instruction); // accumulators.c follows its results by register
    vec_each (operand, instruction->operands) asynchronous |= operand->role == OPERAND_UPDATED;
    vec_each (operand, instruction->operands) {
        if (!operand_is_written(operand))
            operand->expr = translate_input(translator, operand, asynchronous);
        else if (operand->expr->op == EXPR_ADDRESS)
            translate(translator, operand->expr->args[0]);
    }
    vec_each (operand, instruction->operands) {
        if (!operand_is_written(operand) || operand->expr->op != EXPR_ADDRESS) continue;
        Expr *index = translate(translator, operand->expr->args[0]);
        operand->expr = translate_output(translator, operand, index, instruction->guard != NULL, stays, results);
    }
}

static void skip_instruction(Translator *translator, const Instruction *instruction) {
    for (int i = 0; i < instruction->operands.count; i++) {
        const Operand *operand = &instruction->operands.items[i];
        if (operand->role != OPERAND_WRITTEN || operand->expr->op != EXPR_VAR) continue;
        Expr *value = translate(translator, default_result(translator->ir, instruction, i));
        note_of(translator, operand->expr)->replacement = value;
    }
}

static void translate_instruction(Translator *translator, Stmt *stmt) {
    Arrays *arrays = &translator->arrays;
    Instruction *instruction = &stmt->instruction;
    Expr *guard = instruction->guard ? translate(translator, instruction->guard) : NULL;
    if (guard && expr_is(guard, false)) {
        skip_instruction(translator, instruction);
        return;
    }
    instruction->guard = guard;
    if (guard && expr_is(guard, true)) drop_guard(instruction);
    Results results = {0};
    translate_operands(translator, instruction, &results);
    keep(translator, stmt);
    vec_each (result, results) {
        Expr *value = result->word ? word_read(arrays, result->word, result->buffer->type) : result->value;
        array_store(arrays, result->buffer, result->index, value);
    }
}

// ---- Control flow ----

static void translate_statements(Translator *translator, Block block);

static void translate_scope(Translator *translator, Block *block) {
    Arrays *arrays = &translator->arrays;
    Block original = *block, *outer = arrays->out;
    Scope *outer_scope = arrays->scope;
    *block = (Block){0};
    arrays->out = block;
    arrays->scope = NEW(translator->ir->context, Scope);
    translate_statements(translator, original);
    arrays_settle(arrays);
    arrays->scope->closed = true;
    arrays->scope = outer_scope;
    arrays->out = outer;
}

static void translate_if(Translator *translator, Stmt *stmt) {
    stmt->value = translate(translator, stmt->value);
    if (expr_is_const(stmt->value)) {
        translate_statements(translator, expr_is(stmt->value, true) ? stmt->body : stmt->otherwise);
        return;
    }
    arrays_settle(&translator->arrays);
    keep(translator, stmt);
    translate_scope(translator, &stmt->body);
    translate_scope(translator, &stmt->otherwise);
}

static void forget_written(Stmt *stmt, void *data) {
    if (stmt->kind == STMT_STORE) array_forget(data, stmt->store.target->buffer, stmt->store.target->args[0]);
    if (stmt->kind != STMT_INSTRUCTION) return;
    vec_each (operand, stmt->instruction.operands)
        if (operand_is_written(operand) && operand->expr->op == EXPR_ADDRESS)
            array_forget(data, operand->expr->buffer, operand->expr->args[0]);
}

static void translate_loop(Translator *translator, Stmt *stmt) {
    if (stmt->value) stmt->value = translate(translator, stmt->value);
    if (stmt->value && stmt->value->max <= 0) return;
    arrays_settle(&translator->arrays);
    keep(translator, stmt);
    block_visit(stmt->body, forget_written, &translator->arrays);
    translate_scope(translator, &stmt->body);
}

static void translate_statements(Translator *translator, Block block) {
    for (int i = 0; i < block.count && !block_jumps_away(*translator->arrays.out); i++) {
        Stmt *stmt = block.items[i];
        translator->statement++;
        translator->arrays.at = stmt->at;
        switch (stmt->kind) {
        case STMT_LET: translate_let(translator, stmt); break;
        case STMT_STORE: translate_store(translator, stmt); break;
        case STMT_INSTRUCTION: translate_instruction(translator, stmt); break;
        case STMT_IF: translate_if(translator, stmt); break;
        case STMT_FOR:
        case STMT_FOREVER: translate_loop(translator, stmt); break;
        default: arrays_settle(&translator->arrays); keep(translator, stmt);
        }
    }
}

void assign_registers(const Unit *unit) {
    Translator translator = {.arrays = {.unit = unit, .ir = unit->ir}, .ir = unit->ir};
    arrays_plan(&translator.arrays);
    translate_scope(&translator, &unit->entry->body);
    arrays_finish(&translator.arrays, &unit->entry->body);
}
