// Prints the instructions that work out an expression, and remembers which register holds the result.
#include "ptx/writer.h"

#include <string.h>

enum { MAX_ARGS = 4 };

typedef struct {
    Bank bank;
    int number;
    const Stretch *stretch;
} Known;

Value new_register(Writer *writer, DType type) {
    int bits = dtype_bits(type);
    Bank bank = type == TYPE_BOOL ? BANK_PREDICATE : bits <= 16 ? BANK_16 : bits == 32 ? BANK_32 : BANK_64;
    return (Value){bank, writer->registers[bank]++, NULL};
}

Stretch *open_stretch(Writer *writer) {
    Stretch *outer = writer->stretch;
    writer->stretch = NEW(writer->ir->context, Stretch);
    return outer;
}

void close_stretch(Writer *writer, Stretch *outer) {
    writer->stretch->closed = true;
    writer->stretch = outer;
}

static Value remember(Writer *writer, const Expr *expr, Value value, const Stretch *stretch) {
    *NOTE_OF(writer->ir->context, &writer->known, Known, expr) = (Known){value.bank, value.number, stretch};
    return value;
}

// Has no bank if no register holds it.
static Value recall(Writer *writer, const Expr *expr) {
    const Known *known = NOTE_OF(writer->ir->context, &writer->known, Known, expr);
    return known->stretch && !known->stretch->closed ? (Value){known->bank, known->number, NULL} : (Value){0};
}

// ---- Variables ----

static Value buffer_register(Writer *writer, const Buffer *buffer) {
    Context *context = writer->ir->context;
    const Value *held = map_get(&writer->buffers, buffer);
    if (held) return *held;
    Value value = new_register(writer, buffer->type);
    map_put(context, &writer->buffers, buffer, duplicate(context, &value, sizeof value));
    return value;
}

Value bind_variable(Writer *writer, const Var *var) {
    const Buffer *home = map_get(&writer->homes, var);
    Value value = home ? buffer_register(writer, home) : new_register(writer, var->expr->type);
    return remember(writer, var->expr, value, writer->stretch);
}

void print_let(Writer *writer, const Var *var, const Expr *value) {
    bool never_changes = value->op == EXPR_VAR ? !map_get(&writer->homes, value->var) : value->op != EXPR_LOAD;
    if (never_changes && !map_get(&writer->homes, var))
        remember(writer, var->expr, register_of(writer, value), writer->stretch);
    else
        compute_into(writer, bind_variable(writer, var), value);
}

static void read_argument(Writer *writer, int index, const char *reg) {
    const Argument *argument = &writer->entry->arguments.items[index];
    const char *entry = writer->entry->name;
    DType type = argument->var->expr->type;
    Text *text = &writer->prologue;
    if (argument->kind == ARGUMENT_TENSOR_MAP) {
        text_printf(text, "\tmov.b64 %s, %s_param_%d;\n\tcvta.param.u64 %s, %s;\n", reg, entry, index, reg, reg);
    } else if (type == TYPE_BOOL) {
        int byte = new_register(writer, TYPE_U8).number;
        text_printf(text, "\tld.param.u8 %%h%d, [%s_param_%d];\n\tsetp.ne.u16 %s, %%h%d, 0;\n", byte, entry, index, reg,
                    byte);
    } else {
        int bits = dtype_bits(type);
        text_printf(text, "\tld.param.%c%d %s, [%s_param_%d];\n", dtype_is_signed(type) ? 's' : 'u',
                    bits < 8 ? 8 : bits, reg, entry, index);
        if (bits < 8 && dtype_is_signed(type))
            text_printf(text, "\tshl.b16 %s, %s, %d;\n\tshr.s16 %s, %s, %d;\n", reg, reg, 16 - bits, reg, reg,
                        16 - bits);
    }
}

// Arguments and special registers are read at the top of the entry, when they are first needed.
static Value read_input(Writer *writer, const Var *var) {
    Context *context = writer->ir->context;
    Value value = new_register(writer, var->expr->type);
    const char *reg = format_string(context, "%s%d", bank_prefix(value.bank), value.number);
    int index = 0;
    while (index < writer->entry->arguments.count && writer->entry->arguments.items[index].var != var) index++;
    if (index < writer->entry->arguments.count)
        read_argument(writer, index, reg);
    else if (var->kind == VAR_SPECIAL)
        text_printf(&writer->prologue, "\tmov%s %s, %s;\n", bank_type(value.bank), reg, var->name);
    else
        fail_as(context, FAULT_INTERNAL, writer->at, "%s is used where it is not bound", var->name);
    return remember(writer, var->expr, value, writer->outermost);
}

