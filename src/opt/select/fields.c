// Values within words: reinterpreting, extracting and packing them.
//
// Packing is where two operations become one. If both halves come from the same instruction, and it has a form that
// works on pairs, the pack moves onto its operands: pack(a + b, c + d) is add.f16x2(pack(a, c), pack(b, d)). There it
// meets more operations, or the two halves of one word, where it vanishes.
#include "opt/select/select.h"

#include <string.h>

Expr *expand_reinterpret(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *value = expr->args[0];
    int bits = dtype_bits(expr->type);
    if (value->type == TYPE_BOOL) return expr_reinterpret(ir, expr->type, expr_cast(ir, TYPE_U8, value));
    if (expr->type == TYPE_BOOL) return expr_cast(ir, TYPE_BOOL, bits_of(selector, value));
    if (value->op == EXPR_EXTRACT) return expr_extract(ir, expr->type, value->args[0], (int)value->args[1]->min);
    if (bits < 16 && dtype_is_signed(value->type)) return bits_of(selector, value);
    if (bits < 16 && dtype_is_signed(expr->type)) return expr_cast(ir, expr->type, bits_of(selector, value));
    return value;
}

// ---- Extracting ----

static Expr *half_of(Selector *selector, DType type, Expr *whole, int half) {
    static const char *const PATTERNS[2][2] = {{"mov.b32 {$0, _}, $1", "mov.b32 {_, $0}, $1"},
                                               {"mov.b64 {$0, _}, $1", "mov.b64 {_, $0}, $1"}};
    return apply1(selector, type, PATTERNS[dtype_bits(whole->type) == 64][half], whole);
}

Expr *bytes_shifted_out(Selector *selector, const Expr *value) {
    if (value->op != EXPR_SHR || dtype_bits(value->type) != 32) return NULL;
    Expr *count = value->args[1];
    if (count->op == EXPR_CAST && count->args[0]->type == TYPE_I32) count = count->args[0];
    if (expr_is_const(count) || count->min < 0 || count->max > 24 || count->divisor % 8) return NULL;
    return ix_div(selector->ir, expr_cast(selector->ir, TYPE_I32, count), 8);
}

Expr *permuted_from(Selector *selector, DType type, Expr *low, Expr *high, Expr *byte, int which, int bytes) {
    return apply3(selector, type, "prmt.b32", low, high,
                  ix_plus(selector->ir, ix_times(selector->ir, byte, which), bytes));
}

Expr *field_in_word(Selector *selector, DType type, Expr *whole, int field) {
    int bits = dtype_bits(type), position = field * bits % 32;
    bool is_signed = dtype_is_signed(type);
    Expr *byte = bits == 8 && !field ? bytes_shifted_out(selector, whole) : NULL;
    if (byte) // a digit of 8 or more copies a byte's sign
        return permuted_from(selector, is_signed ? TYPE_I32 : TYPE_U32, whole->args[0], word(selector, 0), byte,
                             is_signed ? 0x1111 : 1, is_signed ? 0x8880 : 0x4440);
    whole = dtype_bits(whole->type) == 64 ? half_of(selector, TYPE_U32, whole, field * bits / 32)
                                          : expr_cast(selector->ir, TYPE_U32, bits_of(selector, whole));
    return apply3(selector, is_signed ? TYPE_I32 : TYPE_U32, is_signed ? "bfe.s32" : "bfe.u32", whole,
                  word(selector, position), word(selector, bits));
}

Expr *expand_extract(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *whole = expr->args[0];
    int field = (int)expr->args[1]->min, bits = dtype_bits(expr->type);
    if (expr->type == TYPE_BOOL) return expr_cast(ir, TYPE_BOOL, expr_extract(ir, TYPE_U8, whole, field));
    if (bits < 16)
        return apply1(selector, expr->type, "cvt.u16.u32", field_in_word(selector, expr->type, whole, field));
    if (2 * bits == dtype_bits(whole->type)) return half_of(selector, expr->type, whole, field);
    return half_of(selector, expr->type, half_of(selector, TYPE_U32, whole, field / 2), field % 2);
}

// ---- Packing ----

// The value, expanded until its instruction shows.
static Expr *exposed(Selector *selector, Expr *value) {
    while (value->op != EXPR_EXTRACT && value->op != EXPR_SELECT) {
        Expr *simpler = expand(selector, value);
        if (!simpler || dtype_bits(simpler->type) != dtype_bits(value->type)) break;
        if (dtype_is_signed(simpler->type) != dtype_is_signed(value->type) && dtype_bits(value->type) < 16) break;
        value = simpler;
    }
    return value;
}

static bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && !strcmp(text + length - end_length, end);
}

static Expr *paired_arithmetic(Selector *selector, const Expr *low, const Expr *high) {
    Expr *args[MAX_EXPR_ARGS];
    for (int i = 0; i < low->count; i++) {
        args[i] = expr_pack(selector->ir, low->args[i], high->args[i]);
        if (expr_is_const(args[i])) args[i] = apply1(selector, TYPE_U32, "mov.b32", args[i]);
    }
    return expr_instruction(selector->ir, TYPE_U32, spell(selector, low->text, "x2"), low->count, args);
}

