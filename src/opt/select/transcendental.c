// The table of transcendental functions.
#include "opt/select/formula.h"

Expr *transcendental(Selector *selector, MathFunction function, bool fast, Expr *x, Expr *y) {
    (void)y;
    if (function == MATH_EXP2 && !is_double(x)) return typed1(selector, fast ? "ex2.approx.ftz" : "ex2.approx", x);
    fail(selector->ir->context, NOWHERE, "%s is not available yet", math_name(function));
}
