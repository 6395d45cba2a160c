// Leaves to the launcher the arithmetic that is the same for a whole launch.
//
// A division by a run-time number is some twenty dependent instructions, which a persistent block would run between
// one tile's last MMA and the next one's first. The launcher passes a reciprocal instead, and the block multiplies.
#include "plan/schedule/scheduler.h"

static bool is_formula(Context *context, Expr *value, Map *seen) {
    if (map_get(seen, value)) return true;
    map_put(context, seen, value, value);
    bool is_plain = value->op <= EXPR_SELECT && value->op != EXPR_LOOKUP && value->op != EXPR_REINTERPRET &&
                    !dtype_is_float(value->type);
    for (int i = 0; i < value->count && is_plain; i++) is_plain = is_formula(context, value->args[i], seen);
    return is_plain;
}

bool can_derive(Planner *planner, Expr *value) {
    return !value->uses && is_formula(planner->context, value, &(Map){0});
}

Expr *derive(Planner *planner, const char *name, Expr *value) {
    Derivation *derivation = &planner->plan->derivation;
    value = expr_cast(planner->ir, TYPE_I32, value);
    if (!value->count) return value;
    vec_each (each, derivation->values)
        if (each->value == value) return each->var->expr;
    Var *var = var_in_range(planner->ir, name, VAR_ARGUMENT, TYPE_I32, max64(value->min, 0),
                            min64(value->max, INT32_MAX), value->divisor);
    vec_push(planner->context, &derivation->values, (Derived){var, value});
    return var->expr;
}

// A reciprocal of 31 bits gives the quotient or one less.
Division divide(Planner *planner, Block *out, Expr *count, Expr *divisor) {
    Ir *ir = planner->ir;
    divisor = derive(planner, "divisor", ix_binary(ir, EXPR_MAX, divisor, expr_int(ir, 1)));
    if (expr_is_const(divisor)) return (Division){ix_div(ir, count, divisor->max), ix_mod(ir, count, divisor->max)};
    Expr *reciprocal = derive(planner, "reciprocal", quotient(ir, expr_int(ir, INT32_MAX), divisor));
    int64_t most = min64(count->max, INT32_MAX);
    Expr *guess = add_let(planner, out, var_in_range(ir, "guess", VAR_BOUND, TYPE_I32, 0, most, 1),
                          ix_div(ir, ix_mul(ir, expr_cast(ir, TYPE_I64, count), reciprocal), INT64_C(1) << 31));
    Expr *left = add_let(planner, out, var_in_range(ir, "left", VAR_BOUND, TYPE_I32, 0, most, 1),
                         ix_sub(ir, count, ix_mul(ir, guess, divisor)));
    Expr *is_short = ix_binary(ir, EXPR_LE, divisor, left);
    return (Division){add_let(planner, out, var_in_range(ir, "quotient", VAR_BOUND, TYPE_I32, 0, most, 1),
                              ix_add(ir, guess, expr_cast(ir, TYPE_I32, is_short))),
                      add_let(planner, out, var_in_range(ir, "rest", VAR_BOUND, TYPE_I32, 0, most, 1),
                              expr_select(ir, is_short, ix_sub(ir, left, divisor), left))};
}
