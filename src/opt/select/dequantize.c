// Turns two narrow numbers into a pair of 16-bit floats at once: the inner loop of a product with quantised weights.
//
// The numbers are recognised as fields of words, whatever shifts, masks and casts spell them. One shift or prmt puts
// them into the two halves of a word, anywhere within the mantissas. One lop3 clears the rest, and sets each exponent
// so that its field's last place is worth 1. One packed subtraction then removes the leading bits, along with any zero
// point that is a small integer. For the two nibbles of a word's second byte, as float16:
//
//     prmt  x, word, 0x1111                 halves  ???? ???? bbbb aaaa   ???? ???? bbbb aaaa
//     lop3  x, x & 0x00F0000F ^ 0x54006400  halves  64 + b                1024 + a
//     sub   x, x, (64, 1024)
//
// A constant scale makes the subtraction an fma. A scale or a zero point that is a float in memory keeps an instruction
// of its own, since 1024 * scale may overflow, and 1024 + zero may round.
//
// Fields that lie 16 bits apart need no prmt, and several such pairs share one shift, so weights are best stored so.
#include "base/integer.h"
#include "opt/select/select.h"

#include <math.h>

// A value that is `bits` bits of a word, from `position` up, extended by their sign or by zeros.
typedef struct {
    Expr *word;
    int position, bits;
    bool is_signed;
} Field;

// ---- Recognising fields ----

static Field whole_of(Expr *value) {
    bool is_natural = dtype_is_integer(value->type) && value->min >= 0;
    int bits = is_natural ? floor_log2(max64(value->max, 1)) + 1 : dtype_bits(value->type);
    return (Field){value, 0, bits, dtype_is_signed(value->type) && !is_natural};
}

// The count of bits that the operator shifts by, or keeps; -1 if that is no constant.
static int count_in(const Expr *value) {
    if (!expr_is_const(value->args[1])) return -1;
    int64_t number = value->args[1]->value.integer;
    if (value->op == EXPR_SHR || value->op == EXPR_SHL) return number >= 0 && number < 32 ? (int)number : -1;
    if (number < 0 || number > UINT32_MAX) return -1;
    number += value->op == EXPR_AND;
    return is_power_of_two(number) ? floor_log2(number) : -1;
}

static Field field_of(Expr *value);

static Field low_part(Expr *value, int bits, bool is_signed) {
    Field field = field_of(value->args[0]);
    if (bits > 0 && bits <= field.bits) return (Field){field.word, field.position, bits, is_signed};
    return bits > 0 && (is_signed || !field.is_signed) ? field : whole_of(value);
}

// Also (x << a) >> b, which is how a sign is extended by hand.
static Field high_part(Expr *value) {
    Expr *inner = value->args[0];
    int dropped = count_in(value), width = dtype_bits(value->type);
    int raised = inner->op == EXPR_SHL || inner->op == EXPR_MUL ? count_in(inner) : -1;
    Field field = field_of(raised > 0 ? inner->args[0] : inner);
    if (raised > 0 && (dropped < raised || dropped >= width || field.bits < width - raised)) return whole_of(value);
    if (raised > 0)
        return (Field){field.word, field.position + dropped - raised, width - dropped, dtype_is_signed(value->type)};
    if (dropped < 0 || dropped >= field.bits) return whole_of(value);
    return (Field){field.word, field.position + dropped, field.bits - dropped, field.is_signed};
}

// A float is taken for its bits.
static Field field_of(Expr *value) {
    int bits = dtype_bits(value->type);
    if (!value->count || bits > 32 || dtype_bits(value->args[0]->type) > 32) return whole_of(value);
    switch (value->op) {
    case EXPR_EXTRACT:
        return (Field){value->args[0], (int)value->args[1]->min * bits, bits, dtype_is_signed(value->type)};
    case EXPR_CAST:
        if (!dtype_is_integer(value->type) || !dtype_is_integer(value->args[0]->type)) break;
        return low_part(value, bits, dtype_is_signed(value->type));
    case EXPR_REINTERPRET:
        return value->args[0]->type == TYPE_BOOL ? whole_of(value)
                                                 : low_part(value, bits, dtype_is_signed(value->type));
    case EXPR_AND:
    case EXPR_FLOORMOD: return low_part(value, count_in(value), false);
    case EXPR_SHR:
    case EXPR_FLOORDIV: return high_part(value);
    default: break;
    }
    return whole_of(value);
}

