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

// ---- Near the ends of the range ----

enum { POINTS = 24 };

// An expression, with what exact arithmetic gives for its source at each point, unless the source overflows there.
typedef struct {
    Expr *expr;
    __int128 exact[POINTS];
    bool overflows[POINTS];
} Sample;

typedef struct {
    Trial trial;
    DType type;
    int64_t points[POINTS][VARIABLES];
    int checked;
} Edges;

static int64_t edge_constant(Edges *edges) {
    static const int SMALL[] = {1, 1, 2, 3, 4, 5, 7, 8, 8, 16, 32, 96, 127, 128, 1000, 4096};
    Trial *trial = &edges->trial;
    int64_t small = SMALL[pick(trial, COUNT_OF(SMALL))], most = dtype_max(edges->type);
    return pick(trial, 4) ? small : pick(trial, 2) ? most / small - pick(trial, 3) : (most / 2 + 1) / small;
}

static int64_t near_an_edge(Edges *edges, const Expr *var, const int64_t *earlier, int count) {
    Trial *trial = &edges->trial;
    int64_t choices[] = {var->min, var->max, 0, edge_constant(edges), -edge_constant(edges)};
    __int128 value = count && !pick(trial, 3) ? earlier[pick(trial, count)] : choices[pick(trial, COUNT_OF(choices))];
    value = (value / var->divisor + (pick(trial, 2) ? pick(trial, 9) - 4 : 0)) * var->divisor;
    return value < var->min ? var->min : value > var->max ? var->max : (int64_t)value;
}

static void choose_variables(Edges *edges) {
    Trial *trial = &edges->trial;
    int64_t most = dtype_max(edges->type);
    for (int i = 0; i < VARIABLES; i++) {
        int64_t size = edge_constant(edges), divisor = (int64_t[]){1, 1, 1, 3, 8}[pick(trial, 5)];
        int64_t ranges[][2] = {{-most - 1, most}, {-most - 1, most}, {0, most}, {0, size},     {most - size, most},
                               {-size, size},     {size / 2, size},  {0, 7},    {-most - 1, 0}};
        const int64_t *range = ranges[pick(trial, COUNT_OF(ranges))];
        int64_t min = range[0] / divisor * divisor, max = range[1] / divisor * divisor;
        trial->vars[i] = var_in_range(&trial->ir, "x", VAR_BOUND, edges->type, min, max, divisor);
        for (int point = 0; point < POINTS; point++)
            edges->points[point][i] = near_an_edge(edges, trial->vars[i]->expr, edges->points[point], i);
    }
}

// As the hardware works it out, wrapping wherever it overflows.
static Scalar machine_value(const Edges *edges, const Expr *expr, int point) {
    Scalar args[3];
    for (int i = 0; i < VARIABLES; i++)
        if (expr == edges->trial.vars[i]->expr) return (Scalar){.integer = edges->points[point][i]};
    for (int i = 0; i < expr->count; i++) args[i] = machine_value(edges, expr->args[i], point);
    return expr_apply(expr, args);
}

static __int128 exactly(ExprOp op, __int128 a, __int128 b) {
    __int128 quotient = b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
    switch (op) {
    case EXPR_ADD: return a + b;
    case EXPR_SUB: return a - b;
    case EXPR_MUL: return a * b;
    case EXPR_FLOORDIV: return quotient;
    case EXPR_FLOORMOD: return b ? a - quotient * b : 0;
    case EXPR_TRUNCDIV: return b ? a / b : 0;
    case EXPR_MIN: return a < b ? a : b;
    case EXPR_MAX: return a < b ? b : a;
    case EXPR_AND: return a & b;
    case EXPR_SHR: return a >> b;
    case EXPR_SHL: return a * ((__int128)1 << b);
    case EXPR_EQ: return a == b;
    case EXPR_LT: return a < b;
    default: return a <= b;
    }
}

static void check_value(Edges *edges, const Expr *expr, int point, int64_t want) {
    Context *context = edges->trial.ir.context;
    CHECK(machine_value(edges, expr, point).integer == want);
    CHECK(expr->min <= want && want <= expr->max && (expr->divisor ? want % expr->divisor == 0 : want == 0));
    edges->checked++;
}

