// The names that need no definition: a few of Python's built-ins, and the modules T, tilecc and math.
#include "parse/stage.h"

#include "base/integer.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Arguments ----

static Value *const *positional(Stager *stager, const Arguments *arguments, const char *name, int least, int most) {
    vec_each (keyword, arguments->keywords)
        if (*keyword)
            fail(stager->context, arguments->at, "%s() has no parameter '%s' in a .tile file", name, *keyword);
    int count = arguments->values.count;
    if (count < least || count > most)
        fail(stager->context, arguments->at, "%s() takes at %s %d argument%s, not %d", name,
             count < least ? "least" : "most", count < least ? least : most,
             (count < least ? least : most) == 1 ? "" : "s", count);
    return arguments->values.items;
}

static Value *only(Stager *stager, const Arguments *arguments, const char *name) {
    return positional(stager, arguments, name, 1, 1)[0];
}

static Values only_sequence(Stager *stager, const Arguments *arguments, const char *name) {
    return stage_items(stager, arguments->at, only(stager, arguments, name));
}

static int64_t constant_integer(Stager *stager, Position at, Value *value) {
    int64_t integer;
    if (tilecc_kind_of(value) == TILECC_FLOAT || !tilecc_as_int(value, &integer))
        fail(stager->context, at, "expected a constant integer, not %s", stage_describe(stager, value));
    return integer;
}

static double constant_number(Stager *stager, Position at, Value *value) {
    double number;
    if (!tilecc_as_float(value, &number))
        fail(stager->context, at, "expected a constant number, not %s", stage_describe(stager, value));
    return number;
}

static Value *integer_value(Stager *stager, int64_t integer) {
    return stage_checked(stager, tilecc_int(stager->builder, integer));
}

static Value *whole_value(Stager *stager, Position at, double whole) {
    if (!(whole >= -0x1p63 && whole < 0x1p63)) fail(stager->context, at, "%g does not fit in a 64-bit integer", whole);
    return integer_value(stager, (int64_t)whole);
}

static bool is_plain(const Value *value) {
    return tilecc_kind_of(value) <= TILECC_SLICE;
}

static Value *call_language_on(Stager *stager, Position at, const char *name, Value *a, Value *b) {
    Arguments pair = {.at = at, .values = {(Value *[]){a, b}, 2, 2}};
    return stage_call_language(stager, name, &pair);
}

// ---- Sequences ----

Value *builtin_range(Stager *stager, const Arguments *arguments) {
    Value *const *given = positional(stager, arguments, "range", 1, 3);
    int count = arguments->values.count;
    int64_t bounds[3] = {0, 0, 1}, next;
    for (int i = 0; i < count; i++) {
        if (!is_plain(given[i]) && !tilecc_as_int(given[i], &next))
            return stage_call_language(stager, "serial", arguments);
        bounds[count == 1 ? 1 : i] = constant_integer(stager, arguments->at, given[i]);
    }
    if (!bounds[2]) fail(stager->context, arguments->at, "the step of a range cannot be zero");
    Values items = {0};
    for (next = bounds[0]; (bounds[2] > 0 ? next < bounds[1] : next > bounds[1]) && items.count <= SEQUENCE_LIMIT;) {
        vec_push(stager->context, &items, integer_value(stager, next));
        if (__builtin_add_overflow(next, bounds[2], &next)) break;
    }
    stage_spend(stager, arguments->at, items.count);
    return stage_tuple(stager, arguments->at, items);
}

static Value *builtin_len(Stager *stager, const Arguments *arguments) {
    Value *value = only(stager, arguments, "len");
    if (tilecc_kind_of(value) == TILECC_TUPLE) return integer_value(stager, tilecc_length(value));
    return integer_value(stager, stage_items(stager, arguments->at, value).count);
}

static Value *builtin_tuple(Stager *stager, const Arguments *arguments) {
    return stage_tuple(stager, arguments->at,
                       arguments->values.count ? only_sequence(stager, arguments, "tuple") : (Values){0});
}

static Value *builtin_list(Stager *stager, const Arguments *arguments) {
    return stage_list(stager, builtin_tuple(stager, arguments));
}

static Value *builtin_reversed(Stager *stager, const Arguments *arguments) {
    return stage_reversed(stager, arguments->at, only(stager, arguments, "reversed"));
}

static Value *builtin_enumerate(Stager *stager, const Arguments *arguments) {
    only(stager, arguments, "enumerate");
    return stage_rows(stager, arguments->at, arguments->values, true);
}