// ---- Putting them in place ----

static Expr *word_of(Selector *selector, const Field *field) {
    Expr *whole = field->word;
    return expr_cast(selector->ir, TYPE_U32, dtype_is_integer(whole->type) ? whole : bits_of(selector, whole));
}

static Expr *moved_down(Selector *selector, Expr *bits, int by) {
    return by ? by_constant(selector, by > 0 ? EXPR_SHR : EXPR_SHL, bits, by > 0 ? by : -by) : bits;
}

static Expr *permuted(Selector *selector, Expr *low, Expr *high, int bytes) {
    return apply3(selector, TYPE_U32, "prmt.b32", low, high, word(selector, bytes));
}

static Expr *in_register(Selector *selector, uint64_t low, uint64_t high) {
    return apply1(selector, TYPE_U32, "mov.b32", word(selector, (int64_t)(low | high << 16)));
}

// (bits & mask) ^ flipped
static Expr *masked_and_flipped(Selector *selector, DType type, Expr *bits, uint64_t mask, Expr *flipped) {
    return expr_instruction(selector->ir, type, "lop3.b32", 4,
                            (Expr *[]){bits, word(selector, (int64_t)mask), flipped, word(selector, 0x6A)});
}

// Fields in the lowest bytes of words that are shifted by the same whole bytes: the prmt does that shift. Else NULL.
static Expr *from_chosen_bytes(Selector *selector, const Field fields[2], int latest, int places[2]) {
    Expr *byte = bytes_shifted_out(selector, fields[0].word), *words[2];
    for (int i = 0; i < 2; i++) {
        if (!byte || bytes_shifted_out(selector, fields[i].word) != byte || fields[i].position + fields[i].bits > 8)
            return NULL;
        places[i] = fields[i].position > latest ? 0 : fields[i].position;
        words[i] = moved_down(selector, bits_of(selector, fields[i].word->args[0]), fields[i].position - places[i]);
    }
    return permuted_from(selector, TYPE_U32, words[0], words[1], byte, 0x1111, 0x4400);
}

// A field that starts in one word and ends in `next`. If it does not, `next` is NULL.
static Field across_words(const Field *field, Expr **next) {
    const Expr *joined = field->word;
    *next = NULL;
    for (int side = 0; side < 2 && joined->op == EXPR_OR && joined->type == TYPE_U32; side++) {
        const Expr *low = joined->args[side], *high = joined->args[!side];
        int dropped = low->op == EXPR_SHR ? count_in(low) : -1;
        if (dropped <= 0 || high->op != EXPR_SHL || count_in(high) != 32 - dropped) continue;
        *next = high->args[0];
        return (Field){low->args[0], field->position + dropped, field->bits, field->is_signed};
    }
    return *field;
}

// Fields within two words, one of which lies across both: the prmt joins its parts too. Else NULL.
static Expr *from_two_words(Selector *selector, const Field fields[2], int latest, int places[2]) {
    Expr *nexts[2];
    Field parts[] = {across_words(&fields[0], &nexts[0]), across_words(&fields[1], &nexts[1])};
    Expr *low = parts[!nexts[0]].word, *high = nexts[!nexts[0]];
    int bytes = 0;
    for (int i = 0; i < 2; i++) {
        bool is_in_high = parts[i].word != low;
        if (!high || (is_in_high ? parts[i].word != high || nexts[i] : nexts[i] && nexts[i] != high)) return NULL;
        int byte = 4 * is_in_high + parts[i].position / 8;
        places[i] = parts[i].position % 8;
        if (places[i] > latest) return NULL;
        bytes |= (byte + (int)min64(byte + 1, 7) * 16) << 8 * i;
    }
    return permuted(selector, low, high, bytes);
}

