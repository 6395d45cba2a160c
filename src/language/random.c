// Random numbers: Philox 4x32-10, with cuRAND's numbering, so that a seed gives the same stream as it does there.
//
// Word n of a stream is word n % 4 of the cipher of the counter (n / 4, sequence) under the seed.
#include "language/operations.h"

enum { PHILOX_ROUNDS = 10 };

typedef struct Generator {
    Expr *seed, *sequence, *position; // addresses of uint64 variables
    Expr *spare, *has_spare;          // of the second normal number of a pair, and of whether it is unused
} Generator;

static Expr *word(Builder *b, uint32_t value) {
    return expr_const(&b->ir, TYPE_U32, value);
}

static Expr *let(Builder *b, Expr *value) {
    return block_let(&b->ir, scope_block(b), b->at, "random", value);
}

static Expr *shifted(Builder *b, Expr *value, int bits) {
    return expr_binary(&b->ir, EXPR_SHR, value, expr_const(&b->ir, value->type, bits));
}

static Expr *half_of(Builder *b, Expr *wide, int half) {
    return expr_cast(&b->ir, TYPE_U32, shifted(b, wide, 32 * half));
}

Value *build_random_init(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    KernelNotes *notes = scope_kernel(b);
    arg_choice(b, args, "generator", "curandStatePhilox4_32_10_t", 0);
    Expr *block = expr_cast(ir, TYPE_I64, notes->kernel->block[0]->expr);
    Expr *own =
        ix_add(ir, ix_times(ir, block, notes->threads[0]), ix_mod(ir, notes->kernel->thread->expr, notes->threads[0]));
    Expr *seed = arg_typed(b, args, "seed", TYPE_U64, 0), *position = arg_typed(b, args, "off", TYPE_U64, 0);
    Expr *sequence = arg(args, "seq") ? arg_typed(b, args, "seq", TYPE_U64, 0) : expr_cast(ir, TYPE_U64, own);
    Generator *generator = notes->generator;
    if (generator) {
        Expr *places[] = {generator->seed, generator->sequence, generator->position, generator->has_spare};
        Expr *values[] = {seed, sequence, position, expr_bool(ir, false)};
        for (int i = 0; i < COUNT_OF(places); i++) block_store(ir, scope_block(b), b->at, places[i], values[i]);
        return NULL;
    }
    generator = notes->generator = NEW(&b->context, Generator);
    generator->seed = variable_new(b, "seed", seed);
    generator->sequence = variable_new(b, "sequence", sequence);
    generator->position = variable_new(b, "position", position);
    generator->spare = variable_new(b, "spare", expr_real(ir, TYPE_F32, 0));
    generator->has_spare = variable_new(b, "has_spare", expr_bool(ir, false));
    return NULL;
}

static const Generator *want_generator(Builder *b) {
    if (!scope_kernel(b)->generator) builder_refuse(b, "T.rng_init must come first");
    return scope_kernel(b)->generator;
}

static void philox_round(Builder *b, Expr *words[4], Expr *const keys[2]) {
    static const uint32_t MULTIPLIERS[] = {0xCD9E8D57, 0xD2511F53};
    Ir *ir = &b->ir;
    Expr *next[4];
    for (int i = 0; i < 4; i += 2) {
        Expr *factors[] = {words[2 - i], word(b, MULTIPLIERS[i / 2])};
        Expr *high = expr_math(ir, (MathCall){MATH_MULHI, ROUND_DEFAULT}, factors);
        next[i] = let(b, expr_binary(ir, EXPR_XOR, expr_binary(ir, EXPR_XOR, high, words[i + 1]), keys[i / 2]));
        next[i + 1] = let(b, expr_binary(ir, EXPR_MUL, factors[0], factors[1]));
    }
    memcpy(words, next, sizeof next);
}

static Expr *draw_word(Builder *b) {
    static const uint32_t KEY_STEPS[] = {0x9E3779B9, 0xBB67AE85};
    Ir *ir = &b->ir;
    const Generator *generator = want_generator(b);
    Expr *position = let(b, load_element(b, generator->position)), *counter = shifted(b, position, 2);
    Expr *seed = let(b, load_element(b, generator->seed)), *sequence = let(b, load_element(b, generator->sequence));
    block_store(ir, scope_block(b), b->at, generator->position,
                expr_binary(ir, EXPR_ADD, position, expr_const(ir, TYPE_U64, 1)));
    Expr *words[] = {half_of(b, counter, 0), half_of(b, counter, 1), half_of(b, sequence, 0), half_of(b, sequence, 1)};
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        Expr *keys[2];
        for (int i = 0; i < 2; i++)
            keys[i] = expr_binary(ir, EXPR_ADD, half_of(b, seed, i), word(b, round * KEY_STEPS[i]));
        philox_round(b, words, keys);
    }
    Expr *which = expr_binary(ir, EXPR_AND, half_of(b, position, 0), word(b, 3)), *chosen = words[3];
    for (uint32_t i = 3; i--;) chosen = expr_select(ir, expr_binary(ir, EXPR_EQ, which, word(b, i)), words[i], chosen);
    return let(b, chosen);
}

Value *build_random_bits(Builder *b, const Args *args) {
    (void)args;
    return value_expr(b, draw_word(b));
}

// Above 0 and up to `range`.
static Expr *draw_uniform(Builder *b, DType type, double range) {
    double unit = range * 0x1p-32;
    Expr *operands[] = {expr_cast(&b->ir, type, draw_word(b)), expr_real(&b->ir, type, unit),
                        expr_real(&b->ir, type, type == TYPE_F64 ? unit : unit / 2)};
    return expr_math(&b->ir, (MathCall){MATH_FMA, ROUND_NEAREST}, operands);
}

static Expr *applied(Builder *b, MathFunction function, Expr *operand) {
    return expr_math(&b->ir, (MathCall){function, ROUND_DEFAULT}, &operand);
}

// Box and Muller's method makes two at a time.
static Expr *draw_normal(Builder *b) {
    Ir *ir = &b->ir;
    const Generator *generator = want_generator(b);
    Expr *result = variable_new(b, "normal", load_element(b, generator->spare));
    Expr *needs_pair = let(b, ix_not(ir, load_element(b, generator->has_spare)));
    block_store(ir, scope_block(b), b->at, generator->has_spare, needs_pair);
    scope_open_if(b, SCOPE_IF, needs_pair);
    Expr *square =
        expr_binary(ir, EXPR_MUL, applied(b, MATH_LOG, draw_uniform(b, TYPE_F32, 1)), expr_real(ir, TYPE_F32, -2));
    Expr *radius = let(b, applied(b, MATH_SQRT, square)), *angle = let(b, draw_uniform(b, TYPE_F32, 6.283185307179586));
    block_store(ir, scope_block(b), b->at, result, expr_binary(ir, EXPR_MUL, radius, applied(b, MATH_SIN, angle)));
    block_store(ir, scope_block(b), b->at, generator->spare,
                expr_binary(ir, EXPR_MUL, radius, applied(b, MATH_COS, angle)));
    scope_close(b);
    return let(b, load_element(b, result));
}

Value *build_random_real(Builder *b, const Args *args) {
    int64_t bits = arg_int(b, args, "bit", 32, 32, 64);
    bool is_normal = arg_choice(b, args, "dist", "uniform normal", 0);
    if (bits != 32 && (bits != 64 || is_normal)) builder_refuse(b, "bit must be 32, or 64 for uniform numbers");
    return value_expr(b, is_normal ? draw_normal(b) : draw_uniform(b, bits == 64 ? TYPE_F64 : TYPE_F32, 1));
}
