// Operations in the hardware's own terms: inline PTX, prefetches, ldmatrix, and tensor maps made by hand.
#include "ir/module.h"
#include "language/operations.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_OPERANDS = 512, LONGEST_TEXT = 1 << 16 };

// ---- Inline PTX ----

static void check_text(Builder *b, const char *text, int operands) {
    int depth = 0;
    if (strlen(text) > LONGEST_TEXT) builder_refuse(b, "the text may have at most %d bytes", LONGEST_TEXT);
    if (strstr(text, "/*")) builder_refuse(b, "the text may have only // comments");
    for (const char *at = text; *at && depth >= 0; at++) {
        if (!strncmp(at, "//", 2))
            at += strcspn(at, "\n") - 1;
        else if (*at == '{' || *at == '}')
            depth += *at == '{' ? 1 : -1;
        else if (*at == '$' && !isdigit((unsigned char)at[1]))
            builder_refuse(b, "each $ in the text must be followed by an operand's number");
        else if (*at == '$' && strtoul(at + 1, NULL, 10) >= (unsigned long)operands)
            builder_refuse(b, "the text names $%.*s, but there are only %d results and operands",
                           (int)strspn(at + 1, "0123456789"), at + 1, operands);
    }
    if (depth) builder_refuse(b, "the text's braces do not pair up");
}

static DType want_register_type(Builder *b, DType type, const char *what) {
    if (type != TYPE_BOOL && dtype_bits(type) < 16)
        builder_refuse(b, "%s cannot be %s: PTX's registers have 16, 32 or 64 bits", what, dtype_name(type));
    return type;
}

static Expr *want_asm_operand(Builder *b, const Value *value) {
    Expr *operand = value->kind == TILECC_BUFFER || value->kind == TILECC_REGION ? want_place(b, value, "each operand")
                    : value_place(value) && value->place->buffer->arrivals       ? value->place
                                                                                 : want_bits(b, value, "each operand");
    if (operand->op != EXPR_ADDRESS) return operand;
    const Buffer *buffer = operand->buffer;
    if (buffer->space == SPACE_FRAGMENT || buffer->space == SPACE_TMEM)
        builder_refuse(b, "%s has no address to pass", describe_buffer(b, buffer));
    if (buffer->space == SPACE_LOCAL) want_register_type(b, buffer->type, "an operand that is updated");
    return operand;
}

// One result is the call's own. Several are variables, which the text updates.
Value *build_assembly(Builder *b, const Args *args) {
    const Value *given = arg(args, "operands"), *types = arg(args, "dtype");
    bool has_several = types && types->kind == TILECC_TUPLE;
    int results = has_several ? types->count : types != NULL, own = results && !has_several;
    if (results + given->count > MOST_OPERANDS)
        builder_refuse(b, "it takes at most %d results and operands", MOST_OPERANDS);
    if (!arg(args, "text")) builder_refuse(b, "it needs the text of the instructions");
    const char *text = want_string(b, arg(args, "text"), "the text");
    check_text(b, text, results + given->count);
    Expr **operands = NEW_ARRAY(&b->context, Expr *, results + given->count + 1);
    for (int i = 0; i < given->count; i++) operands[results + i] = want_asm_operand(b, given->items[i]);
    for (int i = own; i < results; i++)
        operands[i] = variable_new(
            b, "result",
            expr_const(&b->ir, want_register_type(b, want_dtype(b, types->items[i], "each dtype"), "a result"), 0));
    bool is_pure = arg_flag(b, args, "pure", false);
    for (int i = own; is_pure && i < results + given->count; i++)
        if (operands[i]->op == EXPR_ADDRESS && operands[i]->buffer->space != SPACE_LOCAL)
            builder_refuse(b, "with pure=True it cannot reach memory, but it is given %s",
                           describe_buffer(b, operands[i]->buffer));
    Stmt *call = scope_call(b, is_pure ? CALL_PURE_ASM : CALL_ASM, results - own + given->count, operands + own);
    call->call.text = text;
    if (own) {
        DType half, type = want_register_type(b, want_storage(b, types, "dtype", &half), "the result");
        Expr *result = scope_result(b, call, "result", type);
        if (!is_pure) vec_push(&b->context, &b->effects, call->var);
        return value_pair(b, result, half);
    }
    Value **values = NEW_ARRAY(&b->context, Value *, results + 1);
    for (int i = 0; i < results; i++)
        values[i] = value_expr(b, capture_expr(b, load_element(b, operands[i]), "result"));
    return has_several ? value_sequence(b, TILECC_TUPLE, values, results) : NULL;
}

