// Prints expressions, with Python's precedence, and gives everything a name of its own.
#include "ir/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- Names ----

static const char *const RESERVED[] = {
    "T",        "False",    "None",  "True",   "and",    "as",     "assert", "async", "await",   "break",
    "class",    "continue", "def",   "del",    "elif",   "else",   "except", "for",   "finally", "from",
    "if",       "in",       "is",    "global", "import", "lambda", "not",    "or",    "pass",    "raise",
    "nonlocal", "try",      "while", "with",   "yield",  "return", "float",  "mesh",  "tilecc",
};

static const void *name_key(const char *name) {
    uint64_t hash = UINT64_C(14695981039346656037);
    for (; *name; name++) hash = (hash ^ (unsigned char)*name) * UINT64_C(1099511628211);
    return (const void *)(uintptr_t)(hash << 4 | 8);
}

static const char *as_identifier(Context *context, const char *hint) {
    char *name = (char *)format_string(context, "%s%s", !*hint || (*hint >= '0' && *hint <= '9') ? "v" : "", hint);
    for (char *c = name; *c; c++) {
        bool letter = (*c | 0x20) >= 'a' && (*c | 0x20) <= 'z', digit = *c >= '0' && *c <= '9';
        if (!letter && !digit && (unsigned char)*c < 0x80) *c = '_';
    }
    return name;
}

static const char *fresh_name(Printer *printer, const char *hint) {
    Context *context = printer->ir->context;
    const char *stem = as_identifier(context, hint ? hint : ""), *name = stem;
    intptr_t suffix = (intptr_t)map_get(&printer->taken, name_key(stem));
    while (map_get(&printer->taken, name_key(name))) name = format_string(context, "%s_%d", stem, (int)suffix++);
    map_put(context, &printer->taken, name_key(name), (void *)1);
    if (name != stem) map_put(context, &printer->taken, name_key(stem), (void *)suffix);
    return name;
}

Printer printer_start(Ir *ir) {
    Printer printer = {.ir = ir, .text = {.context = ir->context}};
    for (int i = 0; i < COUNT_OF(RESERVED); i++) map_put(ir->context, &printer.taken, name_key(RESERVED[i]), (void *)1);
    return printer;
}

const char *printer_name(Printer *printer, const void *key, const char *hint) {
    if (printer->keeps_hints) return hint ? hint : "?";
    const char *name = map_get(&printer->names, key);
    if (!name) {
        name = fresh_name(printer, hint);
        map_put(printer->ir->context, &printer->names, key, (void *)name);
    }
    return name;
}

void printer_count_references(Printer *printer, Expr *expr) {
    if (expr->count == 0) return;
    intptr_t count = (intptr_t)map_get(&printer->references, expr);
    map_put(printer->ir->context, &printer->references, expr, (void *)(count + 1));
    for (int i = 0; count == 0 && i < expr->count; i++) printer_count_references(printer, expr->args[i]);
}

// ---- Constants ----

