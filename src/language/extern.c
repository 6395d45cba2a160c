// T.call_extern. CUDA's common intrinsics are other spellings of our own operations; the rest is the user's C++.
#include "language/operations.h"

// A C function that is one of our names: its arguments' order there, and the type that they are converted to first.
typedef struct {
    const char *name, *ours;
    const char *keywords[4]; // of the C arguments in turn; all NULL for the same order
    DType operands;          // or TYPE_VOID to leave them
    const char *rounding;
} Intrinsic;

#define ON(name, ours, type)                                                                                           \
    { name, ours, {0}, type, NULL }
#define ROUNDED(stem, ours)                                                                                            \
    {stem "_rn", ours, {0}, TYPE_F32, "rn"}, {stem "_rz", ours, {0}, TYPE_F32, "rz"},                                  \
        {stem "_rd", ours, {0}, TYPE_F32, "rd"}, {                                                                     \
        stem "_ru", ours, {0}, TYPE_F32, "ru"                                                                          \
    }
#define MASKED(name, ours, ...)                                                                                        \
    { name, ours, {"mask", __VA_ARGS__}, TYPE_VOID, NULL }

static const Intrinsic INTRINSICS[] = {
    ON("expf", "exp", TYPE_F32),
    ON("exp2f", "exp2", TYPE_F32),
    ON("logf", "log", TYPE_F32),
    ON("log2f", "log2", TYPE_F32),
    ON("sqrtf", "sqrt", TYPE_F32),
    ON("rsqrtf", "rsqrt", TYPE_F32),
    ON("sinf", "sin", TYPE_F32),
    ON("cosf", "cos", TYPE_F32),
    ON("tanhf", "tanh", TYPE_F32),
    ON("erff", "erf", TYPE_F32),
    ON("powf", "pow", TYPE_F32),
    ON("fabsf", "abs", TYPE_F32),
    ON("floorf", "floor", TYPE_F32),
    ON("ceilf", "ceil", TYPE_F32),
    ON("truncf", "trunc", TYPE_F32),
    ON("rintf", "nearbyint", TYPE_F32),
    ON("fmaxf", "max", TYPE_F32),
    ON("fminf", "min", TYPE_F32),
    ON("nextafterf", "nextafter", TYPE_F32),
    ON("fmaf", "fma", TYPE_F32),
    ON("__expf", "__exp", TYPE_F32),
    ON("__exp10f", "__exp10", TYPE_F32),
    ON("__logf", "__log", TYPE_F32),
    ON("__log2f", "__log2", TYPE_F32),
    ON("__log10f", "__log10", TYPE_F32),
    ON("__sinf", "__sin", TYPE_F32),
    ON("__cosf", "__cos", TYPE_F32),
    ON("__tanf", "__tan", TYPE_F32),
    ON("__frsqrt_rn", "ieee_frsqrt", TYPE_F32),
    ROUNDED("__fadd", "ieee_add"),
    ROUNDED("__fsub", "ieee_sub"),
    ROUNDED("__fmul", "ieee_mul"),
    ROUNDED("__fdiv", "ieee_fdiv"),
    ROUNDED("__fmaf", "ieee_fmaf"),
    ROUNDED("__frcp", "ieee_frcp"),
    ROUNDED("__fsqrt", "ieee_fsqrt"),
    ON("__float2half", "float16", TYPE_F32),
    ON("__float2half_rn", "float16", TYPE_F32),
    ON("__float2bfloat16", "bfloat16", TYPE_F32),
    ON("__float2bfloat16_rn", "bfloat16", TYPE_F32),
    ON("__half2float", "float32", TYPE_F16),
    ON("__bfloat162float", "float32", TYPE_BF16),
    ON("__float2int_rz", "int32", TYPE_F32),
    ON("__popc", "popcount", TYPE_U32),
    ON("__popcll", "popcount", TYPE_U64),
    ON("__clz", "clz", TYPE_U32),
    ON("__clzll", "clz", TYPE_U64),
    ON("__ffs", "ffs", TYPE_U32),
    ON("__ffsll", "ffs", TYPE_U64),
    ON("__fns", "__fns", TYPE_U32),
    ON("__brev", "brev", TYPE_U32),
    ON("__brevll", "brev", TYPE_U64),
    ON("__umulhi", "mulhi", TYPE_U32),
    ON("__mulhi", "mulhi", TYPE_I32),
    ON("__umul64hi", "mulhi", TYPE_U64),
    ON("__syncthreads", "sync_threads", TYPE_VOID),
    ON("__syncwarp", "sync_warp", TYPE_VOID),
    ON("__activemask", "activemask", TYPE_VOID),
    MASKED("__any_sync", "any_sync", "predicate"),
    MASKED("__all_sync", "all_sync", "predicate"),
    MASKED("__ballot_sync", "ballot_sync", "predicate"),
    MASKED("__match_any_sync", "match_any_sync", "value"),
    MASKED("__shfl_sync", "shfl_sync", "value", "delta", "width"),
    MASKED("__shfl_xor_sync", "shfl_xor", "value", "delta", "width"),
    MASKED("__shfl_up_sync", "shfl_up", "value", "delta", "width"),
    MASKED("__shfl_down_sync", "shfl_down", "value", "delta", "width"),
};

