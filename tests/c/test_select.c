// Every operator and conversion, for every type on every kind of target, gives in the simulator what expr_apply gives.

#include "base/integer.h"
#include "ir/print.h"
#include "thread_code.h"

#include <math.h>

static const char *const TARGETS[] = {"sm_80", "sm_90a", "sm_100a"};

typedef struct {
    Program *program;
    DType type;
    Expr *x, *y, *z;
    Exprs cases;
} Suite;

static void add_case(Suite *suite, Expr *value) {
    vec_push(suite->program->ir->context, &suite->cases, value);
    output(suite->program, value);
}

// ---- Inputs ----

static uint64_t sample_float(DType type, uint64_t random, int choice) {
    static const double SPECIAL[] = {0,
                                     -0.0,
                                     1,
                                     -1,
                                     0.5,
                                     2.5,
                                     -1.5,
                                     3,
                                     464,
                                     65520,
                                     0x1p31,
                                     -0x1p31,
                                     0x1p63,
                                     0x1p64,
                                     0x1p-10,
                                     0x1p-127,
                                     0.25,
                                     0x1.01p0,
                                     0x1.010000001p0,
                                     0x1.100000001p0,
                                     INFINITY,
                                     -INFINITY,
                                     NAN};
    if (choice < COUNT_OF(SPECIAL)) return dtype_encode(type, SPECIAL[choice]);
    if (choice % 4 == 0) return random;
    return dtype_encode(type, ldexp((double)(int64_t)random, (int)(random % 36) - 84));
}

static uint64_t sample_integer(DType type, uint64_t random, int choice) {
    uint64_t top = UINT64_C(1) << (dtype_bits(type) - 1);
    const uint64_t special[] = {0,       1,       2,  3,  7,  -1, -2,        -7,        top,
                                top - 1, top + 1, 31, 32, 33, 64, 0x1010001, 0x40400001};
    if (type == TYPE_BOOL) return random >> 20 & 1;
    return choice < COUNT_OF(special) ? special[choice] : (uint64_t)((int64_t)random >> (random >> 8) % 64);
}

// A type of at most 8 bits takes all its values in x.
static uint64_t *sample_inputs(Context *context, DType type) {
    uint64_t *inputs = NEW_ARRAY(context, uint64_t, INPUTS * THREADS), state = type;
    for (int i = 0; i < INPUTS * THREADS; i++) {
        int choice = i < THREADS / 2 ? i % 32 : (int)(next_random(&state) >> 10 & 63);
        inputs[i] = (dtype_is_float(type) ? sample_float : sample_integer)(type, next_random(&state), choice);
        if (i < THREADS && dtype_bits(type) <= 8 && type != TYPE_BOOL) inputs[i] = (uint64_t)i;
        if (type == TYPE_E2M1_UNPACKED) inputs[i] &= 15;
    }
    return inputs;
}

// ---- Comparing ----

static Scalar evaluate(const Suite *suite, const Expr *expr, const uint64_t *inputs) {
    if (expr->op == EXPR_VAR)
        return scalar_from_bits(expr->type, inputs[expr == suite->x ? 0 : expr == suite->y ? THREADS : 2 * THREADS]);
    Scalar args[3] = {0};
    for (int i = 0; i < expr->count; i++) args[i] = evaluate(suite, expr->args[i], inputs);
    return expr_apply(expr, args);
}

static bool is_same(DType type, uint64_t got, Scalar want) {
    if (!dtype_is_float(type)) return got == (uint64_t)want.integer;
    return isnan(want.real) ? isnan(dtype_decode(type, got)) : got == scalar_to_bits(type, want);
}

// Packed floats are compared one at a time, as a NaN's bits are not fixed.
static bool is_right(const Suite *suite, const Expr *expr, uint64_t got, const uint64_t *inputs) {
    if (expr->op != EXPR_PACK || !dtype_is_float(expr->args[0]->type))
        return is_same(expr->type, got, evaluate(suite, expr, inputs));
    int bits = dtype_bits(expr->args[0]->type);
    return is_right(suite, expr->args[0], got & ((UINT64_C(1) << bits) - 1), inputs) &&
           is_right(suite, expr->args[1], got >> bits, inputs);
}

static void check_suite(Suite *suite, const char *target) {
    Context *context = suite->program->ir->context;
    uint64_t *inputs = sample_inputs(context, suite->type);
    const uint64_t *outputs = run(suite->program, compile(suite->program, target), inputs);
    for (int i = 0; i < suite->cases.count * THREADS; i++) {
        Expr *expr = suite->cases.items[i / THREADS];
        const uint64_t *mine = inputs + i % THREADS;
        if (is_right(suite, expr, outputs[i], mine)) continue;
        fail(context, NOWHERE, "%s, %s: %s of %llx, %llx gave %llx", target, dtype_name(suite->type),
             expr_text(suite->program->ir, expr), (unsigned long long)mine[0], (unsigned long long)mine[THREADS],
             (unsigned long long)outputs[i]);
    }
}