static Value *builtin_zip(Stager *stager, const Arguments *arguments) {
    positional(stager, arguments, "zip", 1, SEQUENCE_LIMIT);
    return stage_rows(stager, arguments->at, arguments->values, false);
}

static Value *fold(Stager *stager, Position at, Values items, tilecc_binary_operator op, Value *total) {
    vec_each (item, items) total = stage_binary(stager, at, op, total, *item);
    return total;
}

static Value *builtin_sum(Stager *stager, const Arguments *arguments) {
    return fold(stager, arguments->at, only_sequence(stager, arguments, "sum"), TILECC_ADD, integer_value(stager, 0));
}

static Value *math_prod(Stager *stager, const Arguments *arguments) {
    return fold(stager, arguments->at, only_sequence(stager, arguments, "prod"), TILECC_MULTIPLY,
                integer_value(stager, 1));
}

static Value *as_bool(Stager *stager, Position at, Value *value) {
    tilecc_builder *builder = stage_builder(stager, at);
    stage_known(stager, at, value);
    return stage_checked(stager, tilecc_unary(builder, TILECC_NOT, tilecc_unary(builder, TILECC_NOT, value)));
}

// Stops at the first item whose truth is the decisive one. After a run-time item, the others may be skipped.
static Value *search(Stager *stager, Position at, Value *sequence, bool decisive) {
    Iterator *iterator = stage_iterate(stager, at, sequence);
    Value *result = stage_checked(stager, tilecc_bool(stager->builder, !decisive));
    for (tilecc_truth truth; (truth = tilecc_truth_of(result)) != (decisive ? TILECC_TRUE : TILECC_FALSE);) {
        if (truth == TILECC_RUN_TIME) tilecc_skippable(stager->builder, true);
        Value *item = stage_next(stager, at, iterator);
        if (truth == TILECC_RUN_TIME) tilecc_skippable(stager->builder, false);
        if (!item) break;
        result = stage_binary(stager, at, decisive ? TILECC_OR : TILECC_AND, result, as_bool(stager, at, item));
    }
    return result;
}

static Value *builtin_all(Stager *stager, const Arguments *arguments) {
    return search(stager, arguments->at, only(stager, arguments, "all"), false);
}

static Value *builtin_any(Stager *stager, const Arguments *arguments) {
    return search(stager, arguments->at, only(stager, arguments, "any"), true);
}

// ---- Numbers ----

static Value *extreme(Stager *stager, const Arguments *arguments, const char *name, tilecc_binary_operator beats) {
    positional(stager, arguments, name, 1, SEQUENCE_LIMIT);
    Values items = arguments->values.count == 1 ? only_sequence(stager, arguments, name) : arguments->values;
    if (!items.count) fail(stager->context, arguments->at, "%s() of an empty sequence has no value", name);
    Value *best = items.items[0];
    for (Value **item = items.items + 1; item < items.items + items.count; item++) {
        double number;
        bool are_plain =
            (is_plain(best) || map_get(&stager->large, best)) && (is_plain(*item) || map_get(&stager->large, *item));
        if (!are_plain || (tilecc_as_float(best, &number) && isnan(number)))
            best = call_language_on(stager, arguments->at, name, best, *item);
        else if (stage_truth(stager, arguments->at, stage_binary(stager, arguments->at, beats, *item, best)))
            best = *item;
    }
    return best;
}

static Value *builtin_min(Stager *stager, const Arguments *arguments) {
    return extreme(stager, arguments, "min", TILECC_LESS);
}

static Value *builtin_max(Stager *stager, const Arguments *arguments) {
    return extreme(stager, arguments, "max", TILECC_GREATER);
}

static Value *builtin_abs(Stager *stager, const Arguments *arguments) {
    Value *value = only(stager, arguments, "abs");
    if (map_get(&stager->large, value)) return value;
    if (!is_plain(value)) return stage_call_language(stager, "abs", arguments);
    bool negative = signbit(constant_number(stager, arguments->at, value));
    return stage_checked(
        stager, tilecc_unary(stage_builder(stager, arguments->at), negative ? TILECC_NEGATE : TILECC_PLUS, value));
}

static Value *builtin_divmod(Stager *stager, const Arguments *arguments) {
    Value *const *given = positional(stager, arguments, "divmod", 2, 2);
    Value *pair[] = {stage_binary(stager, arguments->at, TILECC_FLOOR_DIVIDE, given[0], given[1]),
                     stage_binary(stager, arguments->at, TILECC_MODULO, given[0], given[1])};
    return stage_tuple(stager, arguments->at, (Values){pair, 2, 2});
}

