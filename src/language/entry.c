// The public interface: each call checks the values that it is given, and catches the failures of the work it asks for.
#include "ir/print.h"
#include "language/locals.h"
#include "language/result.h"

#include <stdlib.h>

// What a call puts back on its way out. Calls nest when a lambda uses the builder.
typedef struct {
    jmp_buf escape, *outer;
    Scope *scope;
    const Row *row;
    Point call_start;
} Guard;

static void guard_enter(Builder *b, Guard *guard) {
    guard->outer = b->context.escape;
    guard->scope = b->scope;
    guard->row = b->row;
    guard->call_start = b->call_start;
    b->call_start = point_here(b);
    b->context.escape = &guard->escape;
    b->row = NULL;
}

static void guard_leave(Builder *b, const Guard *guard) {
    b->context.escape = guard->outer;
    b->row = guard->row;
    b->call_start = guard->call_start;
}

static void guard_unwind(Builder *b, const Guard *guard) {
    guard_leave(b, guard);
    b->failures++;
    if (!b->context.fault.at.line) b->context.fault.at = b->at;
    while (guard->scope && b->scope->depth > guard->scope->depth) {
        b->scope->closed = true;
        b->scope = b->scope->outer;
    }
}

static void require_unfinished(Builder *b) {
    if (b->finished) builder_refuse(b, "the function '%s' is finished, and cannot be added to", b->function->name);
}

// Returns the expression's value, or zero if working it out fails.
#define RETURN_GUARDED(b, ...)                                                                                         \
    do {                                                                                                               \
        Guard guard;                                                                                                   \
        guard_enter(b, &guard);                                                                                        \
        if (setjmp(guard.escape)) {                                                                                    \
            guard_unwind(b, &guard);                                                                                   \
            return 0;                                                                                                  \
        }                                                                                                              \
        require_unfinished(b);                                                                                         \
        __typeof__((__VA_ARGS__)) outcome = (__VA_ARGS__);                                                             \
        guard_leave(b, &guard);                                                                                        \
        return outcome;                                                                                                \
    } while (0)

// Every value that comes in passes through here.
static Value *checked(Builder *b, Value *value) {
    if (!value) fail_again(&b->context);
    const Scope *scope = value->scope;
    if (!scope || !scope->closed) {
        settle_place(b, value);
        return value;
    }
    const char *subject = value->name ? format_string(&b->context, "'%s'", value->name) : "this value";
    builder_refuse(b, "%s was set inside the %s at line %d, and is gone after it", subject, scope_noun(scope),
                   scope->at.line);
}

static Value *const *all_checked(Builder *b, Value *const *values, int count) {
    for (int i = 0; i < count; i++) checked(b, values[i]);
    return values;
}

// ---- The builder ----

static void start(Builder *b, const char *name) {
    b->function = NEW(&b->context, Function);
    b->function->name = copy_string(&b->context, name);
    b->none = value_new(b, TILECC_NONE);
    scope_open(b, SCOPE_FUNCTION, NULL, NULL);
}

static bool started(Builder *b, const char *name) {
    RETURN_GUARDED(b, start(b, name), true);
}

tilecc_builder *tilecc_builder_new(const char *function_name) {
    Builder *b = calloc(1, sizeof *b);
    if (!b) return NULL;
    b->ir = (Ir){.context = &b->context, .is_unbounded = true};
    atomic_init(&b->references, 1);
    if (started(b, function_name)) return b;
    tilecc_builder_free(b);
    return NULL;
}

void tilecc_builder_retain(tilecc_builder *b) {
    atomic_fetch_add(&b->references, 1);
}

void tilecc_builder_free(tilecc_builder *b) {
    if (!b || atomic_fetch_sub(&b->references, 1) > 1) return;
    context_release(&b->context);
    free(b);
}

static const char *intern_file(Builder *b, const char *file) {
    vec_each (known, b->files)
        if (!strcmp(*known, file)) return *known;
    vec_push(&b->context, &b->files, copy_string(&b->context, file));
    return vec_last(b->files);
}

static const char *file_name(Builder *b, const char *file) {
    RETURN_GUARDED(b, intern_file(b, file));
}