// A C function that changes how one value is held.
static const struct {
    const char *name;
    DType from, to;
    bool truncates; // rounds toward zero, instead of keeping the bits
} CONVERSIONS[] = {
    {"__float_as_uint", TYPE_F32, TYPE_U32, false}, {"__float_as_int", TYPE_F32, TYPE_I32, false},
    {"__uint_as_float", TYPE_U32, TYPE_F32, false}, {"__int_as_float", TYPE_I32, TYPE_F32, false},
    {"__float2half_rz", TYPE_F32, TYPE_F16, true},  {"__float2bfloat16_rz", TYPE_F32, TYPE_BF16, true},
};

static Value *call_intrinsic(Builder *b, const Intrinsic *intrinsic, Value *const *given, int count) {
    Value *values[5];
    const char *keywords[5] = {0};
    int most = 0;
    while (most < 4 && (intrinsic->keywords[most] || !intrinsic->keywords[0])) most++;
    if (count > most) builder_refuse(b, "%s is given too many arguments", intrinsic->name);
    for (int i = 0; i < count; i++) {
        values[i] = intrinsic->operands ? value_expr(b, want_typed(b, given[i], "each argument", intrinsic->operands))
                                        : given[i];
        keywords[i] = intrinsic->keywords[i];
    }
    if (intrinsic->rounding) {
        keywords[count] = "rounding_mode";
        values[count++] = value_string(b, intrinsic->rounding);
    }
    return value_call(b, name_lookup(b, intrinsic->ours), values, keywords, count);
}

// Rounds to nearest, and steps back toward zero if that went past the value.
static Expr *truncated(Builder *b, Expr *value, DType type) {
    Ir *ir = &b->ir;
    MathCall magnitude = {MATH_ABS, ROUND_DEFAULT};
    value = capture_expr(b, value, "value");
    Expr *nearest = expr_cast(ir, type, value), *widened = expr_cast(ir, TYPE_F32, nearest);
    Expr *went_past = expr_binary(ir, EXPR_LT, expr_math(ir, magnitude, &value), expr_math(ir, magnitude, &widened));
    Expr *bits = expr_binary(ir, EXPR_SUB, expr_reinterpret(ir, TYPE_U16, nearest), expr_cast(ir, TYPE_U16, went_past));
    return expr_reinterpret(ir, type, bits);
}