static void for_each_type(Context *context, void (*add_cases)(Suite *suite)) {
    for (int target = 0; target < COUNT_OF(TARGETS); target++) {
        for (DType type = TYPE_BOOL; type < TYPE_COUNT; type++) {
            Suite suite = {.program = program_new(context), .type = type};
            suite.x = input(suite.program, 0, type);
            suite.y = input(suite.program, 1, type);
            suite.z = input(suite.program, 2, type);
            add_cases(&suite);
            if (suite.cases.count) check_suite(&suite, TARGETS[target]);
        }
    }
}

// ---- Cases ----

static void add_casts(Suite *suite) {
    Ir *ir = suite->program->ir;
    for (DType to = TYPE_BOOL; to < TYPE_COUNT; to++) {
        Expr *low = expr_cast(ir, to, suite->x);
        add_case(suite, low);
        if (dtype_bits(to) < 64 && !dtype_is_bit_field(to))
            add_case(suite, expr_pack(ir, low, expr_cast(ir, to, suite->y)));
    }
}

static Expr *with_constant(Ir *ir, ExprOp op, Expr *value, int64_t constant) {
    return expr_binary(ir, op, value, expr_const(ir, value->type, constant));
}

// Some bits of a word as a weight, in one of the ways that kernels spell it.
static Expr *weight_in(const Suite *suite, Expr *word, int position, int bits, DType half, int spelling) {
    Ir *ir = suite->program->ir;
    Expr *field = with_constant(ir, EXPR_AND, with_constant(ir, EXPR_SHR, word, position), (1 << bits) - 1);
    Expr *zero = with_constant(ir, EXPR_AND, expr_cast(ir, TYPE_I32, suite->z), 15),
         *code = expr_cast(ir, TYPE_I32, field);
    Expr *raised = with_constant(ir, EXPR_SHL, expr_cast(ir, TYPE_I32, word), 32 - bits - position);
    switch (spelling) {
    case 0: return expr_cast(ir, half, field);
    case 1: return expr_cast(ir, half, with_constant(ir, EXPR_SHR, raised, 32 - bits));
    case 2: return expr_cast(ir, half, ix_plus(ir, ix_sub(ir, code, zero), -1));
    case 3: return expr_binary(ir, EXPR_SUB, expr_cast(ir, half, field), expr_cast(ir, half, zero));
    case 4: return with_constant(ir, EXPR_SUB, expr_cast(ir, half, field), 7 << (bits - 1));
    default: break;
    }
    DType type = bits == 4 ? TYPE_E2M1 : position % 4 ? TYPE_E2M3 : TYPE_E3M2;
    return expr_cast(ir, half, expr_reinterpret(ir, type, expr_cast(ir, dtype_unsigned(dtype_bits(type)), field)));
}

static void add_weights(Suite *suite) {
    static const int PLACES[][3] = {{4, 0, 4},   {4, 12, 28}, {4, 4, 20}, {4, 28, 8},  {1, 7, 23},
                                    {2, 10, 26}, {3, 6, 15},  {5, 25, 5}, {6, 12, 24}, {6, 2, 18},
                                    {7, 7, 14},  {8, 8, 24},  {8, 3, 20}, {10, 1, 17}, {12, 20, 14}};
    for (int i = 0; (suite->type == TYPE_U32 || suite->type == TYPE_I32) && i < 12 * COUNT_OF(PLACES); i++) {
        const int *place = PLACES[i / 12];
        DType half = i % 2 ? TYPE_F16 : TYPE_BF16;
        Expr *other = suite->type == TYPE_U32 ? suite->x : suite->y;
        add_case(suite, expr_pack(suite->program->ir, weight_in(suite, suite->x, place[1], place[0], half, i / 2 % 6),
                                  weight_in(suite, other, place[2], place[0], half, i / 2 % 6)));
    }
}

static void add_fields(Suite *suite) {
    Ir *ir = suite->program->ir;
    for (DType type = TYPE_I4;
         type < TYPE_E2M1_UNPACKED && dtype_is_integer(suite->type) && !dtype_is_bit_field(suite->type); type++) {
        int fields = dtype_bits(suite->type) / dtype_bits(type);
        for (int field = 0; field < fields; field += 1 + field / 3) {
            Expr *value = expr_extract(ir, type, suite->x, field);
            add_case(suite, value);
            add_case(suite, expr_cast(ir, TYPE_F32, value));
            if (field % 2 == 0 && field + 1 < fields)
                add_case(suite, expr_pack(ir, expr_cast(ir, TYPE_F16, value),
                                          expr_cast(ir, TYPE_F16, expr_extract(ir, type, suite->x, field + 1))));
        }
    }
}

static Expr *call(Suite *suite, MathFunction function, Expr *first, Expr *second) {
    return expr_math(suite->program->ir, (MathCall){function, ROUND_DEFAULT}, (Expr *[]){first, second, first});
}