// ---- Operations ----

static void put_pattern(Writer *writer, const char *pattern, const Value *operands) {
    const char *rest = pattern;
    for (const char *mark; (mark = strchr(rest, '$')); rest = mark + 2) {
        put_pattern_piece(writer, rest, (size_t)(mark - rest), NULL);
        put_value(writer, operands[mark[1] - '0']);
    }
    put_pattern_piece(writer, rest, strlen(rest), NULL);
    put(writer, pattern[0] == '{' ? "\n" : ";\n");
}

// Takes a new register for the result if `target` has no bank.
static Value print_instruction(Writer *writer, Value target, const Expr *expr) {
    Value operands[1 + MAX_ARGS];
    bool is_move = expr->count == 1 && expr_is_const(expr->args[0]) && !strncmp(expr->text, "mov.", 4);
    for (int i = 0; i < expr->count; i++) {
        const Expr *arg = expr->args[i];
        operands[1 + i] = is_move ? (Value){.constant = arg} : value_of(writer, arg);
        if (arg->type == TYPE_BOOL) operands[1 + i] = register_of(writer, arg);
    }
    operands[0] = target.bank ? target : new_register(writer, expr->type);
    begin_line(writer);
    if (strchr(expr->text, '$')) {
        put_pattern(writer, expr->text, operands);
        return operands[0];
    }
    put(writer, expr->text);
    for (int i = 0; i <= expr->count; i++) {
        put(writer, i ? ", " : " ");
        put_value(writer, operands[i]);
    }
    put(writer, ";\n");
    return operands[0];
}

static int table_number(Writer *writer, const Table *table) {
    Shared *shared = writer->shared;
    for (int i = 0; i < shared->tables.count; i++)
        if (shared->tables.items[i] == table) return i;
    vec_push(writer->ir->context, &shared->tables, table);
    return shared->tables.count - 1;
}

// A lookup may be worked out where its guard, and so its index's range, does not hold. It must never leave its table.
static Value print_lookup(Writer *writer, const Expr *expr) {
    Value index = register_of(writer, expr->args[0]);
    Value address = new_register(writer, TYPE_U64), result = new_register(writer, TYPE_I32);
    begin_line(writer);
    text_printf(&writer->code, "mov.b64 %%d%d, tilecc_table_%d;\n\t", address.number,
                table_number(writer, expr->table));
    const char *pattern = format_string(writer->ir->context,
                                        "min.u32 $0, $2, %d;\nmad.wide.u32 $1, $0, 4, $1;\nld.global.nc.b32 $0, [$1]",
                                        expr->table->count - 1);
    put_pattern(writer, pattern, (Value[]){result, address, index});
    return result;
}

static Value print_branch(Writer *writer, const Expr *expr) {
    Value condition = register_of(writer, expr->args[0]), result = new_register(writer, expr->type);
    int done = writer->labels++;
    compute_into(writer, result, expr->args[2]);
    put_branch(writer, &condition, false, done);
    Stretch *outer = open_stretch(writer);
    compute_into(writer, result, expr->args[1]);
    close_stretch(writer, outer);
    put_label(writer, done);
    return result;
}

static Value work_out(Writer *writer, const Expr *expr) {
    if (expr->op == EXPR_INSTRUCTION) return print_instruction(writer, (Value){0}, expr);
    if (expr->op == EXPR_LOOKUP) return print_lookup(writer, expr);
    if (expr->op == EXPR_SELECT) return print_branch(writer, expr);
    ENSURE(writer->ir->context, expr_is_const(expr));
    Value result = new_register(writer, expr->type);
    put_move(writer, result, (Value){.constant = expr});
    return result;
}

Value register_of(Writer *writer, const Expr *expr) {
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) return buffer_register(writer, expr->buffer);
    Value value = recall(writer, expr);
    if (value.bank) return value;
    if (expr->op == EXPR_VAR) return read_input(writer, expr->var);
    return remember(writer, expr, work_out(writer, expr), writer->stretch);
}

// PTX has no immediates for floats narrower than 32 bits.
Value value_of(Writer *writer, const Expr *expr) {
    bool is_immediate = expr_is_const(expr) && (!dtype_is_float(expr->type) || dtype_bits(expr->type) >= 32);
    return is_immediate ? (Value){.constant = expr} : register_of(writer, expr);
}

void compute_into(Writer *writer, Value target, const Expr *expr) {
    if (expr->op == EXPR_INSTRUCTION && !recall(writer, expr).bank)
        print_instruction(writer, target, expr);
    else
        put_move(writer, target, expr_is_const(expr) ? (Value){.constant = expr} : register_of(writer, expr));
}
