// Sums products as tensor cores do. sum_exactly states the rule; sum_patch gets the same 128 at a time, where it can.
#include "sim/isa/matrix_sum.h"

#include "base/integer.h"

#include <math.h>

// Stand-ins for the exponents of zero, of what is not finite, and of what a sparse matrix leaves out, far enough out to
// show in a sum of two.
enum { NO_EXPONENT = -10000, NOT_FINITE = 20000, LEFT_OUT = -10001 };

// Between these largest exponents, floats hold every product that counts, its scale and the sum.
enum { LEAST_QUICK = -100, MOST_QUICK = 119 };

// A patch of the result is 8 lines by a strip.
enum { PATCH_LINES = 8, PATCH = PATCH_LINES * STRIP };

enum { UNROLLED = 4, TERMS_IN_A_WORD = 16, SINGLE_BITS = 23, DOUBLE_BITS = 52 };

SumRule sim_sum_rule(int architecture, MatrixUnit unit, PtxType result, const MatrixOperand *a) {
    bool is_narrow = result != PTX_S32 && type_bits(a->type) <= 8;
    SumRule rule = {
        result, a->depth, .group = 1, .aligned_bits = 25, .kept_bits = SINGLE_BITS, .is_sparse = a->is_sparse};
    rule.least_largest = result == PTX_F16 ? -21 : -133;
    if (architecture < 90) {
        rule.terms = (int)min64(a->depth, (128 << a->is_sparse) / type_bits(a->type));
        rule.aligned_bits = 24;
        rule.least_largest++;
    }
    if (is_narrow && (architecture < 90 || unit == UNIT_WGMMA)) {
        rule.aligned_bits = rule.kept_bits = 13;
    } else if (is_narrow && unit == UNIT_MMA && architecture < 120) {
        rule.through_f16 = true;
        rule.terms /= 2;
    } else if (a->scale_count && a->depth == MAX_DEPTH && a->type == PTX_E2M1) {
        rule.group = 16;
        rule.aligned_bits = 35;
    }
    return rule;
}

static int least_exponent(PtxType type) {
    return type == PTX_UE8M0 ? -127 : 2 - (1 << (SIM_TYPES[type].exponent_bits - 1));
}

ALWAYS_INLINE int32_t exponent_of(float value, int32_t least) {
    int32_t size = (int32_t)(float_bits(value) & 0x7FFFFFFF), exponent = (size >> SINGLE_BITS) - 127;
    return size == 0 ? NO_EXPONENT : size >= 0x7F800000 ? NOT_FINITE : exponent < least ? least : exponent;
}

// Where the sum takes element k. Through f16, the low halves of all registers come first.
static int place_of(const SumRule *rule, int k) {
    int run = 2 << rule->is_sparse;
    return rule->through_f16 ? k / run % 2 * rule->terms + k / run / 2 * run + k % run : k;
}

// A scale's exponent adds to its elements'. Where products are summed in groups, it alone counts.
static void apply_scales(Factors *factors, const MatrixOperand *operand, const SumRule *rule, int width) {
    for (int line = 0; line < operand->count; line++) {
        for (int k = 0; k < operand->depth; k++) {
            float scale = operand->scales[line][k * operand->scale_count / operand->depth];
            int at = (line / width * operand->depth + k) * width + line % width;
            int32_t exponent = exponent_of(scale, least_exponent(operand->scale_type));
            factors->values[at] *= scale;
            factors->exponents[at] = exponent + (rule->group > 1 ? 0 : factors->exponents[at]);
            if (!isfinite(factors->values[at])) factors->exponents[at] = NOT_FINITE;
        }
    }
}

ALWAYS_INLINE void finish_packing(Factors *factors, const MatrixOperand *operand, const SumRule *rule, int width) {
    factors->count = (int)round_up(operand->count, width);
    factors->depth = operand->depth;
    if (rule->result == PTX_S32) return;
    int32_t least = least_exponent(rule->through_f16 ? PTX_F16 : operand->type);
    float sign = operand->negated ? -1 : 1;
    for (int i = 0, count = factors->count * factors->depth; i < count; i++) {
        factors->exponents[i] = exponent_of(factors->values[i], least);
        factors->values[i] *= sign;
    }
    if (operand->scale_count) apply_scales(factors, operand, rule, width);
}