// Also in the other width, and with a variable replaced by its value, as unrolling does.
static void check_sample(Edges *edges, const Sample *sample) {
    Ir *ir = &edges->trial.ir;
    Expr *recast = expr_cast(ir, edges->type == TYPE_I32 ? TYPE_I64 : TYPE_I32, sample->expr);
    for (int point = 0; point < POINTS; point++) {
        if (sample->overflows[point]) continue;
        int64_t want = (int64_t)sample->exact[point];
        check_value(edges, sample->expr, point, want);
        check_value(edges, recast, point, dtype_wrap(recast->type, want));
        if (point >= VARIABLES) continue;
        Expr *known = expr_const(ir, edges->type, edges->points[point][point]);
        check_value(edges, expr_substitute(ir, sample->expr, edges->trial.vars[point], known), point, want);
    }
}

static Sample leaf_sample(Edges *edges, int variable, int64_t constant) {
    Trial *trial = &edges->trial;
    Sample leaf = {.expr = variable < 0 ? expr_const(&trial->ir, edges->type, constant) : trial->vars[variable]->expr};
    for (int point = 0; point < POINTS; point++)
        leaf.exact[point] = variable < 0 ? constant : edges->points[point][variable];
    return leaf;
}

static Sample grow_near_edges(Edges *edges, int depth) {
    static const ExprOp OPS[] = {
        EXPR_ADD,      EXPR_ADD,      EXPR_SUB,      EXPR_SUB,      EXPR_LT,  EXPR_LE,  EXPR_EQ,  EXPR_MIN, EXPR_MAX,
        EXPR_TRUNCDIV, EXPR_MUL,      EXPR_FLOORMOD, EXPR_ADD,      EXPR_ADD, EXPR_SUB, EXPR_SUB, EXPR_MUL, EXPR_MUL,
        EXPR_MUL,      EXPR_FLOORDIV, EXPR_FLOORDIV, EXPR_FLOORMOD, EXPR_AND, EXPR_SHR, EXPR_SHL};
    enum { FIRST_BY_CONSTANT = 12 };
    Trial *trial = &edges->trial;
    if (!depth) return leaf_sample(edges, (int)pick(trial, VARIABLES + 1) - 1, edge_constant(edges));
    int64_t which = pick(trial, COUNT_OF(OPS));
    ExprOp op = OPS[which];
    Sample a = grow_near_edges(edges, depth - 1);
    Sample b = which < FIRST_BY_CONSTANT
                   ? grow_near_edges(edges, (int)pick(trial, depth))
                   : leaf_sample(edges, -1, op >= EXPR_SHL ? pick(trial, 9) : edge_constant(edges));
    Sample result = {.expr = expr_cast(&trial->ir, edges->type, expr_binary(&trial->ir, op, a.expr, b.expr))};
    for (int point = 0; point < POINTS; point++) {
        __int128 exact = exactly(op, a.exact[point], b.exact[point]);
        result.overflows[point] = a.overflows[point] || b.overflows[point] || exact < dtype_min(edges->type) ||
                                  exact > dtype_max(edges->type);
        result.exact[point] = result.overflows[point] ? 0 : exact;
    }
    check_sample(edges, &result);
    return result;
}

static void no_rewrite_overflows_where_its_source_does_not(Context *context) {
    enum { ROUNDS = 10000 };
    Edges edges = {.trial.ir.context = context};
    for (int round = 0; round < ROUNDS; round++) {
        edges.type = round % 4 ? TYPE_I32 : TYPE_I64;
        choose_variables(&edges);
        grow_near_edges(&edges, 5);
    }
    CHECK(edges.checked > 100 * ROUNDS);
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
    const Test tests[] = {random_expressions_keep_their_values, no_rewrite_overflows_where_its_source_does_not,
                          digits_come_apart_and_join_again};
    return run_tests(tests, COUNT_OF(tests));
}
