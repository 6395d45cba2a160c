// The driver of instruction selection: expands every expression until only instructions are left.
#include "opt/select/select.h"

#include "base/text.h"
#include "ir/walk.h"

typedef struct {
    Expr *selected;
    Uses uses;
} Note;

static const char BRANCH[] = "branch";

static Note *note_of(Selector *selector, const Expr *expr) {
    return NOTE_OF(selector->ir->context, &selector->notes, Note, expr);
}

// ---- Opcodes ----

const char *spell(Selector *selector, const char *stem, const char *suffix) {
    Context *context = selector->ir->context;
    Map *by_suffix = map_get(&selector->spellings, stem);
    if (!by_suffix) {
        by_suffix = NEW(context, Map);
        map_put(context, &selector->spellings, stem, by_suffix);
    }
    const char *joined = map_get(by_suffix, suffix);
    if (joined) return joined;
    joined = format_string(context, "%s%s", stem, suffix);
    map_put(context, by_suffix, suffix, (void *)joined);
    return joined;
}

const char *with_type(Selector *selector, const char *stem, DType type) {
    static const char *const SUFFIXES[TYPE_COUNT] = {
        [TYPE_I16] = ".s16", [TYPE_U16] = ".u16",  [TYPE_I32] = ".s32", [TYPE_U32] = ".u32",
        [TYPE_I64] = ".s64", [TYPE_U64] = ".u64",  [TYPE_F16] = ".f16", [TYPE_BF16] = ".bf16",
        [TYPE_F32] = ".f32", [TYPE_TF32] = ".f32", [TYPE_F64] = ".f64",
    };
    if (dtype_is_integer(type) && dtype_bits(type) < 16) type = dtype_is_signed(type) ? TYPE_I16 : TYPE_U16;
    ENSURE(selector->ir->context, SUFFIXES[type]);
    return spell(selector, stem, SUFFIXES[type]);
}

const char *with_width(Selector *selector, const char *stem, DType type) {
    return spell(selector, stem, width_suffix(type));
}

// ---- Expressions ----

Uses uses_of(Selector *selector, const Expr *expr) {
    return note_of(selector, expr)->uses;
}

Expr *rarely(Selector *selector, Expr *condition, Expr *rare, Expr *usual) {
    return apply3(selector, usual->type, BRANCH, condition, rare, usual);
}

static Expr *expand_select(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *condition = expr->args[0], *a = expr->args[1], *b = expr->args[2];
    if (expr->type == TYPE_BOOL)
        return expr_binary(ir, EXPR_OR, ix_and(ir, condition, a), ix_and(ir, ix_not(ir, condition), b));
    if (condition->op == EXPR_NOT) return expr_select(ir, condition->args[0], b, a);
    bool is_real = dtype_is_float(a->type) && dtype_bits(a->type) >= 32;
    return apply3(selector, a->type, (is_real ? with_type : with_width)(selector, "selp", a->type), a, b, condition);
}

Expr *expand(Selector *selector, Expr *expr) {
    Expr *truncated = expand_truncation(selector, expr);
    if (truncated) return truncated;
    switch (expr->op) {
    case EXPR_CONST:
    case EXPR_VAR:
    case EXPR_LOAD:
    case EXPR_ADDRESS:
    case EXPR_LOOKUP:
    case EXPR_INSTRUCTION: return NULL;
    case EXPR_CAST: return expand_cast(selector, expr);
    case EXPR_REINTERPRET: return expand_reinterpret(selector, expr);
    case EXPR_PACK: return expand_pack(selector, expr);
    case EXPR_EXTRACT: return expand_extract(selector, expr);
    case EXPR_SELECT: return expand_select(selector, expr);
    case EXPR_MATH:
        return (dtype_is_float(expr->args[0]->type) ? expand_float_math : expand_integer_math)(selector, expr);
    default: return (dtype_is_float(expr->args[0]->type) ? expand_float : expand_integer)(selector, expr);
    }
}

static Expr *select_expr(Selector *selector, Expr *expr);

static Expr *select_operands(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    if (expr->op == EXPR_LOOKUP)
        return expr_lookup(ir, expr->table, select_expr(selector, expr_cast(ir, TYPE_U32, expr->args[0])));
    Expr *args[MAX_EXPR_ARGS] = {0};
    for (int i = 0; i < expr->count; i++) args[i] = select_expr(selector, expr->args[i]);
    if (expr->text == BRANCH) return expr_select(ir, args[0], args[1], args[2]);
    return expr_instruction(ir, expr->type, expr->text, expr->count, args);
}

static Expr *select_expr(Selector *selector, Expr *expr) {
    if (!expr->count || expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) return expr;
    Note *note = note_of(selector, expr);
    if (note->selected) return note->selected;
    Expr *simpler = expand(selector, expr);
    Expr *selected = simpler ? select_expr(selector, simpler) : select_operands(selector, expr);
    if (expr_is_const(selected) && dtype_is_float(selected->type) != dtype_is_float(expr->type))
        selected = apply1(selector, expr->type, with_width(selector, "mov", expr->type), selected);
    return note->selected = selected;
}

static Expr *select_address(Selector *selector, Expr *address) {
    int32_t offset;
    Expr *base = select_expr(selector, address_base(selector, address, &offset));
    return dtype_is_integer(base->type) ? by_constant(selector, EXPR_ADD, base, offset)
                                        : select_expr(selector, address);
}

// ---- Statements ----

static bool is_computed(const Expr *expr) {
    return expr->count && expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS && expr->op != EXPR_EXTRACT &&
           expr->op != EXPR_REINTERPRET && expr->op != EXPR_SELECT;
}

static void count_uses(Expr **slot, void *data) {
    Selector *selector = data;
    Expr *expr = *slot;
    if (note_of(selector, expr)->uses.all++) return;
    if (expr->op == EXPR_DIV) note_of(selector, expr->args[1])->uses.as_divisor++;
    selector->has_half_extremes |= (expr->op == EXPR_MIN || expr->op == EXPR_MAX) && expr->type == TYPE_F16;
    selector->encodes_small_floats |= dtype_is_float(expr->type) && dtype_bits(expr->type) <= 8 && is_computed(expr);
    for (int i = 0; i < expr->count; i++) count_uses(&expr->args[i], data);
}

static void count_in_stmt(Stmt *stmt, void *data) {
    stmt_each_expr(stmt, count_uses, data);
}

static void select_stmt(Stmt *stmt, void *data) {
    if (stmt->value) stmt->value = select_expr(data, stmt->value);
    if (stmt->kind != STMT_INSTRUCTION) return;
    if (stmt->instruction.guard) stmt->instruction.guard = select_expr(data, stmt->instruction.guard);
    vec_each (operand, stmt->instruction.operands)
        operand->expr = (operand->role == OPERAND_MEMORY ? select_address : select_expr)(data, operand->expr);
}

void select_instructions(const Unit *unit) {
    const Function *function = unit->module->function;
    Options options = function ? function->options : (Options){0};
    Selector selector = {
        .ir = unit->ir, .target = unit->target, .fast_math = options.fast_math, .disable_fma = options.disable_fma};
    block_visit(unit->entry->body, count_in_stmt, &selector);
    block_visit(unit->entry->body, select_stmt, &selector);
}
