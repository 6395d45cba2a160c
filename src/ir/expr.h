// Typed expressions that know their range and divisibility.
//
// Expressions are immutable and made only by the constructors here, which fold constants and keep integer arithmetic
// in one canonical form: a sum of terms, oldest variables first and the constant last. Those that read no memory are
// hash-consed, so that equal pointers mean equal values. Nothing here converts types: the operands of a binary
// operator have the same type already.
//
// int32 and int64 arithmetic is simplified for the values at which it does not overflow as written: see linear.h. All
// else wraps.
#ifndef TILECC_IR_EXPR_H
#define TILECC_IR_EXPR_H

#include "base/dtype.h"
#include "base/map.h"
#include "base/vec.h"
#include "ir/math.h"

typedef struct Buffer Buffer;
typedef struct Expr Expr;
typedef Vec(Expr *) Exprs;

// The owner of expressions. Start one as `Ir ir = {.context = context}`.
typedef struct Ir {
    Context *context;
    struct Interned *interned;
    size_t interned_count, interned_capacity;
    int next_id;
    int statement_count;
    bool is_unbounded; // the ranges of int32 arithmetic go on past the ends of the type: see widen.h
    Map enumerated;    // formulas in the thread number, with their values: see analysis/variation.c
} Ir;

typedef enum {
    VAR_BOUND,    // by a let, a loop or a call's result
    VAR_SYMBOL,   // a run-time size or stride, read off the arguments
    VAR_ARGUMENT, // a scalar or pointer passed by value
    VAR_BLOCK,
    VAR_THREAD,
    VAR_SPECIAL, // per-thread code only: its name is a PTX special register or a symbol whose address it holds
} VarKind;

// Never changes once bound. A mutable scalar is a one-element local buffer.
typedef struct Var {
    const char *name; // a hint: neither unique nor restricted to ASCII
    VarKind kind;
    Expr *expr; // the expression that reads it, which holds its type and range
} Var;

typedef enum {
    EXPR_CONST,
    EXPR_VAR,
    EXPR_LOAD,    // buffer[args...]
    EXPR_ADDRESS, // names buffer[args...] without reading it; as a value, its generic 64-bit address
    EXPR_LOOKUP,  // table[args[0]], int32
    EXPR_CAST,    // floats round to nearest even, but toward zero into integers
    EXPR_REINTERPRET,
    EXPR_ADD,
    EXPR_SUB, // floats only: integers become a + b * -1
    EXPR_MUL,
    EXPR_DIV, // floats only
    EXPR_NEG, // floats only
    EXPR_FLOORDIV,
    EXPR_FLOORMOD,
    EXPR_TRUNCDIV,
    EXPR_TRUNCMOD,
    EXPR_MIN, // a NaN operand is ignored
    EXPR_MAX,
    EXPR_AND, // bitwise; on bool, memory in args[1] is read only if args[0] leaves the answer open
    EXPR_OR,
    EXPR_XOR,
    EXPR_NOT,
    EXPR_SHL,
    EXPR_SHR, // arithmetic on signed types
    EXPR_EQ,
    EXPR_NE,
    EXPR_LT,
    EXPR_LE,
    EXPR_SELECT,      // args[0] ? args[1] : args[2], reading only the chosen arm's memory
    EXPR_MATH,        // math.function(args...)
    EXPR_PACK,        // the bits of args[0] below those of args[1], as an unsigned integer twice as wide
    EXPR_EXTRACT,     // the args[1]-th field of args[0], from the low end, of the result's width and type
    EXPR_INSTRUCTION, // from the middle end on: what the pure PTX instruction `text` makes of args. See ptx/ptx.h.
} ExprOp;

typedef struct {
    const int32_t *values;
    int count;
} Table;

// Integers are extended to 64 bits by their own sign; floats are exactly representable in their type.
typedef union {
    int64_t integer;
    double real;
} Scalar;

enum {
    USES_MEMORY = 1, // contains an EXPR_LOAD or EXPR_ADDRESS
    USES_THREAD = 2,
    USES_BLOCK = 4,
    USES_BOUND = 8,
};

enum { MAX_EXPR_ARGS = 4 };

struct Expr {
    ExprOp op;
    DType type;
    int id;     // in order of creation
    int newest; // the greatest id among the variables and loads within
    int depth;  // of operators
    unsigned uses;
    int64_t min, max; // integers and bool. A uint64 that may pass INT64_MAX has the whole range of int64.
    int64_t divisor;  // integers: divides every value; 0 for the constant 0
    union {
        Scalar value;
        Var *var;
        Buffer *buffer;
        const Table *table;
        MathCall math;
        const char *text;
    };
    int count;
    Expr *args[];
};