void tilecc_builder_at(tilecc_builder *b, const char *file, int line, int column) {
    if (b->finished) return;
    bool same = !file || (b->at.file && !strcmp(b->at.file, file));
    b->at = (Position){same ? b->at.file : file_name(b, file), line, column};
    if (!b->function->at.line) b->function->at = b->at;
}

tilecc_builder_message tilecc_builder_last_error(const tilecc_builder *b) {
    const Fault *fault = &b->context.fault;
    return (tilecc_builder_message){fault->at.file, fault->at.line, fault->at.column, fault->message,
                                    fault->kind == FAULT_MEMORY};
}

bool tilecc_builder_warning(const tilecc_builder *b, int index, tilecc_builder_message *warning) {
    if (index < 0 || index >= b->warnings.count) return false;
    Warning found = b->warnings.items[index];
    *warning = (tilecc_builder_message){found.at.file, found.at.line, found.at.column, found.message, false};
    return true;
}

bool tilecc_builder_finish(tilecc_builder *b) {
    if (b->finished) return true;
    RETURN_GUARDED(b, function_finish(b), true);
}

const Function *builder_function(const tilecc_builder *b) {
    return b->finished ? b->function : NULL;
}

const Fault *builder_fault(const tilecc_builder *b) {
    return &b->context.fault;
}

// ---- Making values ----

tilecc_value *tilecc_lookup(tilecc_builder *b, const char *name) {
    RETURN_GUARDED(b, name_lookup(b, name));
}

tilecc_value *tilecc_none(tilecc_builder *b) {
    return b->none;
}

tilecc_value *tilecc_bool(tilecc_builder *b, bool value) {
    RETURN_GUARDED(b, value_bool(b, value));
}

tilecc_value *tilecc_int(tilecc_builder *b, int64_t value) {
    RETURN_GUARDED(b, value_int(b, value));
}

tilecc_value *tilecc_unsigned(tilecc_builder *b, uint64_t value) {
    if (value <= INT64_MAX) return tilecc_int(b, (int64_t)value);
    RETURN_GUARDED(b, value_expr(b, expr_const(&b->ir, TYPE_U64, (int64_t)value)));
}

tilecc_value *tilecc_float(tilecc_builder *b, double value) {
    RETURN_GUARDED(b, value_float(b, value));
}

tilecc_value *tilecc_string(tilecc_builder *b, const char *value) {
    RETURN_GUARDED(b, value_string(b, copy_string(&b->context, value)));
}

tilecc_value *tilecc_tuple(tilecc_builder *b, tilecc_value *const *items, int count) {
    RETURN_GUARDED(b, value_sequence(b, TILECC_TUPLE, all_checked(b, items, count), count));
}