static Value *builtin_int(Stager *stager, const Arguments *arguments) {
    Value *value = only(stager, arguments, "int");
    if (tilecc_kind_of(value) != TILECC_FLOAT)
        return integer_value(stager, constant_integer(stager, arguments->at, value));
    return whole_value(stager, arguments->at, trunc(constant_number(stager, arguments->at, value)));
}

static Value *builtin_float(Stager *stager, const Arguments *arguments) {
    Value *value = only(stager, arguments, "float");
    if (tilecc_kind_of(value) != TILECC_STRING)
        return stage_checked(stager, tilecc_float(stager->builder, constant_number(stager, arguments->at, value)));
    char *end;
    double number = strtod(tilecc_as_string(value), &end);
    if (*end || end == tilecc_as_string(value))
        fail(stager->context, arguments->at, "%s is not a number", stage_describe(stager, value));
    return stage_checked(stager, tilecc_float(stager->builder, number));
}

static Value *builtin_bool(Stager *stager, const Arguments *arguments) {
    return as_bool(stager, arguments->at, only(stager, arguments, "bool"));
}

static Value *builtin_str(Stager *stager, const Arguments *arguments) {
    Value *value = only(stager, arguments, "str");
    const char *text = is_plain(value) ? tilecc_as_string(value) : NULL;
    if (tilecc_kind_of(value) == TILECC_BOOL) text = stage_truth(stager, arguments->at, value) ? "True" : "False";
    if (!text) text = format_string(stager->context, "%lld", (long long)constant_integer(stager, arguments->at, value));
    return stage_checked(stager, tilecc_string(stager->builder, text));
}

static Value *builtin_getattr(Stager *stager, const Arguments *arguments) {
    Value *const *given = positional(stager, arguments, "getattr", 2, 2);
    if (tilecc_kind_of(given[1]) != TILECC_STRING)
        fail(stager->context, arguments->at, "an attribute's name is a string");
    return stage_attribute(stager, arguments->at, given[0], tilecc_as_string(given[1]));
}

static double apply_real(Stager *stager, const Arguments *arguments, const char *name, double (*function)(double)) {
    double number = constant_number(stager, arguments->at, only(stager, arguments, name)), result = function(number);
    if (!isfinite(result) && isfinite(number))
        fail(stager->context, arguments->at, "math.%s(%g) has no value", name, number);
    return result;
}