WIDELY_VECTORIZED void sim_pack_strips(Factors *restrict factors, const MatrixOperand *operand, const SumRule *rule) {
    ptrdiff_t depth = operand->depth, stride = operand->line_stride;
    for (ptrdiff_t first = 0; first < operand->count; first += STRIP) {
        for (int k = 0; k < depth; k++) {
            const float *from = operand->values + first * stride + (ptrdiff_t)k * operand->depth_stride;
            float *to = factors->values + first * depth + (ptrdiff_t)place_of(rule, k) * STRIP;
            if (first + STRIP > operand->count)
                for (int i = 0; i < STRIP; i++) to[i] = first + i < operand->count ? from[i * stride] : 0;
            else if (stride == 1)
                memcpy(to, from, sizeof(float[STRIP]));
            else
#pragma GCC unroll 16
                for (int i = 0; i < STRIP; i++) to[i] = from[i * stride];
        }
    }
    finish_packing(factors, operand, rule, STRIP);
    for (int k = 0; rule->is_sparse && k < depth; k++)
        for (int i = 0; i < STRIP; i++)
            if (!(operand->kept[i] >> k & 1)) factors->exponents[place_of(rule, k) * STRIP + i] = LEFT_OUT;
}

WIDELY_VECTORIZED void sim_pack_lines(Factors *restrict factors, const MatrixOperand *operand, const SumRule *rule) {
    ptrdiff_t depth = operand->depth, stride = operand->line_stride;
    if (operand->depth_stride == 1 && !rule->through_f16) {
        memcpy(factors->values, operand->values, sizeof(float) * (size_t)(operand->count * depth));
    } else {
        for (int k = 0; k < depth; k++) {
            const float *from = operand->values + (ptrdiff_t)k * operand->depth_stride;
            float *to = factors->values + place_of(rule, k);
            for (ptrdiff_t line = 0; line < operand->count; line++) to[line * depth] = from[line * stride];
        }
    }
    finish_packing(factors, operand, rule, 1);
}

// The factors of a patch. Its sum i takes x[i / STRIP * depth + k] with y[k * STRIP + i % STRIP].
typedef struct {
    const float *x, *y;
    const int32_t *x_exponents, *y_exponents;
    ptrdiff_t depth;
} Terms;

static double power_of_two(int exponent) {
    return as_double((uint64_t)(exponent + 1023) << DOUBLE_BITS);
}

// A negative sum that is too small for the result loses its sign.
ALWAYS_INLINE float without_negative_zero(float sum) {
    return sum + 0.0F;
}

static float cut_to_result(const SumRule *rule, double sum) {
    if (rule->result == PTX_F16) return half_to_float((uint32_t)sim_encode(PTX_F16, sum, ROUND_EVEN, false));
    if (fabs(sum) >= 0x1p128) return sum < 0 ? -INFINITY : INFINITY;
    return as_float((uint32_t)sim_encode(PTX_F32, sum, ROUND_ZERO, false) & ~0U << (SINGLE_BITS - rule->kept_bits));
}

static float sum_exactly(const SumRule *rule, const Terms *terms, int i, float old) {
    ptrdiff_t x = i / STRIP * terms->depth, y = i % STRIP;
    double values[MAX_DEPTH], plain = old;
    int64_t largest = exponent_of(old, least_exponent(rule->result));
    int count = 0;
    for (ptrdiff_t k = 0; k < rule->terms; plain += values[count++]) {
        values[count] = 0;
        if (terms->y_exponents[y + k * STRIP] == LEFT_OUT) {
            k++;
            continue;
        }
        largest = max64(largest, terms->x_exponents[x + k] + terms->y_exponents[y + k * STRIP]);
        for (ptrdiff_t end = k + rule->group; k < end; k++)
            values[count] += (double)terms->x[x + k] * terms->y[y + k * STRIP];
    }
    if (!isfinite(plain)) return (float)plain;
    int unit = (int)max64(largest, rule->least_largest) - rule->aligned_bits;
    int64_t units = (int64_t)(old * power_of_two(-unit));
    for (int k = 0; k < count; k++) units += (int64_t)(values[k] * power_of_two(-unit));
    return without_negative_zero(cut_to_result(rule, (double)units * power_of_two(unit)));
}

