// Inline PTX, and the other calls that are written in the hardware's own terms.
//
// The user's text becomes one instruction, in braces of its own. Whatever it writes goes to registers declared there
// and is moved out at the end, so it may write a result before it has read every operand:
//
//     T.asm("uint32", "not.b32 $0, $1;", x)     =>     { .reg .b32 tilecc_asm_0;  not.b32 tilecc_asm_0, x;
//                                                        mov.b32 result, tilecc_asm_0; }
#include "lower/lowering.h"
#include "lower/upper_products.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Expr *value;  // that it starts with, or NULL
    Expr *target; // where it goes afterwards, or NULL if the text only reads it
    DType type;
} AsmOperand;

static const char *register_kind(DType type) {
    return type == TYPE_BOOL ? "pred" : dtype_bits(type) == 16 ? "b16" : dtype_bits(type) == 32 ? "b32" : "b64";
}

static void add_operand(Lowering *lowering, Instruction *instruction, OperandRole role, Expr *expr) {
    vec_push(lowering->context, &instruction->operands, (Operand){role, expr});
}

// Comments are left out, and the last statement needs no semicolon.
static void add_text(Lowering *lowering, Instruction *instruction, Text *code, const AsmOperand *operands) {
    char last = ';';
    for (const char *at = without_upper_products(lowering->context, lowering->stmt->call.text); *at; at++) {
        if (!strncmp(at, "//", 2)) {
            at += strcspn(at, "\n") - 1;
            continue;
        }
        if (!strchr(" \t\r\n", *at)) last = *at;
        if (*at != '$') {
            text_append(code, at, 1);
            continue;
        }
        char *end;
        long number = strtol(at + 1, &end, 10);
        at = end - 1;
        const AsmOperand *operand = &operands[number];
        if (operand->target)
            text_printf(code, "tilecc_asm_%ld", number);
        else
            text_add(code, "$");
        if (!operand->target)
            add_operand(lowering, instruction, dtype_is_integer(operand->type) ? OPERAND_VALUE : OPERAND_REGISTER,
                        operand->value);
    }
    text_add(code, strchr(";}:", last) ? "\n" : ";\n");
}

static void emit_assembly(Lowering *lowering, const AsmOperand *operands, int count) {
    Instruction *instruction =
        &block_add(lowering->ir, lowering->out, STMT_INSTRUCTION, lowering->stmt->at)->instruction;
    Text code = {.context = lowering->context};
    text_add(&code, "{\n");
    for (int i = 0; i < count; i++) {
        if (!operands[i].target) continue;
        text_printf(&code, ".reg .%s tilecc_asm_%d;\n", register_kind(operands[i].type), i);
        if (!operands[i].value) continue;
        text_printf(&code, "mov.%s tilecc_asm_%d, $;\n", register_kind(operands[i].type), i);
        add_operand(lowering, instruction, OPERAND_REGISTER, operands[i].value);
    }
    add_text(lowering, instruction, &code, operands);
    for (int i = 0; i < count; i++) {
        if (!operands[i].target) continue;
        text_printf(&code, "mov.%s $, tilecc_asm_%d;\n", register_kind(operands[i].type), i);
        add_operand(lowering, instruction, OPERAND_WRITTEN, operands[i].target);
    }
    text_add(&code, "}");
    instruction->text = text_string(&code);
    instruction->removable = is_call(lowering->stmt, CALL_PURE_ASM);
}

// The address of a local element stands for its register; any other is one in its own state space.
static AsmOperand place_operand(Lowering *lowering, Expr *place) {
    Buffer *buffer = place->buffer;
    if (buffer->space != SPACE_LOCAL) {
        Expr *address = lower_place(lowering, place).address;
        return (AsmOperand){address, .type = address->type};
    }
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < buffer->rank; dim++) indices[dim] = lower_scalar(lowering, place->args[dim]);
    Buffer *array = registers_of(lowering, buffer, buffer->type);
    Expr *number = element_offset(lowering->ir, buffer, indices);
    return (AsmOperand){register_value(lowering, array, number), register_address(lowering, array, number),
                        buffer->type};
}

// What gives nothing back is an effect, which only one replica of an iteration has.
void lower_assembly(Lowering *lowering, const Stmt *stmt) {
    Exprs args = stmt->call.args;
    int own = stmt->var != NULL, lanes = lowering->frame->lanes;
    AsmOperand *operands = NEW_ARRAY(lowering->context, AsmOperand, own + args.count + 1);
    Values *values = NEW_ARRAY(lowering->context, Values, args.count + 1),
           always = same_in_all(lowering, expr_bool(lowering->ir, true));
    bool is_private = own;
    for (int i = 0; i < args.count; i++) {
        if (args.items[i]->op == EXPR_ADDRESS)
            operands[own + i] = place_operand(lowering, args.items[i]);
        else
            values[i] = lower_values(lowering, args.items[i], always);
        is_private |= operands[own + i].target != NULL;
    }
    Values results = {lanes, NEW_ARRAY(lowering->context, Expr *, lanes)};
    Block *outer = enter_if(lowering, is_private ? always.at[0] : effect_guard(lowering, NULL));
    for (int lane = 0; lane < lanes; lane++) {
        if (own) results.at[lane] = new_result(lowering, stmt->var->name, stmt->var->expr->type);
        if (own) operands[0] = (AsmOperand){NULL, results.at[lane], results.at[lane]->type};
        for (int i = 0; i < args.count; i++)
            if (values[i].count)
                operands[own + i] = (AsmOperand){lane_of(values[i], lane), .type = args.items[i]->type};
        emit_assembly(lowering, operands, own + args.count);
    }
    leave(lowering, outer);
    if (own) bind_values(lowering, stmt->var, results);
}

void lower_load_matrices(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *const *args = stmt->call.args.items, *words[4];
    Buffer *local = args[0]->buffer;
    Place row = lower_place(lowering, args[1]);
    int count = (int)args[2]->max;
    Expr *first = ix_div(ir, ix_times(ir, lower_scalar(lowering, args[0]->args[0]), dtype_bits(local->type)), 32);
    for (int i = 0; i < count; i++)
        words[i] = register_address(lowering, registers_of(lowering, local, TYPE_U32), ix_plus(ir, first, i));
    emit(lowering, "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 %W, %m", count, expr_is(args[3], true) ? ".trans" : "",
         count, words, row.address)
        ->buffer = row.slot;
}

void lower_tensor_map(Lowering *lowering, const Stmt *stmt) {
    TensorMapRecipe recipe = recipe_of_call(stmt->call.args.items);
    Expr *map = map_argument_for(lowering, stmt->call.args.items[2]->buffer,
                                 duplicate(lowering->context, &recipe, sizeof recipe));
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, map));
}
