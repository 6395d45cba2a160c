// The pure scalar functions that are not operators.
#ifndef TILECC_IR_MATH_H
#define TILECC_IR_MATH_H

#include <stdbool.h>

// All operands have one type. The result has it too, but for the three tests, which give bool.
typedef enum {
    MATH_ABS, // integers too
    MATH_FLOOR,
    MATH_CEIL,
    MATH_TRUNC,
    MATH_ROUND, // halves away from zero
    MATH_RINT,  // halves to even
    MATH_SQRT,
    MATH_RSQRT,
    MATH_RECIPROCAL,
    MATH_EXP,
    MATH_EXP2,
    MATH_EXP10,
    MATH_EXPM1,
    MATH_LOG,
    MATH_LOG2,
    MATH_LOG10,
    MATH_LOG1P,
    MATH_SIN,
    MATH_COS,
    MATH_TAN,
    MATH_ASIN,
    MATH_ACOS,
    MATH_ATAN,
    MATH_SINH,
    MATH_COSH,
    MATH_TANH,
    MATH_SIGMOID,
    MATH_ERF,
    MATH_POW,
    MATH_ATAN2,
    MATH_FMOD,
    MATH_COPYSIGN,
    MATH_MAX_NAN, // a NaN operand wins
    MATH_MIN_NAN,
    MATH_ADD, // these four round as asked and are never fused or approximated
    MATH_SUB,
    MATH_MUL,
    MATH_DIV,
    MATH_FMA,
    MATH_ISNAN,
    MATH_ISINF,
    MATH_ISFINITE,
    MATH_POPCOUNT, // integers only, from here on
    MATH_CLZ,
    MATH_FFS,
    MATH_BREV,
    MATH_MULHI,
    MATH_FNS, // uint32 only: as PTX's fns
    MATH_COUNT
} MathFunction;

typedef enum {
    ROUND_DEFAULT, // accurate, unless the kernel is compiled with fast math
    ROUND_FAST,    // approximate
    ROUND_NEAREST, // these four: as IEEE 754 says
    ROUND_ZERO,
    ROUND_DOWN,
    ROUND_UP,
} Rounding;

typedef struct {
    MathFunction function;
    Rounding rounding;
} MathCall;

const char *math_name(MathFunction function);
int math_arity(MathFunction function);
bool math_is_test(MathFunction function);

// A float function's value in double precision.
double math_apply(MathFunction function, const double *args);

#endif
