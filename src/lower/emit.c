// Appending per-thread statements, and the few values that say which thread this is.
#include "lower/lowering.h"

#include <string.h>

static Position here(const Lowering *lowering) {
    return lowering->stmt ? lowering->stmt->at : lowering->kernel->at;
}

static void add_operands(Lowering *lowering, Instruction *instruction, Text *text, char letter, va_list *arguments) {
    static const char LETTERS[] = "vrmwu";
    bool is_list = letter < 'a';
    OperandRole role = (OperandRole)(strchr(LETTERS, letter | ' ') - LETTERS);
    if (!is_list) {
        vec_push(lowering->context, &instruction->operands, (Operand){role, va_arg(*arguments, Expr *)});
        text_add(text, "$");
        return;
    }
    int count = va_arg(*arguments, int);
    Expr *const *items = va_arg(*arguments, Expr *const *);
    for (int i = 0; i < count; i++) {
        vec_push(lowering->context, &instruction->operands, (Operand){role, items[i]});
        text_add(text, i ? ", $" : "{$");
    }
    text_add(text, "}");
}

Instruction *emit(Lowering *lowering, const char *format, ...) {
    Instruction *instruction = &block_add(lowering->ir, lowering->out, STMT_INSTRUCTION, here(lowering))->instruction;
    Text text = {.context = lowering->context};
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        text_append(&text, format, (size_t)(mark - format));
        if (mark[1] == 's')
            text_add(&text, va_arg(arguments, const char *));
        else if (mark[1] == 'd')
            text_printf(&text, "%d", va_arg(arguments, int));
        else
            add_operands(lowering, instruction, &text, mark[1], &arguments);
    }
    va_end(arguments);
    text_add(&text, format);
    instruction->text = text_string(&text);
    return instruction;
}

Expr *emit_let(Lowering *lowering, const char *name, Expr *value) {
    if (value->op == EXPR_CONST || value->op == EXPR_VAR) return value;
    return block_let(lowering->ir, lowering->out, here(lowering), name, value);
}

Expr *new_result(Lowering *lowering, const char *name, DType type) {
    return var_new(lowering->ir, name, VAR_BOUND, type)->expr;
}

Block *enter_if(Lowering *lowering, Expr *condition) {
    Block *outer = lowering->out;
    if (!expr_is(condition, true)) lowering->out = &block_if(lowering->ir, outer, here(lowering), condition)->body;
    return outer;
}

Block *enter_for(Lowering *lowering, const char *name, Expr *trips, LoopKind kind, Expr **index) {
    Block *outer = lowering->out;
    *index = expr_const(lowering->ir, trips->type, 0);
    if (expr_is(trips, 1)) return outer;
    Stmt *loop = block_for(lowering->ir, outer, here(lowering), name, trips, kind);
    lowering->out = &loop->body;
    *index = loop->var->expr;
    return outer;
}

void leave(Lowering *lowering, Block *outer) {
    lowering->out = outer;
}

Expr *uniform_warp(Lowering *lowering) {
    Ir *ir = lowering->ir;
    Expr *warp = ix_div(ir, lowering->thread, WARP);
    if (expr_is_const(warp) || lowering->entry->threads % WARP) return warp;
    if (lowering->warp) return lowering->warp;
    Block *outer = lowering->out;
    lowering->out = &lowering->opening;
    lowering->warp = var_like(ir, "warp", warp)->expr;
    emit(lowering, "shfl.sync.idx.b32 %w, %r, 0, 31, -1", lowering->warp, warp)->removable = true;
    lowering->out = outer;
    return lowering->warp;
}

Var *thread_from(Lowering *lowering, int64_t first, int64_t count) {
    Ir *ir = lowering->ir;
    Expr *value = ix_plus(ir, lowering->thread, -first);
    vec_each (stmt, lowering->opening)
        if ((*stmt)->kind == STMT_LET && (*stmt)->value == value && (*stmt)->var->expr->min == 0 &&
            (*stmt)->var->expr->max == count - 1)
            return (*stmt)->var;
    Stmt *let = block_add(ir, &lowering->opening, STMT_LET, lowering->kernel->at);
    let->var = var_counting(ir, "thread", expr_int(ir, count));
    let->value = value;
    return let->var;
}

Expr *is_among(Lowering *lowering, int64_t first, int64_t count) {
    Ir *ir = lowering->ir;
    ThreadGroup group = lowering->stmt->group;
    Expr *among = expr_bool(ir, true);
    if (first > group.first) among = ix_not(ir, ix_below(ir, lowering->thread, first));
    if (first + count < group.first + group.count)
        among = ix_and(ir, among, ix_below(ir, lowering->thread, first + count));
    return among;
}

Expr *elect_in_warp(Lowering *lowering) {
    Expr *elected = new_result(lowering, "elected", TYPE_BOOL);
    emit(lowering, "elect.sync _|%w, -1", elected);
    return elected;
}

Expr *is_leader(Lowering *lowering) {
    Ir *ir = lowering->ir;
    ThreadGroup group = lowering->stmt->group;
    if (group.divergent || group.count == 1) return expr_bool(ir, true);
    if (!group_is_aligned(group, WARP) || !lowering->target->has_tma) return ix_is(ir, lowering->thread, group.first);
    Expr *elected = elect_in_warp(lowering);
    return group.count == WARP ? elected : ix_and(ir, ix_is(ir, uniform_warp(lowering), group.first / WARP), elected);
}
