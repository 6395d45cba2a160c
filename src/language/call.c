// Calling a row of the table: matching arguments to its signature, and reading them by name.
#include "analysis/effects.h"
#include "language/builder.h"

static const char *const WORD_ENDS = " ?|=";

// Whether a signature's parameter has that name, in any of its spellings.
static bool is_spelled(const char *spelling, const char *name) {
    size_t length = strlen(name);
    for (spelling += *spelling == '*';; spelling++) {
        size_t word = strcspn(spelling, WORD_ENDS);
        if (word == length && !strncmp(spelling, name, length)) return true;
        spelling += word;
        if (*spelling != '|') return false;
    }
}

static int find_slot(const Args *args, const char *name) {
    for (int i = 0; i < args->count; i++)
        if (is_spelled(args->slots[i].spelling, name)) return i;
    return -1;
}

static void lay_out_slots(Builder *b, Args *args) {
    for (const char *next = args->row->signature; *next && *next != '-'; next += *next == ' ') {
        ENSURE(&b->context, args->count < MAX_PARAMETERS);
        args->slots[args->count++].spelling = next;
        next += strcspn(next, " ");
    }
}

static bool takes_any_keyword(const Args *args) {
    return args->count && !strncmp(args->slots[args->count - 1].spelling, "**", 2);
}

static void match_positional(Builder *b, Args *args, Value *const *values, int count) {
    int named = args->count - takes_any_keyword(args);
    for (int i = 0; i < named; i++) {
        if (args->slots[i].spelling[0] == '*') {
            int taken = (int)min64(i, count);
            args->slots[i].value = value_sequence(b, TILECC_TUPLE, count ? values + taken : NULL, count - taken);
            return;
        }
        if (i < count) args->slots[i].value = values[i];
    }
    if (count > named)
        builder_refuse(b, "it takes %s%d argument%s, but was given %d", named ? "at most " : "", named,
                       named == 1 ? "" : "s", count);
}

static void match_keyword(Builder *b, Args *args, const char *keyword, Value *value) {
    int slot = find_slot(args, keyword);
    if (slot >= 0 && args->slots[slot].spelling[0] != '*') {
        if (args->slots[slot].value) builder_refuse(b, "'%s' is given twice", keyword);
        args->slots[slot].value = value;
    } else if (!takes_any_keyword(args)) {
        Speller speller = {.word = keyword};
        for (int i = 0; i < args->count; i++) {
            const char *spelling = args->slots[i].spelling;
            if (*spelling != '*') speller_offer(&speller, spelling, strcspn(spelling, WORD_ENDS));
        }
        builder_refuse(b, "it has no keyword '%s'%s", keyword, speller_advice(b, &speller));
    }
}

// An entry of `annotations` that names a parameter sets it. The others only tune TileLang's passes.
static void match_annotations(Builder *b, Args *args) {
    const Value *annotations = arg(args, "annotations");
    if (!annotations) return;
    if (annotations->kind != TILECC_DICT)
        builder_refuse(b, "annotations must be a dict, but is %s", describe_value(b, annotations));
    for (int i = 0; i < annotations->count; i += 2) {
        int slot = find_slot(args, want_string(b, annotations->items[i], "a key of annotations"));
        if (slot >= 0 && args->slots[slot].spelling[0] != '*') args->slots[slot].value = annotations->items[i + 1];
    }
}

static void require_arguments(Builder *b, const Args *args) {
    for (int i = 0; i < args->count; i++) {
        const char *spelling = args->slots[i].spelling;
        const Value *value = args->slots[i].value;
        if (*spelling == '*' || strcspn(spelling, "?=") < strcspn(spelling, " ")) continue;
        if (!value || value->kind == TILECC_NONE)
            builder_refuse(b, "'%.*s' is %s", (int)strcspn(spelling, WORD_ENDS), spelling, value ? "None" : "missing");
    }
}

static void match_arguments(Builder *b, Args *args, Value *const *values, const char *const *keywords, int count) {
    int positional = 0;
    while (positional < count && !(keywords && keywords[positional])) positional++;
    lay_out_slots(b, args);
    match_positional(b, args, values, positional);
    for (int i = positional; i < count; i++) {
        if (!keywords[i]) builder_refuse(b, "a positional argument follows a keyword");
        match_keyword(b, args, keywords[i], values[i]);
    }
    match_annotations(b, args);
    require_arguments(b, args);
}

Value *value_operation(Builder *b, const Row *row, Value *self) {
    Value *value = value_new(b, TILECC_OPERATION);
    value->row = row;
    value->self = self;
    if (self) {
        value->scope = self->scope;
        value->name = self->name;
    }
    return value;
}

// Of the operations that give a value.
static bool changes_state(Builder *b, const Row *row) {
    if (!strncmp(row->name, "atomic_", strlen("atomic_")) || !strncmp(row->name, "rng_", strlen("rng_"))) return true;
    const Block *block = b->scope->block;
    return block && block->count && has_effect(vec_last(*block), EFFECT_OPAQUE) &&
           strcmp(row->name, "call_pure_extern") != 0;
}

