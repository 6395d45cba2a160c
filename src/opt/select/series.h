// The numbers behind the mathematical functions, each for float32 and then for float64.
#ifndef TILECC_OPT_SELECT_SERIES_H
#define TILECC_OPT_SELECT_SERIES_H

#include "opt/select/formula.h"

typedef struct {
    int count;
    double terms[24];
} Series;

// Polynomials P, lowest power first.
extern const Series EXPM1[2];      // e^x - 1 = x + x^2 P(x), for |x| <= ln(2) / 2
extern const Series LOG1P[2];      // log(1 + x) = x + x^2 P(x), for 1 + x within a factor sqrt(2) of 1
extern const Series ATANH_TAIL[2]; // 2 atanh(x) = 2 x + 2 x^3 / 3 + x^5 P(x^2), for |x| <= 0.172
extern const Series SIN[2];        // sin(x) = x + x^3 P(x^2), for |x| <= 0.79
extern const Series COS[2];        // cos(x) = 1 + x^2 P(x^2), likewise
extern const Series ASIN[2];       // these four as SIN: for |x| <= 0.5
extern const Series ATAN[2];       // 1
extern const Series SINH[2];       // 1
extern const Series TANH[2];       // 0.625
extern const Series ERF[2];        // erf(x) = x + x P(x^2), for |x| <= 0.9, or 1 in float64
extern const Series LOG_ERFC[2];   // log2(erfc(x)) = P(x), from 0.9 to 4; in float64 log(erfc(1 + x)), from 0 to 5

// Constants, as sums of ever smaller terms.
extern const Series LN_2[2], LOG10_2[2], LOG2_E[2], LOG10_E[2], TWO_THIRDS[2], HALF_PI[2];

// Two words of zeros, then the bits of 2 / pi from the binary point on.
extern const Table TWO_OVER_PI;

// A term in the type of `like`, times a factor that keeps it exact.
static inline Expr *term(Selector *selector, const Expr *like, const Series *series, int index, double factor) {
    return number(selector, like, factor * series[is_double(like)].terms[index]);
}

static inline Expr *polynomial(Selector *selector, const Series *series, Expr *x) {
    int last = series[is_double(x)].count - 1;
    Expr *sum = term(selector, x, series, last, 1);
    for (int i = last - 1; i >= 0; i--) sum = fused(selector, sum, x, term(selector, x, series, i, 1));
    return sum;
}

// x + x^3 P(square), where square is x^2.
static inline Expr *odd_series(Selector *selector, const Series *series, Expr *x, Expr *square) {
    return fused(selector, times(selector, polynomial(selector, series, square), square), x, x);
}

#endif