// ---- Constructors (expr.c, simplify.c) ----

Var *var_new(Ir *ir, const char *name, VarKind kind, DType type);
Var *var_in_range(Ir *ir, const char *name, VarKind kind, DType type, int64_t min, int64_t max, int64_t divisor);
Var *var_like(Ir *ir, const char *name, const Expr *value);      // bound, with value's type, range and divisor
Var *var_counting(Ir *ir, const char *name, const Expr *extent); // bound, from 0 to extent - 1

Expr *expr_const(Ir *ir, DType type, int64_t value); // of any type, floats too
Expr *expr_real(Ir *ir, DType type, double value);
Expr *expr_int(Ir *ir, int64_t value); // int32, or int64 if that is too small
Expr *expr_bool(Ir *ir, bool value);
Expr *expr_load(Ir *ir, Buffer *buffer, Expr *const *indices);
Expr *expr_address(Ir *ir, Buffer *buffer, Expr *const *indices);
Expr *expr_lookup(Ir *ir, const Table *table, Expr *index);
Expr *expr_cast(Ir *ir, DType type, Expr *value);
Expr *expr_reinterpret(Ir *ir, DType type, Expr *value);
Expr *expr_unary(Ir *ir, ExprOp op, Expr *value); // EXPR_NEG or EXPR_NOT, on any type that has it
Expr *expr_binary(Ir *ir, ExprOp op, Expr *a, Expr *b);
Expr *expr_ceil_div(Ir *ir, Expr *a, Expr *b); // of integers: a / b rounded up, with no overflow on the way
Expr *expr_select(Ir *ir, Expr *condition, Expr *a, Expr *b);
Expr *expr_math(Ir *ir, MathCall call, Expr *const *args);
Expr *expr_pack(Ir *ir, Expr *low, Expr *high);
Expr *expr_extract(Ir *ir, DType type, Expr *whole, int field);
Expr *expr_instruction(Ir *ir, DType type, const char *text, int count, Expr *const *args); // shared by text's address

// The same operation on other operands, simplified anew.
Expr *expr_rebuild(Ir *ir, const Expr *expr, Expr *const *args);

// ---- Index arithmetic: shorthands that widen to int64 when either side is (index.c) ----

Expr *ix_binary(Ir *ir, ExprOp op, Expr *a, Expr *b);
Expr *ix_add(Ir *ir, Expr *a, Expr *b);
Expr *ix_sub(Ir *ir, Expr *a, Expr *b);
Expr *ix_mul(Ir *ir, Expr *a, Expr *b);
Expr *ix_plus(Ir *ir, Expr *a, int64_t b);
Expr *ix_times(Ir *ir, Expr *a, int64_t b);
Expr *ix_div(Ir *ir, Expr *a, int64_t b);
Expr *ix_ceil_div(Ir *ir, Expr *a, Expr *b);
Expr *ix_mod(Ir *ir, Expr *a, int64_t b);
Expr *ix_digit(Ir *ir, Expr *a, int64_t place, int64_t extent); // a / place % extent
Expr *ix_below(Ir *ir, Expr *a, int64_t b);
Expr *ix_is(Ir *ir, Expr *a, int64_t b);
Expr *ix_within(Ir *ir, Expr *a, Expr *extent); // 0 <= a < extent
Expr *ix_and(Ir *ir, Expr *a, Expr *b);
Expr *ix_not(Ir *ir, Expr *a);

// ---- Questions ----

static inline bool expr_is_const(const Expr *expr) {
    return expr->op == EXPR_CONST;
}

// Whether it is that integer or boolean constant.
static inline bool expr_is(const Expr *expr, int64_t value) {
    return expr->op == EXPR_CONST && !dtype_is_float(expr->type) && expr->value.integer == value;
}

// What an operator gives for these operand values: the one definition that folding, the evaluator and the verifier
// share. Not for variables, memory or instructions. Integer division by zero gives 0. (apply.c)
Scalar expr_apply(const Expr *expr, const Scalar *args);
Scalar scalar_cast(DType to, DType from, Scalar value);
uint64_t scalar_to_bits(DType type, Scalar value);
Scalar scalar_from_bits(DType type, uint64_t bits);

#endif