Value *args_run(Builder *b, const Args *args) {
    const Row *outer = b->row;
    Role role = args->row->role;
    b->row = args->row;
    if (role == ROLE_DEVICE || role == ROLE_TILE || role == ROLE_LOOP) scope_kernel(b);
    if (role == ROLE_TILE && scope_in_parallel(b))
        builder_refuse(b, "it works on whole tiles, so it cannot stand inside a T.Parallel loop");
    int statements = b->ir.statement_count;
    Value *result = args->row->handler(b, args);
    b->row = outer;
    if (b->skippable && b->ir.statement_count != statements && (!result || changes_state(b, args->row)))
        require_statement(b, format_string(&b->context, "T.%s", args->row->name));
    return result ? result : b->none;
}

static Value *defer(Builder *b, const Args *args, Value *const *arguments, int count) {
    Value *value = value_sequence(b, TILECC_TUPLE, arguments, count); // which gives it their scope
    value->kind = args->row->role == ROLE_LOOP ? TILECC_LOOP : TILECC_FRAME;
    value->deferred = duplicate(&b->context, args, sizeof *args);
    return value;
}

Value *lambda_call(Builder *b, const Value *lambda, const char *what, Value *const *arguments, int count) {
    if (lambda->kind != TILECC_OPERATION || lambda->row)
        builder_refuse(b, "%s must be a function, but is %s", what, describe_value(b, lambda));
    if (lambda->arity >= 0 && lambda->arity != count)
        builder_refuse(b, "%s takes %d argument%s, but must take %d", what, lambda->arity,
                       lambda->arity == 1 ? "" : "s", count);
    Position at = b->at;
    int failures = b->failures;
    int skippable = b->skippable++;
    Value *result = lambda->callback(lambda->user, arguments, count);
    b->skippable = skippable;
    b->at = at;
    if (!result && b->failures != failures) fail_again(&b->context);
    if (!result) builder_refuse(b, "%s failed", what);
    return result;
}

Value *value_call(Builder *b, Value *callee, Value *const *arguments, const char *const *keywords, int count) {
    if (callee->kind == TILECC_DTYPE || callee->kind == TILECC_LAYOUT) callee = value_attribute(b, callee, "__call__");
    if (callee->kind != TILECC_OPERATION) builder_refuse(b, "%s cannot be called", describe_value(b, callee));
    if (!callee->row) return lambda_call(b, callee, "the function", arguments, count);

    const Row *outer = b->row;
    Args args = {.row = callee->row, .self = callee->self};
    b->row = args.row;
    match_arguments(b, &args, arguments, keywords, count);
    b->row = outer;
    bool is_head = args.row->role == ROLE_LOOP || args.row->role == ROLE_FRAME;
    return is_head ? defer(b, &args, arguments, count) : args_run(b, &args);
}

// ---- Reading arguments ----

Value *arg(const Args *args, const char *name) {
    int slot = find_slot(args, name);
    Value *value = slot < 0 ? NULL : args->slots[slot].value;
    return value && value->kind != TILECC_NONE ? value : NULL;
}

int64_t arg_int(Builder *b, const Args *args, const char *name, int64_t absent, int64_t min, int64_t max) {
    const Value *value = arg(args, name);
    return value ? want_int(b, value, name, min, max) : absent;
}

bool arg_flag(Builder *b, const Args *args, const char *name, bool absent) {
    const Value *value = arg(args, name);
    int64_t truth = absent;
    if (value && !tilecc_as_int(value, &truth))
        builder_refuse(b, "%s must be True or False, but is %s", name, describe_value(b, value));
    return truth != 0;
}

DType arg_dtype(Builder *b, const Args *args, const char *name, DType absent) {
    const Value *value = arg(args, name);
    return value ? want_dtype(b, value, name) : absent;
}

Expr *arg_index(Builder *b, const Args *args, const char *name, int64_t absent) {
    const Value *value = arg(args, name);
    return value ? capture_expr(b, want_index(b, value, name), name) : expr_int(&b->ir, absent);
}

Expr *arg_typed(Builder *b, const Args *args, const char *name, DType type, int64_t absent) {
    const Value *value = arg(args, name);
    return value ? want_typed(b, value, name, type) : expr_const(&b->ir, type, absent);
}

int arg_choice(Builder *b, const Args *args, const char *name, const char *choices, int absent) {
    const Value *value = arg(args, name);
    if (!value) return absent;
    Text listed = {.context = &b->context};
    int place = 0;
    for (const char *next = choices; *next; next += *next == ' ', place++) {
        if (value->kind == TILECC_STRING && is_spelled(next, value->text)) return place;
        text_printf(&listed, "%s\"%.*s\"", place ? ", " : "", (int)strcspn(next, WORD_ENDS), next);
        next += strcspn(next, " ");
    }
    builder_refuse(b, "%s must be one of %s, but is %s", name, text_string(&listed), describe_value(b, value));
}