#define MATH_FUNCTION(name)                                                                                            \
    static Value *math_##name(Stager *stager, const Arguments *arguments) {                                            \
        return stage_checked(stager, tilecc_float(stager->builder, apply_real(stager, arguments, #name, name)));       \
    }

MATH_FUNCTION(sqrt)
MATH_FUNCTION(exp)
MATH_FUNCTION(log)
MATH_FUNCTION(log2)

// A double cannot hold every integer.
static Value *rounded(Stager *stager, const Arguments *arguments, const char *name, double (*function)(double)) {
    Value *value = only(stager, arguments, name);
    if (tilecc_kind_of(value) == TILECC_INT) return value;
    return whole_value(stager, arguments->at, apply_real(stager, arguments, name, function));
}

static Value *math_floor(Stager *stager, const Arguments *arguments) {
    return rounded(stager, arguments, "floor", floor);
}

static Value *math_ceil(Stager *stager, const Arguments *arguments) {
    return rounded(stager, arguments, "ceil", ceil);
}

static Value *math_gcd(Stager *stager, const Arguments *arguments) {
    positional(stager, arguments, "gcd", 0, SEQUENCE_LIMIT);
    int64_t divisor = 0;
    vec_each (value, arguments->values) divisor = gcd64(divisor, constant_integer(stager, arguments->at, *value));
    return integer_value(stager, divisor);
}

static Value *tilecc_cdiv(Stager *stager, const Arguments *arguments) {
    return stage_call_language(stager, "ceildiv", arguments);
}

static Value *tilecc_next_power_of_2(Stager *stager, const Arguments *arguments) {
    int64_t number = constant_integer(stager, arguments->at, only(stager, arguments, "next_power_of_2"));
    if (number > INT64_C(1) << 62) fail(stager->context, arguments->at, "the result does not fit in a 64-bit integer");
    return integer_value(stager, next_power_of_two(number));
}

// With no tensors to read them off, the values come from definitions or from the module's constants.
static Value *language_const(Stager *stager, const Arguments *arguments) {
    Value *names = arguments->values.count ? arguments->values.items[0] : NULL;
    if (!names || tilecc_kind_of(names) != TILECC_STRING)
        fail(stager->context, arguments->at, "T.const takes names, such as \"M, N\"");
    Values values = {0};
    for (const char *text = tilecc_as_string(names); *(text += strspn(text, ", ")); text += strcspn(text, ", ")) {
        const char *name = names_intern(stager->context, stager->names, text, strcspn(text, ", "));
        Value *value = stage_configured(stager, name);
        if (!value)
            fail(stager->context, arguments->at, "the constant '%s' has no value; give it one with -D %s=...", name,
                 name);
        stage_spend(stager, arguments->at, 1);
        vec_push(stager->context, &values, value);
    }
    return values.count == 1 ? values.items[0] : stage_tuple(stager, arguments->at, values);
}

// ---- Names ----

static const struct {
    const char *name;
    Builtin *function;
} FUNCTIONS[] = {
    {"abs", builtin_abs},
    {"all", builtin_all},
    {"any", builtin_any},
    {"bool", builtin_bool},
    {"divmod", builtin_divmod},
    {"enumerate", builtin_enumerate},
    {"float", builtin_float},
    {"getattr", builtin_getattr},
    {"int", builtin_int},
    {"len", builtin_len},
    {"list", builtin_list},
    {"max", builtin_max},
    {"min", builtin_min},
    {"range", builtin_range},
    {"reversed", builtin_reversed},
    {"str", builtin_str},
    {"sum", builtin_sum},
    {"tuple", builtin_tuple},
    {"zip", builtin_zip},
    {"math.ceil", math_ceil},
    {"math.exp", math_exp},
    {"math.floor", math_floor},
    {"math.gcd", math_gcd},
    {"math.log", math_log},
    {"math.log2", math_log2},
    {"math.prod", math_prod},
    {"math.sqrt", math_sqrt},
    {"tilecc.cdiv", tilecc_cdiv},
    {"tilecc.next_power_of_2", tilecc_next_power_of_2},
    {"T.const", language_const},
};

static const struct {
    const char *name;
    double value;
} NUMBERS[] = {{"math.e", M_E}, {"math.pi", M_PI}, {"math.inf", INFINITY}, {"math.nan", NAN}};

Value *builtin_module(Stager *stager, const char *path) {
    return stage_object(stager, (Object){.kind = OBJECT_MODULE, .name = strcmp(path, "tilelang") ? path : "tilecc"});
}

static Value *make_builtin(Stager *stager, const char *name) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++)
        if (!strcmp(name, FUNCTIONS[i].name))
            return stage_object(stager,
                                (Object){.kind = OBJECT_BUILTIN, .name = name, .builtin = FUNCTIONS[i].function});
    for (int i = 0; i < COUNT_OF(NUMBERS); i++)
        if (!strcmp(name, NUMBERS[i].name))
            return stage_checked(stager, tilecc_float(stager->builder, NUMBERS[i].value));
    if (!strcmp(name, "__name__")) return stage_checked(stager, tilecc_string(stager->builder, "__tile__"));
    if (!strcmp(name, "T") || !strcmp(name, "tilecc") || !strcmp(name, "math")) return builtin_module(stager, name);
    return NULL;
}

Value *builtin_named(Stager *stager, const char *name) {
    Value *value = map_get(&stager->builtins, name);
    if (!value && (value = make_builtin(stager, name))) map_put(stager->context, &stager->builtins, name, value);
    return value;
}

// What another module holds is unknown, but may be named, in an import or an annotation, as long as it is never used.
Value *builtin_attribute(Stager *stager, Position at, const char *path, const char *name) {
    tilecc_builder *builder = stage_builder(stager, at);
    if (!strcmp(path, "T") && strcmp(name, "const") != 0) return stage_checked(stager, tilecc_lookup(builder, name));
    stage_spend(stager, at, (int)strlen(path) / 8);
    const char *whole = stage_name(stager, format_string(stager->context, "%s.%s", path, name));
    if (!strcmp(whole, "tilecc.language")) return builtin_named(stager, stage_name(stager, "T"));
    if (!strcmp(whole, "tilecc.layout")) return stage_checked(stager, tilecc_lookup(builder, "layout"));
    Value *value = builtin_named(stager, whole);
    if (value) return value;
    if (!strcmp(path, "math")) fail(stager->context, at, "%s is not available in a .tile file", whole);
    value = !strcmp(path, "torch") || !strcmp(path, "numpy") ? tilecc_lookup(builder, name) : NULL;
    return value && tilecc_kind_of(value) == TILECC_DTYPE ? value : builtin_module(stager, whole);
}
