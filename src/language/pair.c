// Pairs of floats, such as bfloat16x2.
//
// A pair is held as an unsigned integer twice as wide, and its value remembers the type of its halves. Operations are
// done on each half in turn; the middle end joins them again where an instruction can.
#include "language/operations.h"

const Value *spelled_dtype(Builder *b, const Value *value) {
    return value->kind == TILECC_STRING && vector_dtype(b, value->text) ? name_lookup(b, value->text) : value;
}

DType want_storage(Builder *b, const Value *value, const char *what, DType *half) {
    value = spelled_dtype(b, value);
    *half = value->kind == TILECC_DTYPE ? value->half : TYPE_VOID;
    return *half ? value->dtype : want_dtype(b, value, what);
}

Value *value_pair(Builder *b, Expr *bits, DType half) {
    Value *value = value_expr(b, bits);
    value->half = half;
    return value;
}

Expr *want_bits(Builder *b, const Value *value, const char *what) {
    if (!value->half || value->kind == TILECC_DTYPE) return want_scalar(b, value, what);
    settle_read(b, (Value *)value);
    return value->expr ? value->expr : load_element(b, value->place);
}

Value *pair_of(Builder *b, DType half, Value *low, Value *high) {
    return value_pair(
        b, expr_pack(&b->ir, want_typed(b, low, "each half", half), want_typed(b, high, "each half", half)), half);
}

// A scalar serves as both halves.
static Value *half_of(Builder *b, Value *value, int which) {
    return value->half ? value_expr(b, expr_extract(&b->ir, value->half, want_bits(b, value, "a pair"), which)) : value;
}

// The variant is the place in NAMES of the operation that is done on each half.
Value *build_pairwise(Builder *b, const Args *args) {
    static const char *const NAMES[] = {"ieee_add", "ieee_sub", "ieee_mul", "fma", "max", "min", "abs"};
    Value *halves[2], *pairs[3] = {vector_as_pair(b, args->slots[0].value)};
    for (int i = 1; i < args->count; i++) pairs[i] = vector_as_pair(b, args->slots[i].value);
    DType half = pairs[0]->half;
    for (int which = 0; which < 2; which++) {
        Value *operands[3];
        for (int i = 0; i < args->count; i++) {
            if (!half || pairs[i]->half != half)
                builder_refuse(b, "it takes pairs of one type, such as float16x2, not %s",
                               describe_value(b, args->slots[i].value));
            operands[i] = half_of(b, pairs[i], which);
        }
        halves[which] = value_call(b, name_lookup(b, NAMES[args->row->variant]), operands, NULL, args->count);
    }
    return pair_of(b, half, halves[0], halves[1]);
}

Value *build_lane(Builder *b, const Args *args) {
    Value *pair = arg(args, "vector");
    if (pair->kind == TILECC_BUFFER || pair->kind == TILECC_REGION) return value_index(b, pair, arg(args, "lane"));
    if (!pair->half) builder_refuse(b, "it takes a vector, such as a float16x2, not %s", describe_value(b, pair));
    return half_of(b, pair, (int)arg_int(b, args, "lane", 0, 0, 1));
}

// ---- The bits themselves ----

Value *build_pack(Builder *b, const Args *args) {
    Expr *low = want_scalar(b, arg(args, "low"), "low"), *high = want_scalar(b, arg(args, "high"), "high");
    int bits = dtype_bits(low->type);
    if (bits != dtype_bits(high->type) || bits > 32 || dtype_is_bit_field(low->type) || low->type == TYPE_BOOL ||
        high->type == TYPE_BOOL)
        builder_refuse(b, "it takes two numbers of one width, 4, 8, 16 or 32 bits, not %s and %s",
                       dtype_name(low->type), dtype_name(high->type));
    return value_expr(b, expr_pack(&b->ir, low, high));
}

Value *build_extract(Builder *b, const Args *args) {
    Expr *whole = want_bits(b, arg(args, "value"), "the value");
    DType type = arg_dtype(b, args, "dtype", TYPE_U8);
    int fields = dtype_bits(whole->type) / dtype_bits(type);
    if (fields < 2 || type == TYPE_BOOL)
        builder_refuse(b, "%s has no fields of %s", dtype_name(whole->type), dtype_name(type));
    whole = expr_reinterpret(&b->ir, dtype_unsigned(dtype_bits(whole->type)), whole);
    int64_t field = arg_int(b, args, "field", 0, 0, fields - 1);
    if (!dtype_is_bit_field(type)) return value_expr(b, expr_extract(&b->ir, type, whole, (int)field));
    Expr *bits = expr_binary(&b->ir, EXPR_SHR, whole, expr_const(&b->ir, whole->type, field * dtype_bits(type)));
    return value_expr(b, expr_reinterpret(&b->ir, type, expr_cast(&b->ir, dtype_unsigned(dtype_bits(type)), bits)));
}