// A word with one field in each half, each ending below bit `room` there. Gives their positions within the halves.
static Expr *side_by_side(Selector *selector, const Field fields[2], int room, int places[2]) {
    int latest = room - (int)max64(fields[0].bits, fields[1].bits), step = latest + 1;
    Expr *both = from_chosen_bytes(selector, fields, latest, places);
    if (both || (both = from_two_words(selector, fields, latest, places))) return both;
    int first = (int)min64(fields[0].position, fields[1].position - 16),
        last = (int)max64(fields[0].position, fields[1].position - 16);
    if (fields[0].word == fields[1].word && first >= 0 && last - first <= latest) {
        step = (int)round_up(step, fields[0].bits);
        int shift = last - first / step * step <= latest ? first / step * step : first;
        for (int i = 0; i < 2; i++) places[i] = fields[i].position - 16 * i - shift;
        return moved_down(selector, word_of(selector, &fields[0]), shift);
    }
    Expr *words[2];
    int bytes = 0;
    for (int i = 0; i < 2; i++) {
        int byte = fields[i].position / 8, within = fields[i].position % 8, shift = within > latest ? within : 0;
        words[i] = moved_down(selector, word_of(selector, &fields[i]), shift);
        places[i] = within - shift;
        bytes |= (4 * i + byte + (4 * i + (int)min64(byte + 1, 3)) * 16) << 8 * i;
    }
    return permuted(selector, words[0], words[1], bytes);
}

// ---- Integers ----

// field + constant - zero, converted
typedef struct {
    Field field;
    int64_t constant;
    Expr *zero; // an integer, or NULL
} Weight;

static int mantissa_of(DType type) {
    return type == TYPE_F16 ? 10 : type == TYPE_BF16 ? 7 : 23;
}

static bool is_converted_integer(const Expr *value) {
    return value->op == EXPR_CAST && dtype_is_integer(value->args[0]->type);
}

// Whether the type holds every integer from the one to the other.
static bool holds(DType type, int64_t min, int64_t max) {
    return min >= -(INT64_C(2) << mantissa_of(type)) && max <= INT64_C(2) << mantissa_of(type);
}

static Expr *negated_in(const Expr *term) {
    return term->op == EXPR_MUL && expr_is(term->args[1], -1) ? term->args[0] : NULL;
}

static Weight weight_of_integer(Expr *value) {
    Weight weight = {0};
    if (value->op == EXPR_ADD && value->type == TYPE_I32 && expr_is_const(value->args[1])) {
        weight.constant = value->args[1]->min;
        value = value->args[0];
    }
    for (int side = 0; side < 2 && value->op == EXPR_ADD && value->type == TYPE_I32 && !weight.zero; side++) {
        weight.zero = negated_in(value->args[side]);
        if (weight.zero) value = value->args[!side];
    }
    weight.field = field_of(value);
    return weight;
}

// False unless the value is a converted integer, perhaps less another. The subtraction is its only rounding either way.
static bool read_weight(Expr *value, Weight *weight) {
    if (is_converted_integer(value)) {
        *weight = weight_of_integer(value->args[0]);
        return true;
    }
    if ((value->op != EXPR_SUB && value->op != EXPR_ADD) || !is_converted_integer(value->args[0])) return false;
    Expr *number = value->args[0]->args[0], *other = value->args[1];
    *weight = (Weight){.field = field_of(number)};
    if (value->op == EXPR_SUB && is_converted_integer(other)) weight->zero = other->args[0];
    if (weight->zero) return true;
    if (!expr_is_const(other) || other->value.real != floor(other->value.real) || fabs(other->value.real) > 2048)
        return false;
    weight->constant = (int64_t)other->value.real * (value->op == EXPR_SUB ? -1 : 1);
    return true;
}

static int64_t sign_bit_of(const Field *field) {
    return field->is_signed ? INT64_C(1) << (field->bits - 1) : 0;
}

// Whether the field fits the mantissa, and whatever is to be subtracted from it there is exact.
static bool suits(const Weight *weight, DType type) {
    if (weight->field.bits > mantissa_of(type)) return false;
    int64_t least = sign_bit_of(&weight->field) - weight->constant, most = least + (INT64_C(1) << mantissa_of(type));
    const Expr *zero = weight->zero;
    if (zero && !holds(type, zero->min, zero->max)) return false;
    return holds(type, least + (zero ? zero->min : 0), most + (zero ? zero->max : 0));
}

// The bits that make the field, at that place in the mantissa, an unsigned number above a leading bit.
static uint64_t frame_of(const Field *field, DType type, int place) {
    return dtype_encode(type, ldexp(1, mantissa_of(type) - place)) | (uint64_t)sign_bit_of(field) << place;
}