static Value *call_builtin(Builder *b, const char *name, Value *const *given, int count) {
    for (int i = 0; i < COUNT_OF(INTRINSICS); i++)
        if (!strcmp(name, INTRINSICS[i].name)) return call_intrinsic(b, &INTRINSICS[i], given, count);
    for (int i = 0; i < COUNT_OF(CONVERSIONS); i++) {
        if (strcmp(name, CONVERSIONS[i].name)) continue;
        if (count != 1) builder_refuse(b, "%s takes 1 argument, but was given %d", name, count);
        Expr *value = want_typed(b, given[0], "the argument", CONVERSIONS[i].from);
        return value_expr(b, CONVERSIONS[i].truncates ? truncated(b, value, CONVERSIONS[i].to)
                                                      : expr_reinterpret(&b->ir, CONVERSIONS[i].to, value));
    }
    return NULL;
}

// A fragment stands for the calling thread's registers, among which an element's indices mean nothing.
static void check_fragment(Builder *b, const char *name, const Expr *place) {
    if (scope_in_parallel(b))
        builder_refuse(b, "%s can be passed to %s only outside T.Parallel", describe_buffer(b, place->buffer), name);
    for (int dim = 0; dim < place->count; dim++)
        if (!expr_is(place->args[dim], 0))
            builder_refuse(b, "%s can be passed to %s only whole", describe_buffer(b, place->buffer), name);
}

static Expr *want_argument(Builder *b, const char *name, const Value *given) {
    Expr *place = value_place(given);
    if (place && place->buffer->arrivals)
        return given->expr == place ? place : expr_load(&b->ir, place->buffer, place->args);
    if (given->kind == TILECC_BUFFER && given->buffer->arrivals) return want_barrier(b, given, "each argument");
    bool is_tile = given->kind == TILECC_BUFFER || given->kind == TILECC_REGION;
    Expr *operand = is_tile ? want_place(b, given, "each argument") : want_scalar(b, given, "each argument");
    Space space = operand->op == EXPR_ADDRESS ? operand->buffer->space : SPACE_GLOBAL;
    if (space == SPACE_TMEM)
        builder_refuse(b, "%s has no address to pass to %s", describe_buffer(b, operand->buffer), name);
    if (space == SPACE_FRAGMENT) check_fragment(b, name, operand);
    return operand;
}

static Value *call_source(Builder *b, const char *name, Value *const *given, int count, DType type) {
    Expr **operands = NEW_ARRAY(&b->context, Expr *, count);
    for (int i = 0; i < count; i++) operands[i] = want_argument(b, name, given[i]);
    Stmt *call = scope_call(b, CALL_EXTERN, count, operands);
    call->call.text = name;
    return type ? value_expr(b, scope_result(b, call, "result", type)) : b->none;
}

// Programs write T.call_extern(dtype, name, ...) and T.call_extern(name, ..., dtype=dtype).
Value *build_extern(Builder *b, const Args *args) {
    const Value *all = arg(args, "arguments"), *dtype = arg(args, "dtype");
    int first = dtype ? 1 : 2;
    if (all->count < first) builder_refuse(b, "it needs the result's dtype and the function's name");
    if (!dtype) dtype = all->items[0];
    const char *name = want_string(b, all->items[first - 1], "the function's name"), *spelled = tilecc_as_string(dtype);
    bool is_void = spelled && (!*spelled || !strcmp(spelled, "void") || !strcmp(spelled, "handle"));
    DType type = is_void ? TYPE_VOID : want_dtype(b, dtype, "dtype");
    Value *result = call_builtin(b, name, all->items + first, all->count - first);
    if (!result) return call_source(b, name, all->items + first, all->count - first, type);
    return type && value_is_scalar(result) ? value_expr(b, want_typed(b, result, "the result", type)) : result;
}

Value *build_source(Builder *b, const Args *args) {
    if (!arg(args, "source")) return NULL;
    const char *source = want_string(b, arg(args, "source"), "the source");
    vec_each (known, b->function->sources)
        if (!strcmp(*known, source)) return NULL;
    vec_push(&b->context, &b->function->sources, source);
    return NULL;
}