ALWAYS_INLINE void raise_to_products(int32_t *restrict largest, const Terms *terms, int count) {
    for (ptrdiff_t first = 0; first < count; first += UNROLLED) {
        const int32_t *x = terms->x_exponents + first, *y = terms->y_exponents + first * STRIP;
#pragma GCC unroll 8
        for (int line = 0; line < PATCH_LINES; line++, x += terms->depth) {
            for (int i = 0; i < STRIP; i++) {
                int32_t most = largest[line * STRIP + i];
#pragma GCC unroll 4
                for (int k = 0; k < UNROLLED; k++)
                    most = x[k] + y[k * STRIP + i] > most ? x[k] + y[k * STRIP + i] : most;
                largest[line * STRIP + i] = most;
            }
        }
    }
}

ALWAYS_INLINE void add_few_products(int32_t *restrict words, const Terms *terms, ptrdiff_t first,
                                    const float *restrict scales) {
    const float *x = terms->x + first, *y = terms->y + first * STRIP;
#pragma GCC unroll 8
    for (int line = 0; line < PATCH_LINES; line++, x += terms->depth) {
        for (int i = 0; i < STRIP; i++) {
            int32_t sum = 0;
#pragma GCC unroll 4
            for (int k = 0; k < UNROLLED; k++) sum += (int32_t)(x[k] * y[k * STRIP + i] * scales[line * STRIP + i]);
            words[line * STRIP + i] += sum;
        }
    }
}

// A product is below 2^27 units, so 16 of them fit a word.
ALWAYS_INLINE void add_products(double *restrict units, const Terms *terms, int count, const float *restrict scales) {
    for (int k = 0; k < count;) {
        _Alignas(64) int32_t words[PATCH];
#pragma GCC unroll 8
        for (ptrdiff_t line = 0; line < PATCH_LINES; line++) memset(words + line * STRIP, 0, sizeof(int32_t[STRIP]));
        for (int end = (int)min64(count, k + TERMS_IN_A_WORD); k < end; k += UNROLLED)
            add_few_products(words, terms, k, scales);
        for (int i = 0; i < PATCH; i++) units[i] += words[i];
    }
}

ALWAYS_INLINE float if_finite(float value) {
    return fabsf(value) < INFINITY ? value : 0;
}

// Returns whether they all allow the quick way.
ALWAYS_INLINE bool find_largest(int32_t *restrict largest, const SumRule *rule, const Terms *terms,
                                const float *restrict sums) {
    int32_t least = least_exponent(rule->result), floor = rule->least_largest, is_slow = 0;
    for (int i = 0; i < PATCH; i++) largest[i] = exponent_of(if_finite(sums[i]), least);
    raise_to_products(largest, terms, rule->terms);
    for (int i = 0; i < PATCH; i++) {
        largest[i] = largest[i] < NO_EXPONENT / 2 ? 0 : largest[i] < floor ? floor : largest[i];
        is_slow |= (largest[i] < LEAST_QUICK) | (largest[i] > MOST_QUICK);
    }
    return !is_slow;
}

