// Instruction selection: what its files share.
//
// Each expand function takes one node and returns an equal expression that is nearer the machine: an instruction on
// the node's operands, or a formula of simpler operators. The driver goes on expanding whatever comes back, so a rule
// sees its operands as they were written, and can match patterns in them.
//
// Values narrower than 16 bits live in 16-bit registers: signed integers extended by their sign, the rest by zeros.
#ifndef TILECC_OPT_SELECT_SELECT_H
#define TILECC_OPT_SELECT_SELECT_H

#include "ir/side_table.h"
#include "opt/passes.h"

typedef struct {
    Ir *ir;
    const Target *target;
    bool fast_math, disable_fma;
    bool has_half_extremes;    // the kernel takes a minimum or maximum in float16
    bool encodes_small_floats; // it converts to a float of 8 bits or fewer
    SideTable notes;
    Map spellings; // stem -> suffix -> the two joined
} Selector;

// The result may have another type, if the register's bits are the same. NULL for a leaf or an instruction.
Expr *expand(Selector *selector, Expr *expr);

Expr *expand_integer(Selector *selector, Expr *expr);      // operators on integers and bool (integer.c)
Expr *expand_integer_math(Selector *selector, Expr *expr); // (integer.c)
Expr *expand_division(Selector *selector, Expr *expr);     // of 32- and 64-bit integers (division.c)
Expr *expand_float(Selector *selector, Expr *expr);        // operators on floats (float.c)
Expr *expand_float_math(Selector *selector, Expr *expr);   // (float.c)
Expr *expand_truncation(Selector *selector, Expr *sum);    // of a float32 toward zero, or NULL (cast.c)
Expr *expand_cast(Selector *selector, Expr *expr);         // (cast.c)
Expr *expand_reinterpret(Selector *selector, Expr *expr);  // (fields.c)
Expr *expand_pack(Selector *selector, Expr *expr);         // (fields.c)
Expr *expand_extract(Selector *selector, Expr *expr);      // (fields.c)

// Between float32 and the 8- and 4-bit floats. The second gives float16 where that is exact. (small_float.c)
Expr *encode_small_float(Selector *selector, DType type, Expr *value);
Expr *decode_small_float(Selector *selector, Expr *value);

// Two converted narrow numbers as one word of 16-bit floats; NULL if they are nothing of the kind. (dequantize.c)
Expr *dequantize_pair(Selector *selector, Expr *low, Expr *high);

// a * b + c, in c's type, as one instruction. (integer.c)
Expr *multiply_add(Selector *selector, Expr *a, Expr *b, Expr *c);

// The upper half of a * b, in a form that is safe to add to something. (division.c)
Expr *upper_product(Selector *selector, Expr *a, Expr *b);

// value >> amount, likewise safe to add to something. The amount is a uint32. (division.c)
Expr *floor_shift(Selector *selector, Expr *value, Expr *amount);

// What is left of an address without the constant that an instruction can add to it. (address.c)
Expr *address_base(Selector *selector, Expr *address, int32_t *constant);

// A field of a word, in 32 bits, extended as its type asks. (fields.c)
Expr *field_in_word(Selector *selector, DType type, Expr *whole, int field);

// For a word that is shifted down by whole bytes at run time, how many those are. Else NULL. (fields.c)
Expr *bytes_shifted_out(Selector *selector, const Expr *value);

// A prmt whose choice is `bytes`, with `byte` added to each digit that is 1 in `which`. (fields.c)
Expr *permuted_from(Selector *selector, DType type, Expr *low, Expr *high, Expr *byte, int which, int bytes);

// How many expressions, as they were before selection, have this one as an operand.
typedef struct {
    int all, as_divisor;
} Uses;

Uses uses_of(Selector *selector, const Expr *expr);

// args[1] of a select that is printed as a branch.
Expr *rarely(Selector *selector, Expr *condition, Expr *rare, Expr *usual);

// ---- Opcodes ----

const char *spell(Selector *selector, const char *stem, const char *suffix);
const char *with_type(Selector *selector, const char *stem, DType type);  // add.s32, add.f16
const char *with_width(Selector *selector, const char *stem, DType type); // and.b32, and.pred

// Constants of this type cannot be immediates.
static inline bool is_half(DType type) {
    return type == TYPE_F16 || type == TYPE_BF16;
}

// ---- Shorthands ----

static inline Expr *apply1(Selector *selector, DType type, const char *text, Expr *a) {
    return expr_instruction(selector->ir, type, text, 1, &a);
}

static inline Expr *apply2(Selector *selector, DType type, const char *text, Expr *a, Expr *b) {
    return expr_instruction(selector->ir, type, text, 2, (Expr *[]){a, b});
}

static inline Expr *apply3(Selector *selector, DType type, const char *text, Expr *a, Expr *b, Expr *c) {
    return expr_instruction(selector->ir, type, text, 3, (Expr *[]){a, b, c});
}

// These take the opcode's type, and the result's, from a.
static inline Expr *typed1(Selector *selector, const char *stem, Expr *a) {
    return apply1(selector, a->type, with_type(selector, stem, a->type), a);
}

static inline Expr *typed2(Selector *selector, const char *stem, Expr *a, Expr *b) {
    return apply2(selector, a->type, with_type(selector, stem, a->type), a, b);
}

static inline Expr *typed3(Selector *selector, const char *stem, Expr *a, Expr *b, Expr *c) {
    return apply3(selector, a->type, with_type(selector, stem, a->type), a, b, c);
}

static inline Expr *word(Selector *selector, int64_t value) {
    return expr_const(selector->ir, TYPE_U32, value);
}

// a op b, for a constant b of a's type.
static inline Expr *by_constant(Selector *selector, ExprOp op, Expr *a, int64_t b) {
    return expr_binary(selector->ir, op, a, expr_const(selector->ir, a->type, b));
}

static inline Expr *bits_of(Selector *selector, Expr *value) {
    return expr_reinterpret(selector->ir, dtype_unsigned(dtype_bits(value->type)), value);
}

static inline Expr *is_nan(Selector *selector, Expr *value) {
    return expr_binary(selector->ir, EXPR_NE, value, value);
}

#endif