// NULL if the instruction has no form for pairs.
static Expr *paired(Selector *selector, DType type, const Expr *low, const Expr *high) {
    const char *text = low->text;
    if (!strcmp(text, "cvt.rn.f16.f32")) return apply2(selector, type, "cvt.rn.f16x2.f32", high->args[0], low->args[0]);
    if (!strcmp(text, "cvt.rn.bf16.f32"))
        return apply2(selector, type, "cvt.rn.bf16x2.f32", high->args[0], low->args[0]);
    if (!strcmp(text, "or.b16") && is_half(low->type))
        return apply2(selector, type, "or.b32", expr_pack(selector->ir, low->args[0], high->args[0]),
                      expr_pack(selector->ir, low->args[1], high->args[1]));
    if (is_half(low->type) && is_half(low->args[0]->type) && ends_with(text, "f16"))
        return paired_arithmetic(selector, low, high);
    bool encodes = dtype_is_float(low->type) && low->type != TYPE_E2M1_UNPACKED && strstr(text, "x2.f32");
    return encodes ? apply2(selector, type, text, high->args[1], low->args[1]) : NULL;
}

static Expr *in_register(Selector *selector, Expr *value) {
    if (!expr_is_const(value)) return value;
    return apply1(selector, value->type, with_width(selector, "mov", value->type), value);
}

static Expr *unsigned_bits(Selector *selector, Expr *value) {
    return value->type == TYPE_BOOL ? expr_cast(selector->ir, TYPE_U8, value) : bits_of(selector, value);
}

// ptxas 13.0 fuses max.f16x2({max.f16(a, b), a}, c) into one maximum of three, and loses the upper half's `a` or
// crashes; min likewise. It finds that pattern through variables, which hide it from us, but not through a prmt.
static Expr *permuted_pack(Selector *selector, DType type, Expr *low, Expr *high) {
    Expr *halves[] = {in_register(selector, low), in_register(selector, high)};
    for (int i = 0; i < 2; i++) halves[i] = apply2(selector, TYPE_U32, "mov.b32 $0, {$1, $2}", halves[i], halves[i]);
    return apply3(selector, type, "prmt.b32", halves[0], halves[1], word(selector, 0x5410));
}

// ptxas 13.0 lets the instruction that encodes the lower pair of small floats merge the upper pair in, and may then
// give the upper pair's other readers an undefined register. It leaves the two apart if a shift joins them.
static Expr *shifted_pack(Selector *selector, DType type, Expr *low, Expr *high) {
    Expr *halves[] = {in_register(selector, low), in_register(selector, high)};
    for (int i = 0; i < 2; i++) halves[i] = apply1(selector, TYPE_U32, "cvt.u32.u16", halves[i]);
    return apply2(selector, type, "or.b32", halves[0],
                  apply2(selector, TYPE_U32, "shl.b32", halves[1], word(selector, 16)));
}

static Expr *plain_pack(Selector *selector, DType type, Expr *low, Expr *high) {
    int bits = dtype_bits(low->type);
    if (bits == 16 && !is_half(low->type) && selector->encodes_small_floats)
        return shifted_pack(selector, type, low, high);
    if (bits == 16 && low != high && selector->has_half_extremes) return permuted_pack(selector, type, low, high);
    if (bits >= 16)
        return apply2(selector, type, bits == 16 ? "mov.b32 $0, {$1, $2}" : "mov.b64 $0, {$1, $2}",
                      in_register(selector, low), in_register(selector, high));
    return apply3(selector, type, "mad.lo.u16", unsigned_bits(selector, high),
                  expr_const(selector->ir, TYPE_U16, 1 << bits), unsigned_bits(selector, low));
}

static bool is_byte_of_word(const Expr *value) {
    return value->op == EXPR_EXTRACT && value->type != TYPE_BOOL && dtype_bits(value->type) == 8 &&
           dtype_bits(value->args[0]->type) == 32;
}

// The other half of the permuted word has the bytes' neighbours, which a transposition needs next.
static Expr *gathered_bytes(Selector *selector, const Expr *low, const Expr *high) {
    int64_t from = low->args[1]->min | (high->args[1]->min + 4) << 4, half = from & 1;
    int64_t choice = half ? (from ^ 0x11) | from << 8 : from | (from ^ 0x11) << 8;
    Expr *both = apply3(selector, TYPE_U32, "prmt.b32", low->args[0], high->args[0], word(selector, choice));
    return expr_extract(selector->ir, TYPE_U16, both, (int)half);
}

Expr *expand_pack(Selector *selector, Expr *expr) {
    Ir *ir = selector->ir;
    Expr *both = dequantize_pair(selector, expr->args[0], expr->args[1]);
    if (both) return both;
    Expr *low = exposed(selector, expr->args[0]), *high = exposed(selector, expr->args[1]);
    if (low->op == high->op && low->op == EXPR_EXTRACT) both = expr_pack(ir, low, high);
    if (is_byte_of_word(low) && is_byte_of_word(high) && both->op == EXPR_PACK)
        return gathered_bytes(selector, low, high);
    if (low->op == high->op && low->op == EXPR_SELECT && low->args[0] == high->args[0] && expr->type != TYPE_U64)
        return expr_select(ir, low->args[0], expr_pack(ir, low->args[1], high->args[1]),
                           expr_pack(ir, low->args[2], high->args[2]));
    if (low->op == high->op && low->op == EXPR_INSTRUCTION && low->text == high->text && low->type == high->type)
        both = paired(selector, expr->type, low, high);
    return both && both->op != EXPR_PACK ? both : plain_pack(selector, expr->type, expr->args[0], expr->args[1]);
}