// ---- Prefetches ----

// A local buffer is in registers if it can be, so there is nothing to fetch.
Value *build_prefetch(Builder *b, const Args *args) {
    Expr *place = want_place(b, arg(args, "addr"), "the address");
    int policy = arg_choice(b, args, "eviction_policy", "evict_normal evict_last", -1);
    if (place->buffer->space == SPACE_LOCAL) return NULL;
    if (place->buffer->space != SPACE_GLOBAL)
        builder_refuse(b, "it takes an element of a tensor, not of %s", describe_buffer(b, place->buffer));
    scope_call(b, CALL_PREFETCH, 2, (Expr *[]){place, expr_int(&b->ir, args->row->variant + policy + 1)});
    return NULL;
}

// ---- ldmatrix ----

// Older programs write (trans, num, ".b16", local, offset, shared, offset), with the shared offset in elements.
Value *build_load_matrices(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    const Value *rest = arg(args, "operands");
    bool is_old = rest->count == 5;
    if (!is_old && rest->count != 2) builder_refuse(b, "it takes trans, num, a shared address and a local one");
    Expr *shared = want_place(b, rest->items[is_old ? 3 : 0], "the source"),
         *local = want_place(b, rest->items[1], "the target");
    if (is_old) {
        local = place_offset(b, local, want_index(b, rest->items[2], "the target's offset"));
        shared = place_in_row_major(b, shared, want_index(b, rest->items[4], "the source's offset"));
    }
    int64_t count = arg_int(b, args, "num", 4, 1, 4);
    if (count == 3) builder_refuse(b, "num must be 1, 2 or 4");
    if (shared->buffer->space != SPACE_SHARED)
        builder_refuse(b, "the source must be in shared memory, but is in %s", describe_buffer(b, shared->buffer));
    scope_call(b, CALL_LOAD_MATRICES, 4,
               (Expr *[]){want_registers(b, local, "the target", 32 * (int)count), capture_place(b, shared),
                          expr_int(ir, count), expr_bool(ir, arg_flag(b, args, "trans", false))});
    return NULL;
}

// ---- Tensor maps ----

// The arguments of cuTensorMapEncodeTiled, with a stride for the innermost dimension too. Only sizes and strides may
// wait for the launch.
Value *build_tensor_map(Builder *b, const Args *args) {
    const Value *given = arg(args, "arguments");
    int rank = given->count > 1 ? (int)want_int(b, given->items[1], "the rank", 1, TENSOR_MAP_RANK) : 1;
    if (given->count != 7 + 4 * rank)
        builder_refuse(b, "a map of %d dimensions takes %d arguments, not %d", rank, 7 + 4 * rank, given->count);
    Expr *operands[7 + 4 * TENSOR_MAP_RANK];
    for (int i = 0; i < given->count; i++) {
        bool may_vary = i > 2 && i < 3 + 2 * rank;
        operands[i] = i == 2     ? want_place(b, given->items[i], "the tensor")
                      : may_vary ? want_index(b, given->items[i], "each size and stride")
                                 : expr_int(&b->ir, want_int(b, given->items[i], "every other argument", 0, INT32_MAX));
        if (may_vary && operands[i]->uses) builder_refuse(b, "each size and stride must be known at the launch");
    }
    Buffer *tensor = operands[2]->buffer;
    bool is_start = tensor->space == SPACE_GLOBAL && !buffer_root(tensor)->pointer;
    for (int dim = 0; dim < tensor->rank; dim++) is_start &= expr_is(operands[2]->args[dim], 0);
    if (!is_start)
        builder_refuse(b, "the address must be the start of a tensor parameter, not within %s",
                       describe_buffer(b, tensor));
    TensorMapRecipe recipe = recipe_of_call(operands);
    const char *refusal = tensor_map_why_rejected(&b->context, &recipe.fields);
    if (refusal) builder_refuse(b, "%s", refusal);
    return value_expr(b, scope_result(b, scope_call(b, CALL_TENSOR_MAP, given->count, operands), "map", TYPE_U64));
}