static void add_float_operators(Suite *suite) {
    static const ExprOp OPERATORS[] = {EXPR_ADD, EXPR_SUB, EXPR_MUL, EXPR_DIV, EXPR_MIN,
                                       EXPR_MAX, EXPR_EQ,  EXPR_NE,  EXPR_LT,  EXPR_LE};
    static const MathFunction FUNCTIONS[] = {MATH_ABS,      MATH_FLOOR,   MATH_CEIL,   MATH_TRUNC,      MATH_ROUND,
                                             MATH_RINT,     MATH_SQRT,    MATH_FMA,    MATH_RECIPROCAL, MATH_ADD,
                                             MATH_SUB,      MATH_MUL,     MATH_DIV,    MATH_ISNAN,      MATH_ISINF,
                                             MATH_ISFINITE, MATH_MAX_NAN, MATH_MIN_NAN};
    Ir *ir = suite->program->ir;
    Expr *x = suite->x, *y = suite->y, *three = expr_const(ir, suite->type, 3);
    for (int i = 0; i < COUNT_OF(OPERATORS); i++) {
        Expr *value = expr_binary(ir, OPERATORS[i], x, y), *by_constant = expr_binary(ir, OPERATORS[i], x, three);
        add_case(suite, value);
        add_case(suite, by_constant);
        if (dtype_bits(value->type) == 64 || dtype_is_bit_field(value->type)) continue;
        add_case(suite, expr_pack(ir, value, expr_binary(ir, OPERATORS[i], y, suite->z)));
        add_case(suite, expr_pack(ir, by_constant, expr_binary(ir, OPERATORS[i], y, three)));
    }
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) add_case(suite, call(suite, FUNCTIONS[i], x, y));
    add_case(suite, call(suite, MATH_COPYSIGN, x, expr_binary(ir, EXPR_MIN, y, three))); // NaN has no fixed sign
    add_case(suite, expr_unary(ir, EXPR_NEG, x));
    add_case(suite, expr_binary(ir, EXPR_DIV, x, expr_const(ir, suite->type, 4)));
}

static void add_divisions(Suite *suite, Expr *value) {
    static const int64_t DIVISORS[] = {1, 3, 4, 7, 10, 96, 641, 1000003, INT32_MAX, 10000000019, -3, -4, 0};
    Ir *ir = suite->program->ir;
    for (int i = 0; i < COUNT_OF(DIVISORS); i++)
        for (ExprOp op = EXPR_FLOORDIV; op <= EXPR_TRUNCMOD; op++)
            add_case(suite, expr_binary(ir, op, value, expr_const(ir, value->type, DIVISORS[i])));
}

static void add_integer_operators(Suite *suite) {
    static const MathFunction FUNCTIONS[] = {MATH_ABS, MATH_POPCOUNT, MATH_CLZ, MATH_FFS, MATH_BREV, MATH_MULHI};
    Ir *ir = suite->program->ir;
    Expr *x = suite->x, *y = suite->y;
    for (ExprOp op = EXPR_ADD; op <= EXPR_LE; op++) {
        if (op == EXPR_DIV || op == EXPR_NEG || op == EXPR_NOT) continue;
        add_case(suite, expr_binary(ir, op, x, y));
        add_case(suite, expr_binary(ir, op, x, expr_const(ir, suite->type, 5)));
    }
    add_case(suite, expr_unary(ir, EXPR_NOT, x));
    if (suite->type == TYPE_BOOL) return;
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) add_case(suite, call(suite, FUNCTIONS[i], x, y));
    add_case(suite, expr_binary(ir, EXPR_SUB, suite->z, expr_binary(ir, EXPR_MUL, x, y)));
    add_case(suite, ix_add(ir, expr_cast(ir, TYPE_I64, suite->z), ix_times(ir, expr_cast(ir, TYPE_I64, x), -12)));
    add_case(suite, ix_mul(ir, expr_cast(ir, TYPE_I64, x), expr_cast(ir, TYPE_I64, y)));
    Expr *left = ix_plus(ir, ix_mod(ir, expr_cast(ir, TYPE_I32, x), 8), 3),
         *right = ix_mod(ir, expr_cast(ir, TYPE_I32, y), 16);
    for (ExprOp op = EXPR_EQ; op <= EXPR_LE; op++) add_case(suite, expr_binary(ir, op, left, ix_plus(ir, right, -2)));
    add_divisions(suite, x);
    add_divisions(suite, expr_binary(ir, EXPR_MAX, x, expr_const(ir, suite->type, 0)));
    add_divisions(suite, expr_binary(ir, EXPR_AND, x, expr_const(ir, suite->type, 0xFFFE)));
}

static void add_operators(Suite *suite) {
    Ir *ir = suite->program->ir;
    (dtype_is_float(suite->type) ? add_float_operators : add_integer_operators)(suite);
    add_case(suite,
             expr_select(ir, expr_binary(ir, EXPR_LT, suite->x, suite->y), suite->z, expr_const(ir, suite->type, 1)));
}

static void casts_agree(Context *context) {
    for_each_type(context, add_casts);
}

static void fields_agree(Context *context) {
    for_each_type(context, add_fields);
}

static void pairs_of_weights_agree(Context *context) {
    for_each_type(context, add_weights);
}

static void operators_agree(Context *context) {
    for_each_type(context, add_operators);
}

int main(void) {
    const Test tests[] = {casts_agree, fields_agree, pairs_of_weights_agree, operators_agree};
    return run_tests(tests, COUNT_OF(tests));
}