// Equal keys get equal numbers. A dtype equals any of its names, so they all count as one word.
static uintptr_t key_hash(const Value *key, bool is_item) {
    double number;
    uintptr_t hash = 0;
    if (tilecc_as_float(key, &number)) {
        number += 0.0; // -0.0 is 0.0
        memcpy(&hash, &number, sizeof hash);
        return hash ^ hash >> 32;
    }
    for (const char *at = key->kind == TILECC_STRING && !dtype_from_name(key->text) ? key->text : ""; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    for (int i = 0; !is_item && i < tilecc_length(key); i++) hash = hash * 1000003 + key_hash(key->items[i], true);
    return hash;
}

// A key that comes again keeps its first place, and takes its last value.
static Value *dict_new(Builder *b, Value *const *keys, Value *const *values, int count) {
    Value **items = NEW_ARRAY(&b->context, Value *, 2 * count), **next = items;
    Map places = {0};
    for (int i = 0; i < count; i++) {
        uintptr_t slot = key_hash(checked(b, keys[i]), false) << 4 | 8;
        Value **pair;
        while ((pair = map_get(&places, (void *)slot)) && !plain_equal(b, pair[0], keys[i])) slot += 16;
        if (!pair) {
            map_put(&b->context, &places, (void *)slot, pair = next);
            pair[0] = keys[i];
            next += 2;
        }
        pair[1] = checked(b, values[i]);
    }
    return value_sequence(b, TILECC_DICT, items, (int)(next - items));
}

tilecc_value *tilecc_dict(tilecc_builder *b, tilecc_value *const *keys, tilecc_value *const *values, int count) {
    RETURN_GUARDED(b, dict_new(b, keys, values, count));
}

tilecc_value *tilecc_slice(tilecc_builder *b, tilecc_value *start, tilecc_value *stop, tilecc_value *step) {
    Value *parts[] = {start, stop, step};
    RETURN_GUARDED(b, value_sequence(b, TILECC_SLICE, all_checked(b, parts, 3), 3));
}

static Value *lambda_new(Builder *b, tilecc_callback *callback, void *user, int arity) {
    Value *value = value_new(b, TILECC_OPERATION);
    value->callback = callback;
    value->user = user;
    value->arity = arity;
    return value;
}

tilecc_value *tilecc_lambda(tilecc_builder *b, tilecc_callback *callback, void *user, int arity) {
    RETURN_GUARDED(b, lambda_new(b, callback, user, arity));
}

static const char *description(Builder *b, const Value *value) {
    RETURN_GUARDED(b, describe_value(b, value));
}

const char *tilecc_describe(tilecc_builder *b, const tilecc_value *value) {
    const char *words = value && !b->finished ? description(b, value) : NULL;
    return words ? words : "a value";
}

// ---- Expressions ----

tilecc_value *tilecc_binary(tilecc_builder *b, tilecc_binary_operator op, tilecc_value *x, tilecc_value *y) {
    if (!x || !y) return NULL;
    RETURN_GUARDED(b, value_binary(b, op, checked(b, x), checked(b, y)));
}

tilecc_value *tilecc_unary(tilecc_builder *b, tilecc_unary_operator op, tilecc_value *x) {
    RETURN_GUARDED(b, value_unary(b, op, checked(b, x)));
}

tilecc_value *tilecc_select(tilecc_builder *b, tilecc_value *condition, tilecc_value *x, tilecc_value *y) {
    if (!condition || !x || !y) return NULL;
    RETURN_GUARDED(b, value_select(b, checked(b, condition), checked(b, x), checked(b, y)));
}

tilecc_value *tilecc_index(tilecc_builder *b, tilecc_value *value, tilecc_value *index) {
    if (!value || !index) return NULL;
    RETURN_GUARDED(b, value_index(b, checked(b, value), checked(b, index)));
}

tilecc_value *tilecc_attribute(tilecc_builder *b, tilecc_value *value, const char *name) {
    RETURN_GUARDED(b, value_attribute(b, checked(b, value), name));
}

tilecc_value *tilecc_call(tilecc_builder *b, tilecc_value *callee, tilecc_value *const *arguments,
                          const char *const *keywords, int count) {
    RETURN_GUARDED(b, value_call(b, checked(b, callee), all_checked(b, arguments, count), keywords, count));
}

// ---- Names ----

tilecc_value *tilecc_parameter(tilecc_builder *b, const char *name, tilecc_value *annotation) {
    RETURN_GUARDED(b, function_parameter(b, copy_string(&b->context, name), checked(b, annotation)));
}

bool tilecc_move_parameter(tilecc_builder *b, const char *name, int place) {
    RETURN_GUARDED(b, function_move_parameter(b, name, place), true);
}

bool tilecc_list_output(tilecc_builder *b, int index) {
    RETURN_GUARDED(b, function_declare_output(b, index), true);
}

tilecc_value *tilecc_bind(tilecc_builder *b, const char *name, tilecc_value *value, tilecc_value *previous) {
    RETURN_GUARDED(b, value_bind(b, copy_string(&b->context, name), checked(b, value), previous));
}

bool tilecc_unpack(tilecc_builder *b, tilecc_value *value, tilecc_value **items, int count) {
    RETURN_GUARDED(b, value_unpack(b, checked(b, value), items, count), true);
}

tilecc_value *tilecc_reference(tilecc_builder *b, tilecc_value *value) {
    RETURN_GUARDED(b, value_reference(b, checked(b, value)));
}

tilecc_local *tilecc_local_new(tilecc_builder *b, const char *name, int depth) {
    RETURN_GUARDED(b, local_new(b, copy_string(&b->context, name), depth));
}

bool tilecc_assign(tilecc_builder *b, tilecc_local *local, tilecc_value *value) {
    if (!local) return false;
    RETURN_GUARDED(b, local_assign(b, local, checked(b, value)), true);
}

tilecc_value *tilecc_read(tilecc_builder *b, tilecc_local *local) {
    if (!local) return NULL;
    RETURN_GUARDED(b, local_read(b, local));
}

tilecc_value *tilecc_variable_of(const tilecc_local *local) {
    Value *value = local ? local->binding->value : NULL;
    return value && value->kind == TILECC_VARIABLE && !local->binding->is_spent ? value : NULL;
}

// ---- Statements ----

bool tilecc_store(tilecc_builder *b, tilecc_value *target, tilecc_value *index, tilecc_value *value) {
    if (!target || !index || !value) return false;
    RETURN_GUARDED(b, require_statement(b, "a store"),
                   value_store(b, checked(b, target), checked(b, index), checked(b, value)), true);
}

tilecc_value *tilecc_begin_for(tilecc_builder *b, tilecc_value *loop) {
    RETURN_GUARDED(b, require_statement(b, "a loop"), scope_enter(b, checked(b, loop), TILECC_LOOP));
}

tilecc_value *tilecc_begin_with(tilecc_builder *b, tilecc_value *frame) {
    RETURN_GUARDED(b, require_statement(b, "a 'with' statement"), scope_enter(b, checked(b, frame), TILECC_FRAME));
}

bool tilecc_begin_if(tilecc_builder *b, tilecc_value *condition) {
    RETURN_GUARDED(b, require_statement(b, "an 'if' statement on a run-time value"),
                   scope_open_if(b, SCOPE_IF, want_condition(b, checked(b, condition), "a condition")), true);
}

bool tilecc_else(tilecc_builder *b) {
    RETURN_GUARDED(b, scope_else(b), true);
}

bool tilecc_begin_while(tilecc_builder *b) {
    RETURN_GUARDED(b, require_statement(b, "a loop"), scope_begin_while(b), true);
}

bool tilecc_while_condition(tilecc_builder *b, tilecc_value *condition) {
    RETURN_GUARDED(b, scope_while_condition(b, checked(b, condition)), true);
}

bool tilecc_end(tilecc_builder *b) {
    RETURN_GUARDED(b, scope_close(b), true);
}

static void end_loop(Builder *b, bool *again) {
    *again = loop_needs_rebuilding(b);
    (*again ? loop_take_back : scope_close)(b);
}

bool tilecc_end_loop(tilecc_builder *b, bool *again) {
    RETURN_GUARDED(b, end_loop(b, again), true);
}

bool tilecc_retry_loop(tilecc_builder *b, int depth, tilecc_local *const *assigned, int count) {
    RETURN_GUARDED(b, loop_retry(b, depth, assigned, count));
}

void tilecc_skippable(tilecc_builder *b, bool begins) {
    b->skippable += begins ? 1 : -1;
}

bool tilecc_builder_is_skippable(const tilecc_builder *b) {
    return b->skippable > 0;
}

int tilecc_builder_control(const tilecc_builder *b) {
    int count = 0;
    for (const Scope *scope = b->scope; scope->depth > 1; scope = scope->outer) count += !scope->transparent;
    return count;
}

int tilecc_builder_depth(const tilecc_builder *b) {
    return b->scope->depth;
}

bool tilecc_break(tilecc_builder *b) {
    RETURN_GUARDED(b, scope_jump(b, STMT_BREAK), true);
}

bool tilecc_continue(tilecc_builder *b) {
    RETURN_GUARDED(b, scope_jump(b, STMT_CONTINUE), true);
}

bool tilecc_assert(tilecc_builder *b, tilecc_value *condition, tilecc_value *message) {
    if (!condition || !message) return false;
    bool acts = tilecc_truth_of(condition) == TILECC_RUN_TIME;
    RETURN_GUARDED(b, acts ? require_statement(b, "an assert on a run-time value") : (void)0,
                   assertion_add(b, checked(b, condition), checked(b, message)), true);
}

bool tilecc_return(tilecc_builder *b, tilecc_value *value) {
    RETURN_GUARDED(b, function_return(b, checked(b, value)), true);
}