// An accumulator that is not finite stays as it is. That is common, as attention masks its scores with -infinity.
ALWAYS_INLINE void sum_patch(const SumRule *rule, const Terms *terms, float *restrict sums) {
    _Alignas(64) int32_t largest[PATCH];
    if (rule->group > 1 || !find_largest(largest, rule, terms, sums)) {
        for (int i = 0; i < PATCH; i++) sums[i] = sum_exactly(rule, terms, i, sums[i]);
        return;
    }
    _Alignas(64) double units[PATCH];
    _Alignas(64) float scales[PATCH];
    int32_t bits = rule->aligned_bits;
    for (int i = 0; i < PATCH; i++) {
        scales[i] = as_float((uint32_t)(127 + bits - largest[i]) << SINGLE_BITS);
        units[i] = (int32_t)(if_finite(sums[i]) * scales[i]);
    }
    add_products(units, terms, rule->terms, scales);

    // For f16, the last bit of the float says whether any were cut, so that rounding it again is right.
    uint64_t cut = low_bits(DOUBLE_BITS - rule->kept_bits), sticky = rule->result == PTX_F16 ? cut + 1 : 0;
    for (int i = 0; i < PATCH; i++) {
        uint64_t exact = double_bits(units[i]), kept = (exact & ~cut) | (((exact & cut) + cut) & sticky);
        float sum = (float)as_double(kept) * as_float((uint32_t)(127 - bits + largest[i]) << SINGLE_BITS);
        sums[i] = fabsf(sums[i]) < INFINITY ? sum : sums[i];
    }
    if (sticky)
        for (int i = 0; i < PATCH; i++) sums[i] = without_negative_zero(half_to_float(float_to_half(sums[i])));
}

// Through f16, as ptxas writes it: both halves are summed from zero, and a plain addition then takes the accumulator.
ALWAYS_INLINE void add_floats(const SumRule *rule, Terms terms, uint32_t *restrict words) {
    _Alignas(64) float sums[PATCH], olds[PATCH];
    if (rule->result == PTX_F16)
        for (int i = 0; i < PATCH; i++) words[i] = float_bits(half_to_float(words[i]));
    uint32_t kept = rule->through_f16 ? 0 : UINT32_MAX;
    for (int i = 0; i < PATCH; i++) olds[i] = as_float(words[i]), sums[i] = as_float(words[i] & kept);
    for (ptrdiff_t k = 0; k < terms.depth; k += rule->terms) {
        Terms part = {terms.x + k, terms.y + k * STRIP, terms.x_exponents + k, terms.y_exponents + k * STRIP,
                      terms.depth};
        sum_patch(rule, &part, sums);
    }
    if (rule->through_f16)
        for (int i = 0; i < PATCH; i++) sums[i] += olds[i];
    if (rule->result == PTX_F16)
        for (int i = 0; i < PATCH; i++) words[i] = float_to_half(sums[i]);
    else
        for (int i = 0; i < PATCH; i++) words[i] = canonical_bits(sums[i]);
}

ALWAYS_INLINE void add_integers(const SumRule *rule, const Terms *terms, uint32_t *restrict words) {
    _Alignas(64) double sums[PATCH];
    _Alignas(64) float ones[PATCH];
    for (int i = 0; i < PATCH; i++) sums[i] = (int32_t)words[i], ones[i] = 1;
    add_products(sums, terms, (int)terms->depth, ones);
    int64_t most = rule->saturates ? INT32_MAX : INT64_MAX;
    for (int i = 0; i < PATCH; i++) words[i] = (uint32_t)max64(-most - 1, min64((int64_t)sums[i], most));
}

WIDELY_VECTORIZED void sim_multiply(const SumRule *rule, const Factors *lines, const Factors *strips, uint32_t *sums) {
    ptrdiff_t depth = lines->depth, width = strips->count;
    for (ptrdiff_t line = 0; line < lines->count; line += PATCH_LINES) {
        for (ptrdiff_t first = 0; first < width; first += STRIP) {
            ptrdiff_t x = line * depth, y = first * depth;
            Terms terms = {lines->values + x, strips->values + y, lines->exponents + x, strips->exponents + y, depth};
            _Alignas(64) uint32_t words[PATCH];
            uint32_t *corner = sums + line * width + first;
            for (ptrdiff_t i = 0; i < PATCH_LINES; i++)
                memcpy(words + i * STRIP, corner + i * width, sizeof(uint32_t[STRIP]));
            if (rule->result == PTX_S32)
                add_integers(rule, &terms, words);
            else
                add_floats(rule, terms, words);
            for (ptrdiff_t i = 0; i < PATCH_LINES; i++)
                memcpy(corner + i * width, words + i * STRIP, sizeof(uint32_t[STRIP]));
        }
    }
}