// The shortest decimal that rounds back to the same value of the type.
static void print_real(Printer *printer, DType type, double value) {
    if (!isfinite(value)) {
        printer_add(printer, "float(\"%s\")", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char digits[40];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (dtype_encode(type, strtod(digits, NULL)) == dtype_encode(type, value)) break;
    }
    char *comma = strchr(digits, ','); // the host program may have set a locale
    if (comma) *comma = '.';
    printer_add(printer, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

static bool is_bare_constant(const Expr *expr) {
    return expr->type == TYPE_I32 || expr->type == TYPE_F32 || expr->type == TYPE_BOOL;
}

static void print_constant(Printer *printer, const Expr *expr) {
    if (!is_bare_constant(expr)) printer_add(printer, "%t(", expr->type);
    if (expr->type == TYPE_BOOL)
        printer_add(printer, "%b", expr->value.integer != 0);
    else if (dtype_is_float(expr->type))
        print_real(printer, expr->type, expr->value.real);
    else if (expr->type == TYPE_U64)
        text_printf(&printer->text, "%" PRIu64, (uint64_t)expr->value.integer);
    else
        printer_add(printer, "%l", expr->value.integer);
    if (!is_bare_constant(expr)) printer_add(printer, ")");
}

// ---- Operators ----

enum { LOOSEST, LOGIC_OR, LOGIC_AND, LOGIC_NOT, COMPARE, BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, UNARY, ATOM };

// An operator has a level; the others are written as calls.
typedef struct {
    const char *text;
    int level;
} Spelling;

static const Spelling SPELLINGS[] = {
    [EXPR_ADD] = {"+", SUM},           [EXPR_SUB] = {"-", SUM},
    [EXPR_MUL] = {"*", PRODUCT},       [EXPR_DIV] = {"/", PRODUCT},
    [EXPR_NEG] = {"-", UNARY},         [EXPR_FLOORDIV] = {"//", PRODUCT},
    [EXPR_FLOORMOD] = {"%", PRODUCT},  [EXPR_TRUNCDIV] = {"truncdiv", 0},
    [EXPR_TRUNCMOD] = {"truncmod", 0}, [EXPR_MIN] = {"min", 0},
    [EXPR_MAX] = {"max", 0},           [EXPR_AND] = {"&", BIT_AND},
    [EXPR_OR] = {"|", BIT_OR},         [EXPR_XOR] = {"^", BIT_XOR},
    [EXPR_NOT] = {"~", UNARY},         [EXPR_SHL] = {"<<", SHIFT},
    [EXPR_SHR] = {">>", SHIFT},        [EXPR_EQ] = {"==", COMPARE},
    [EXPR_NE] = {"!=", COMPARE},       [EXPR_LT] = {"<", COMPARE},
    [EXPR_LE] = {"<=", COMPARE},       [EXPR_SELECT] = {"if_then_else", 0},
    [EXPR_PACK] = {"pack", 0},         [EXPR_EXTRACT] = {"extract", 0},
    [EXPR_INSTRUCTION] = {"ptx", 0},
};

static Spelling spelling_of(const Expr *expr) {
    if (expr->type == TYPE_BOOL && expr->op == EXPR_AND) return (Spelling){"and", LOGIC_AND};
    if (expr->type == TYPE_BOOL && expr->op == EXPR_OR) return (Spelling){"or", LOGIC_OR};
    if (expr->type == TYPE_BOOL && expr->op == EXPR_NOT) return (Spelling){"not ", LOGIC_NOT};
    return SPELLINGS[expr->op];
}

static void print_within(Printer *printer, Expr *expr, int level);

static void print_list(Printer *printer, Expr *const *items, int count) {
    for (int i = 0; i < count; i++) printer_add(printer, i ? ", %e" : "%e", items[i]);
}

void print_tuple(Printer *printer, Expr *const *items, int count) {
    printer_add(printer, "(");
    print_list(printer, items, count);
    printer_add(printer, count == 1 ? ",)" : ")");
}

// Sums keep `a - b` as a + b * -1, and `a - 1` as a + -1.
static bool print_as_difference(Printer *printer, const Expr *sum) {
    Expr *term = sum->args[1];
    if (sum->op != EXPR_ADD || sum->type != TYPE_I32) return false;
    Expr *factor = term->op == EXPR_MUL ? term->args[1] : term;
    if (!expr_is_const(factor) || factor->value.integer >= 0 || factor->value.integer == INT32_MIN) return false;
    if ((intptr_t)map_get(&printer->references, term) > 1 && term != factor && term->args[0]->count) return false;
    printer_add(printer, " - ");
    if (term != factor) print_within(printer, term->args[0], PRODUCT);
    if (term == factor || factor->value.integer != -1)
        printer_add(printer, term == factor ? "%l" : " * %l", -factor->value.integer);
    return true;
}

static void print_operator(Printer *printer, Expr *expr, Spelling spelling) {
    if (expr->count == 1) {
        printer_add(printer, "%s", spelling.text);
        print_within(printer, expr->args[0], spelling.level);
        return;
    }
    print_within(printer, expr->args[0], spelling.level + (spelling.level == COMPARE));
    if (print_as_difference(printer, expr)) return;
    printer_add(printer, " %s ", spelling.text);
    print_within(printer, expr->args[1], spelling.level + 1);
}

static void print_math(Printer *printer, const Expr *expr) {
    static const char *const MODES[] = {
        [ROUND_NEAREST] = "rn", [ROUND_ZERO] = "rz", [ROUND_DOWN] = "rd", [ROUND_UP] = "ru"};
    MathFunction function = expr->math.function;
    Rounding rounding = expr->math.rounding;
    const char *name = math_name(function);
    if (function == MATH_FMA && !MODES[rounding]) name = "fma";
    if (function == MATH_SQRT && MODES[rounding]) name = "ieee_fsqrt";
    if (function == MATH_RSQRT && MODES[rounding]) name = "ieee_frsqrt";
    if (function == MATH_RECIPROCAL && rounding == ROUND_FAST) name = "fast_rcp";
    printer_add(printer, "T.%s%s(", rounding == ROUND_FAST && function != MATH_RECIPROCAL ? "__" : "", name);
    print_list(printer, expr->args, expr->count);
    if (MODES[rounding] && function != MATH_RSQRT) printer_add(printer, ", %q", MODES[rounding]);
    printer_add(printer, ")");
}

static void print_lookup(Printer *printer, const Expr *expr) {
    printer_add(printer, "(");
    for (int i = 0; i < expr->table->count; i++) printer_add(printer, "%d, ", expr->table->values[i]);
    printer_add(printer, ")[%e]", expr->args[0]);
}

static bool looks_positive(const Expr *index) {
    if (index->op == EXPR_ADD) return looks_positive(index->args[0]) || looks_positive(index->args[1]);
    if (index->op == EXPR_MUL) return looks_positive(index->args[0]) && looks_positive(index->args[1]);
    if (index->op == EXPR_CAST || index->op == EXPR_FLOORDIV)
        return looks_positive(index->args[0]) && looks_positive(index->args[index->count - 1]);
    return expr_is_const(index) ? index->min > 0
                                : index->op == EXPR_VAR || index->op == EXPR_LOAD || index->op == EXPR_SELECT;
}

// An index that has become negative by its form, as `block - 1` does in a grid of one, must not count from the end when
// the text is read again.
static void print_index(Printer *printer, Expr *index) {
    bool may_wrap = printer->names_shared && index->min < 0 && !looks_positive(index);
    printer_add(printer, may_wrap ? "T.if_then_else(T.bool(True), %e, 0)" : "%e", index);
}

static void print_element(Printer *printer, const Expr *expr) {
    printer_add(printer, "%n[", expr->buffer);
    for (int d = 0; d < expr->count; d++) {
        if (d) printer_add(printer, ", ");
        print_index(printer, expr->args[d]);
    }
    printer_add(printer, "]");
}

static void print_atom(Printer *printer, Expr *expr) {
    switch (expr->op) {
    case EXPR_CONST: print_constant(printer, expr); break;
    case EXPR_VAR: printer_add(printer, "%v", expr->var); break;
    case EXPR_LOAD: print_element(printer, expr); break;
    case EXPR_ADDRESS: printer_add(printer, "T.address_of(%p)", expr); break;
    case EXPR_LOOKUP: print_lookup(printer, expr); break;
    case EXPR_CAST: printer_add(printer, "T.cast(%e, %t)", expr->args[0], expr->type); break;
    case EXPR_REINTERPRET: printer_add(printer, "T.reinterpret(%e, %t)", expr->args[0], expr->type); break;
    case EXPR_EXTRACT: printer_add(printer, "T.extract(%e, %e, %t)", expr->args[0], expr->args[1], expr->type); break;
    case EXPR_MATH: print_math(printer, expr); break;
    case EXPR_INSTRUCTION:
        printer_add(printer, "ptx(%q, ", expr->text);
        print_list(printer, expr->args, expr->count);
        printer_add(printer, ")");
        break;
    default:
        printer_add(printer, "T.%s(", SPELLINGS[expr->op].text);
        print_list(printer, expr->args, expr->count);
        printer_add(printer, ")");
    }
}

// Turns what was printed since `start` into `(name := ...)`.
static void name_printed(Printer *printer, Expr *expr, size_t start) {
    const char *opening = format_string(printer->ir->context, "(%s := ", printer_name(printer, expr, "t"));
    vec_push(printer->ir->context, &printer->named, expr);
    size_t added = strlen(opening), length = printer->text.length - start;
    text_add(&printer->text, opening);
    memmove(printer->text.data + start + added, printer->text.data + start, length);
    memcpy(printer->text.data + start, opening, added);
    printer_add(printer, ")");
}

static void print_within(Printer *printer, Expr *expr, int level) {
    enum { WORTH_A_NAME = 60, LONGEST_MESSAGE = 400 };
    const char *name = map_get(&printer->names, expr);
    if (name || (printer->keeps_hints && printer->text.length > LONGEST_MESSAGE)) {
        printer_add(printer, "%s", name ? name : "...");
        return;
    }
    Spelling spelling = spelling_of(expr);
    bool bracketed = spelling.level && spelling.level < level;
    size_t start = printer->text.length;
    if (bracketed) printer_add(printer, "(");
    if (spelling.level)
        print_operator(printer, expr, spelling);
    else
        print_atom(printer, expr);
    if (bracketed) printer_add(printer, ")");
    if (printer->names_shared && printer->text.length - start > WORTH_A_NAME &&
        (intptr_t)map_get(&printer->references, expr) > 1)
        name_printed(printer, expr, start);
}

// ---- Regions and formats ----

static void print_region(Printer *printer, const Region *region) {
    const Buffer *buffer = region->buffer;
    printer_add(printer, "%n", buffer);
    if (region_is_whole(region)) return;
    bool is_point = true;
    for (int d = 0; d < buffer->rank; d++) is_point &= expr_is(region->extent[d], 1);
    for (int d = 0; d < buffer->rank; d++) {
        Expr *origin = region->origin[d], *extent = region->extent[d];
        printer_add(printer, d ? ", " : "[");
        bool is_whole = expr_is(origin, 0) && extent == buffer->shape[d];
        if (!is_whole) print_index(printer, origin);
        if (!is_whole && expr_is(extent, 1) && !(is_point && d == 0)) continue;
        printer_add(printer, ":");
        if (!is_whole) print_index(printer, ix_add(printer->ir, origin, extent));
    }
    printer_add(printer, "]");
}

static void print_quoted(Text *text, const char *string) {
    text_add(text, "\"");
    for (const char *c = string; *c; c++) {
        if (*c == '"' || *c == '\\') text_add(text, "\\");
        if ((unsigned char)*c < ' ' || *c == 0x7F)
            text_printf(text, "\\x%02x", *c);
        else
            text_append(text, c, 1);
    }
    text_add(text, "\"");
}

static const char *var_name(Printer *printer, const Var *var) {
    return var->kind == VAR_SPECIAL ? var->name : printer_name(printer, var, var->name);
}

static const char *buffer_name(Printer *printer, const Buffer *buffer) {
    return printer_name(printer, buffer, buffer->name);
}

void printer_add(Printer *printer, const char *format, ...) {
    Text *text = &printer->text;
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        text_append(text, format, (size_t)(mark - format));
        switch (mark[1]) {
        case 'd': text_printf(text, "%d", va_arg(arguments, int)); break;
        case 'l': text_printf(text, "%" PRId64, va_arg(arguments, int64_t)); break;
        case 's': text_add(text, va_arg(arguments, const char *)); break;
        case 'q': print_quoted(text, va_arg(arguments, const char *)); break;
        case 'b': text_add(text, va_arg(arguments, int) ? "True" : "False"); break;
        case 't': text_printf(text, "T.%s", dtype_name((DType)va_arg(arguments, int))); break;
        case 'e': print_within(printer, va_arg(arguments, Expr *), LOOSEST); break;
        case 'p': print_element(printer, va_arg(arguments, Expr *)); break;
        case 'v': text_add(text, var_name(printer, va_arg(arguments, Var *))); break;
        case 'n': text_add(text, buffer_name(printer, va_arg(arguments, Buffer *))); break;
        case 'r': print_region(printer, va_arg(arguments, Region *)); break;
        default: text_append(text, mark + 1, 1);
        }
    }
    va_end(arguments);
    text_add(text, format);
}

void print_indent(Printer *printer) {
    for (int i = 0; i < printer->depth; i++) text_add(&printer->text, "    ");
}

const char *expr_text(Ir *ir, Expr *expr) {
    Printer printer = {.ir = ir, .text = {.context = ir->context}, .keeps_hints = true};
    printer_add(&printer, expr->op == EXPR_ADDRESS ? "%p" : "%e", expr);
    return text_string(&printer.text);
}

const char *region_text(Ir *ir, const Region *region) {
    Printer printer = {.ir = ir, .text = {.context = ir->context}, .keeps_hints = true};
    print_region(&printer, region);
    return text_string(&printer.text);
}