static uint64_t mask_of(const Field *field, int place) {
    return ((UINT64_C(1) << field->bits) - 1) << place;
}

static Expr *surplus_of(Selector *selector, const Weight *weight, DType type, int place) {
    Ir *ir = selector->ir;
    int64_t leading = INT64_C(1) << (mantissa_of(type) - place);
    Expr *known = expr_const(ir, type, leading + sign_bit_of(&weight->field) - weight->constant);
    return weight->zero ? expr_binary(ir, EXPR_ADD, expr_cast(ir, type, weight->zero), known) : known;
}

static bool are_bytes_of_one_word(const Field fields[2]) {
    return fields[0].word == fields[1].word && fields[0].is_signed == fields[1].is_signed && fields[0].bits == 8 &&
           fields[1].bits == 8 && fields[0].position % 8 == 0 && fields[1].position % 8 == 0;
}

// Whole bytes have nothing to clear, so the prmt brings in their exponent.
static Expr *framed_bytes(Selector *selector, const Field fields[2]) {
    Expr *bytes = word_of(selector, &fields[0]);
    if (fields[0].is_signed) bytes = by_constant(selector, EXPR_XOR, bytes, 0x80808080);
    return permuted(selector, bytes, word(selector, (int64_t)dtype_encode(TYPE_F16, 1024) >> 8),
                    0x4040 | fields[0].position / 8 | fields[1].position / 8 << 8);
}

static bool is_exact(DType type, double value) {
    return isfinite(value) && dtype_decode(type, dtype_encode(type, value)) == value;
}

// (framed - surplus) * scale. One fma rounds alike if the subtraction and surplus * scale are both exact.
static Expr *less_surplus(Selector *selector, Expr *framed, Expr *surplus, Expr *scale) {
    Ir *ir = selector->ir;
    DType type = framed->type;
    if (scale && expr_is_const(surplus) && surplus->value.real >= 0 &&
        is_exact(type, surplus->value.real * scale->value.real))
        return typed3(selector, "fma.rn", framed, scale, expr_real(ir, type, -surplus->value.real * scale->value.real));
    Expr *value = expr_binary(ir, EXPR_SUB, framed, surplus);
    return scale ? expr_binary(ir, EXPR_MUL, value, scale) : value;
}

static Expr *integer_pair(Selector *selector, DType type, const Weight weights[2], Expr *scale) {
    Field fields[] = {weights[0].field, weights[1].field};
    int places[2] = {0};
    Expr *framed, *halves[2];
    if (are_bytes_of_one_word(fields)) {
        framed = framed_bytes(selector, fields);
    } else {
        Expr *both = side_by_side(selector, fields, mantissa_of(type), places);
        framed = masked_and_flipped(
            selector, TYPE_U32, both, mask_of(&fields[0], places[0]) | mask_of(&fields[1], places[1]) << 16,
            in_register(selector, frame_of(&fields[0], type, places[0]), frame_of(&fields[1], type, places[1])));
    }
    for (int i = 0; i < 2; i++)
        halves[i] = less_surplus(selector, expr_extract(selector->ir, type, framed, i),
                                 surplus_of(selector, &weights[i], type, places[i]), scale);
    return expr_pack(selector->ir, halves[0], halves[1]);
}

// Too wide for bfloat16's mantissa, it is put into float32's, which spares a conversion at an eighth of the rate.
static Expr *by_way_of_float32(Selector *selector, DType type, const Weight *weight) {
    const Field *field = &weight->field;
    int shift = field->position + field->bits > mantissa_of(TYPE_F32) ? field->position / 16 * 16 : 0;
    if (field->position - shift + field->bits > mantissa_of(TYPE_F32)) shift = field->position;
    int place = field->position - shift;
    Expr *framed =
        masked_and_flipped(selector, TYPE_F32, moved_down(selector, word_of(selector, field), shift),
                           mask_of(field, place), in_register(selector, frame_of(field, TYPE_F32, place), 0));
    return expr_cast(selector->ir, type,
                     expr_binary(selector->ir, EXPR_SUB, framed, surplus_of(selector, weight, TYPE_F32, place)));
}

