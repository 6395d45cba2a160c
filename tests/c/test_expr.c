// The simplifier never changes a value, and never claims a range or a divisor that some value breaks.
#include "check.h"
#include "ir/walk.h"

enum { VARIABLES = 3 };

typedef struct {
    Ir ir;
    uint64_t seed;
    Var *vars[VARIABLES];
    int64_t values[VARIABLES];
} Trial;

static int64_t pick(Trial *trial, int64_t count) {
    trial->seed = trial->seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((trial->seed >> 33) % (uint64_t)count);
}

static int64_t value_of(Trial *trial, Expr *expr) {
    Rewriter rewriter = {.ir = &trial->ir};
    for (int i = 0; i < VARIABLES; i++)
        rewriter_bind(&rewriter, trial->vars[i], expr_int(&trial->ir, trial->values[i]));
    return rewrite_expr(&rewriter, expr)->value.integer;
}

// Builds a random expression, checking each node against the same operator on its operands' values.
static Expr *grow(Trial *trial, int depth) {
    static const ExprOp OPS[] = {EXPR_ADD, EXPR_ADD, EXPR_ADD, EXPR_SUB, EXPR_MIN,      EXPR_MAX,      EXPR_XOR,
                                 EXPR_LT,  EXPR_LE,  EXPR_EQ,  EXPR_MUL, EXPR_FLOORDIV, EXPR_FLOORMOD, EXPR_TRUNCDIV,
                                 EXPR_AND, EXPR_SHR, EXPR_SHL, EXPR_MUL, EXPR_FLOORDIV, EXPR_FLOORMOD};
    static const int CONSTANTS[] = {1, 2, 2, 3, 4, 4, 6, 7, 8, 12, 16};
    Ir *ir = &trial->ir;
    Context *context = ir->context;
    if (!depth) return pick(trial, 4) ? trial->vars[pick(trial, VARIABLES)]->expr : expr_int(ir, pick(trial, 20) - 6);
    int64_t which = pick(trial, COUNT_OF(OPS));
    Expr *a = grow(trial, depth - 1);
    Expr *b = which < 10 ? grow(trial, (int)pick(trial, depth))
                         : expr_int(ir, CONSTANTS[pick(trial, OPS[which] == EXPR_SHL ? 4 : COUNT_OF(CONSTANTS))]);
    Expr *expr = expr_cast(ir, TYPE_I32, expr_binary(ir, OPS[which], a, b));
    int64_t want = expr_binary(ir, OPS[which], expr_int(ir, value_of(trial, a)), expr_int(ir, value_of(trial, b)))->min;
    CHECK(value_of(trial, expr) == want);
    CHECK(expr->min <= want && want <= expr->max && (expr->divisor ? want % expr->divisor == 0 : want == 0));
    return expr;
}

static void random_expressions_keep_their_values(Context *context) {
    Trial trial = {.ir = {.context = context}};
    trial.vars[0] = var_in_range(&trial.ir, "a", VAR_BOUND, TYPE_I32, 0, 3, 1);
    trial.vars[1] = var_in_range(&trial.ir, "b", VAR_BOUND, TYPE_I32, 0, 124, 4);
    trial.vars[2] = var_in_range(&trial.ir, "c", VAR_BOUND, TYPE_I32, -9, 40, 1);
    for (int round = 0; round < 5000; round++) {
        trial.values[0] = pick(&trial, 4);
        trial.values[1] = 4 * pick(&trial, 32);
        trial.values[2] = pick(&trial, 50) - 9;
        grow(&trial, 5);
    }
}

static void digits_come_apart_and_join_again(Context *context) {
    Ir *ir = &(Ir){.context = context};
    Expr *t = var_in_range(ir, "t", VAR_THREAD, TYPE_I32, 0, 95, 1)->expr;
    Expr *r = var_in_range(ir, "r", VAR_BOUND, TYPE_I32, 0, 4, 1)->expr;
    Expr *x = ix_plus(ir, ix_add(ir, ix_times(ir, r, 32), ix_times(ir, ix_mod(ir, t, 16), 2)), 1);
    CHECK(ix_div(ir, x, 8) == ix_add(ir, ix_times(ir, r, 4), ix_digit(ir, t, 4, 4)));
    CHECK(ix_add(ir, ix_times(ir, ix_div(ir, x, 8), 8), ix_mod(ir, x, 8)) == x);
    CHECK(ix_add(ir, ix_times(ir, ix_div(ir, t, 12), 12), ix_mod(ir, t, 12)) == t);
    CHECK(ix_below(ir, x, 100) == ix_below(ir, ix_plus(ir, x, -1), 100));
}

int main(void) {
    const Test tests[] = {random_expressions_keep_their_values, digits_come_apart_and_join_again};
    return run_tests(tests, COUNT_OF(tests));
}