// ---- Floats with neither infinities nor NaN ----

static int exponent_bits_of(DType type) {
    return type == TYPE_E2M1 || type == TYPE_E2M3 ? 2 : type == TYPE_E3M2 ? 3 : 0;
}

// A word whose halves each have a field in their top bits.
static Expr *at_the_top(Selector *selector, const Field fields[2]) {
    Expr *words[2];
    int bytes = 0;
    if (fields[0].word == fields[1].word && fields[1].position == fields[0].position + 16)
        return moved_down(selector, word_of(selector, &fields[0]), fields[0].position + fields[0].bits - 16);
    for (int i = 0; i < 2; i++) {
        int end = fields[i].position + fields[i].bits, top = (int)ceil_div(end, 8);
        words[i] = moved_down(selector, word_of(selector, &fields[i]), end - 8 * top);
        bytes |= (4 * i + top - 1) * 0x11 << 8 * i;
    }
    return permuted(selector, words[0], words[1], bytes);
}

// The exponents and mantissas are lined up with the wider type's, and one multiplication puts the bias right, for
// subnormal numbers too.
static Expr *float_pair(Selector *selector, DType type, Expr *low, Expr *high, Expr *scale) {
    Ir *ir = selector->ir;
    Field fields[] = {field_of(low), field_of(high)};
    int bits = dtype_bits(low->type), own = exponent_bits_of(low->type), wider = 15 - mantissa_of(type);
    for (int i = 0; i < 2; i++)
        if (fields[i].bits != bits) fields[i] = (Field){i ? high : low, 0, bits, false};
    Expr *tops = at_the_top(selector, fields), *halves[2];
    int64_t sizes = ((INT64_C(1) << (bits - 1)) - 1) << (16 - bits - wider + own);
    Expr *lined_up = masked_and_flipped(selector, TYPE_U32, moved_down(selector, tops, wider - own),
                                        (uint64_t)sizes * 0x10001, by_constant(selector, EXPR_AND, tops, 0x80008000));
    double factor = ldexp(scale ? scale->value.real : 1, (1 << (wider - 1)) - (1 << (own - 1)));
    if (!is_exact(type, factor)) return NULL;
    for (int i = 0; i < 2; i++)
        halves[i] = expr_binary(ir, EXPR_MUL, expr_extract(ir, type, lined_up, i), expr_real(ir, type, factor));
    return expr_pack(ir, halves[0], halves[1]);
}

static bool are_small_floats(const Selector *selector, const Expr *low, const Expr *high) {
    if (low->op != EXPR_CAST || high->op != EXPR_CAST || low->args[0]->type != high->args[0]->type) return false;
    bool has_instruction = selector->target->has_fp4 && low->type == TYPE_F16 && low->args[0]->type == TYPE_E2M1;
    return exponent_bits_of(low->args[0]->type) && !has_instruction;
}

// The constant that both are multiplied by, if it leaves the sign of a zero alone. Else NULL.
static Expr *common_scale(const Expr *low, const Expr *high) {
    if (low->op != EXPR_MUL || high->op != EXPR_MUL || low->args[1] != high->args[1]) return NULL;
    return expr_is_const(low->args[1]) && low->args[1]->value.real > 0 ? low->args[1] : NULL;
}

Expr *dequantize_pair(Selector *selector, Expr *low, Expr *high) {
    DType type = low->type;
    if (!is_half(type) || high->type != type) return NULL;
    Expr *scale = common_scale(low, high);
    if (scale) {
        low = low->args[0];
        high = high->args[0];
    }
    if (are_small_floats(selector, low, high)) return float_pair(selector, type, low->args[0], high->args[0], scale);
    Weight weights[2];
    if (!read_weight(low, &weights[0]) || !read_weight(high, &weights[1])) return NULL;
    if (suits(&weights[0], type) && suits(&weights[1], type)) return integer_pair(selector, type, weights, scale);
    if (scale || low->op != EXPR_CAST || high->op != EXPR_CAST || !suits(&weights[0], TYPE_F32) ||
        !suits(&weights[1], TYPE_F32))
        return NULL;
    return expr_pack(selector->ir, by_way_of_float32(selector, type, &weights[0]),
                     by_way_of_float32(selector, type, &weights[1]));
}
