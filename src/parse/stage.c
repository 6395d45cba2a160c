// The stager's values, scopes and limits.
#include "parse/stage.h"

#include "base/text.h"
#include "parse/source.h"

#include <string.h>
#include <strings.h>

// ---- The builder ----

tilecc_builder *stage_builder(Stager *stager, Position at) {
    stager->at = at;
    tilecc_builder_at(stager->builder, at.file, at.line, at.column);
    return stager->builder;
}

void stage_check(Stager *stager, bool succeeded) {
    if (succeeded) return;
    if (stager->fault_passed) fail_again(stager->context);
    tilecc_builder_message error = tilecc_builder_last_error(stager->builder);
    fail_as(stager->context, error.out_of_memory ? FAULT_MEMORY : FAULT_SOURCE,
            (Position){error.file, error.line, error.column}, "%s", error.message);
}

Value *stage_checked(Stager *stager, Value *value) {
    stage_check(stager, value != NULL);
    return value;
}

void stage_spend(Stager *stager, Position at, int steps) {
    stager->steps += steps;
    if (stager->steps > STEP_LIMIT)
        fail(stager->context, at, "the file takes more than the limit of %d steps to read; is there an endless loop?",
             STEP_LIMIT);
}

void stage_descend(Stager *stager, Position at) {
    if (++stager->depth > RECURSION_LIMIT)
        fail(stager->context, at, "calls are nested too deeply; does a function call itself without end?");
}

void stage_enter(Stager *stager, Position at) {
    stage_spend(stager, at, 1);
    stage_descend(stager, at);
}

// ---- Values ----

const char *stage_name(Stager *stager, const char *text) {
    return names_intern(stager->context, stager->names, text, strlen(text));
}

const char *stage_describe(Stager *stager, Value *value) {
    const Object *object = stage_object_of(stager, value);
    if (!object) return tilecc_describe(stager->builder, value);
    if (object->kind == OBJECT_SET) return "a set";
    if (object->kind == OBJECT_ITERATOR) return format_string(stager->context, "a %s object", object->name);
    return format_string(stager->context, object->kind == OBJECT_MODULE ? "'%s'" : "the function '%s'", object->name);
}

static int arity_of(const Object *object) {
    if (object->kind != OBJECT_FUNCTION) return -1;
    int arity = 0;
    vec_each (parameter, object->node->items) {
        if ((*parameter)->op) return -1;
        arity += !(*parameter)->b;
    }
    return arity;
}

Value *stage_object(Stager *stager, Object object) {
    Object *kept = duplicate(stager->context, &object, sizeof object);
    kept->stager = stager;
    Value *value = stage_checked(stager, tilecc_lambda(stager->builder, stage_callback, kept, arity_of(kept)));
    map_put(stager->context, &stager->objects, value, kept);
    return value;
}

Object *stage_object_of(const Stager *stager, const Value *value) {
    return tilecc_kind_of(value) == TILECC_OPERATION ? map_get(&stager->objects, value) : NULL;
}

Value *stage_tuple(Stager *stager, Position at, Values values) {
    if (values.count > SEQUENCE_LIMIT) fail(stager->context, at, "a tuple may have at most %d items", SEQUENCE_LIMIT);
    return stage_checked(stager, tilecc_tuple(stage_builder(stager, at), values.items, values.count));
}

Value *stage_list(Stager *stager, Value *tuple) {
    List list = {tuple, tilecc_builder_control(stager->builder)};
    map_put(stager->context, &stager->lists, tuple, duplicate(stager->context, &list, sizeof list));
    return tuple;
}

Value *stage_latest(const Stager *stager, Value *value) {
    const List *list = tilecc_kind_of(value) == TILECC_TUPLE ? map_get(&stager->lists, value) : NULL;
    return list ? list->latest : value;
}

Value *stage_known(Stager *stager, Position at, Value *value) {
    const Object *object = stage_object_of(stager, value);
    if (object && object->kind == OBJECT_MODULE)
        fail(stager->context, at, "'%s' has no value in a .tile file, which does not read other modules", object->name);
    if (object && object->kind == OBJECT_SET)
        fail(stager->context, at, "in a .tile file, a set can only stand after `in`; make it a tuple");
    return value;
}

tilecc_truth stage_truth_of(Stager *stager, Position at, Value *value) {
    return tilecc_truth_of(stage_known(stager, at, value));
}

bool stage_truth(Stager *stager, Position at, Value *value) {
    tilecc_truth truth = stage_truth_of(stager, at, value);
    if (truth == TILECC_RUN_TIME)
        fail(stager->context, at, "this condition must be known while compiling, but it is %s",
             stage_describe(stager, value));
    return truth == TILECC_TRUE;
}

// ---- Definitions ----

// A word that is no literal, built-in or dtype is a string, since a shell would have eaten its quotes.
static Value *word_value(Stager *stager, const char *word) {
    if (!strcasecmp(word, "true") || !strcasecmp(word, "false"))
        return stage_checked(stager, tilecc_bool(stager->builder, !strcasecmp(word, "true")));
    Value *known = tilecc_lookup(stager->builder, word);
    if (known && tilecc_kind_of(known) == TILECC_DTYPE) return known;
    return stage_checked(stager, tilecc_string(stager->builder, word));
}

typedef struct {
    Stager *stager;
    Override *override;
} Defining;

static void evaluate_definition(void *data) {
    Stager *stager = ((Defining *)data)->stager;
    Override *override = ((Defining *)data)->override;
    const char *text = override->definition->value + strspn(override->definition->value, " \t");
    const char *source = source_decode(stager->context, NULL, text, strlen(text));
    const Node *node = parse_lone_expression(stager->context, stager->names, NULL, source);
    bool is_word = node->kind == NODE_NAME && !map_get(&stager->module->values, node->text);
    override->value = is_word ? word_value(stager, node->text) : stage_evaluate(stager, node);
}

Value *stage_defined(Stager *stager, const char *name) {
    Override *override = map_get(&stager->overrides, name);
    if (!override) return NULL;
    if (override->is_used) return override->value;
    override->is_used = true;
    Frame *frame = stager->frame;
    stager->frame = &(Frame){.scope = stager->module};
    bool succeeded = context_protect(stager->context, evaluate_definition, &(Defining){stager, override});
    stager->frame = frame;
    if (!succeeded)
        fail_as(stager->context, FAULT_VALUE, NOWHERE, "in the definition %s=%s: %s", name, override->definition->value,
                stager->context->fault.message);
    return override->value;
}

Value *stage_replaced(Stager *stager, const char *name, Value *written) {
    Value *defined = stage_defined(stager, name);
    if (defined && written && tilecc_kind_of(written) == TILECC_BOOL && tilecc_kind_of(defined) == TILECC_STRING)
        fail_as(stager->context, FAULT_VALUE, NOWHERE, "%s is True or False, and cannot be defined as %s", name,
                stage_describe(stager, defined));
    return defined ? defined : written;
}

Value *stage_configured(Stager *stager, const char *name) {
    Value *value = map_get(&stager->module->values, name);
    if (value && !stage_object_of(stager, value)) return value;
    return stage_defined(stager, name);
}

// ---- Scopes ----

Scope *stage_scope(Stager *stager, Scope *outer) {
    Scope *scope = NEW(stager->context, Scope);
    scope->outer = outer;
    scope->depth = tilecc_builder_depth(stager->builder);
    return scope;
}

void stage_set(Stager *stager, const char *name, Value *value) {
    Scope *scope = stager->frame->scope;
    tilecc_local *local = map_get(&scope->locals, name);
    if (scope->is_comprehension && tilecc_builder_is_skippable(stager->builder))
        local = NULL; // no one else sees it, so an item that may be skipped can change it
    else if (!local && map_get(&scope->borrowed, name) &&
             tilecc_builder_control(stager->builder) > stager->frame->control)
        fail(stager->context, stager->at, "'%s' is assigned here, so it is this function's own, but it was read before",
             name);
    if (!local) local = tilecc_local_new(stager->builder, name, scope->depth);
    stage_check(stager, tilecc_assign(stager->builder, local, value));
    map_put(stager->context, &scope->locals, name, local);
    map_put(stager->context, &scope->values, name, value);
}

Value *stage_variable(Stager *stager, const char *name) {
    return tilecc_variable_of(map_get(&stager->frame->scope->locals, name));
}

static Value *read_local(Stager *stager, Position at, const char *name) {
    for (Scope *scope = stager->frame->scope; scope; scope = scope->outer) {
        tilecc_local *local = map_get(&scope->locals, name);
        if (!local) continue;
        if (scope != stager->frame->scope) map_put(stager->context, &stager->frame->scope->borrowed, name, local);
        return stage_checked(stager, tilecc_read(stage_builder(stager, at), local));
    }
    return NULL;
}

Value *stage_get(Stager *stager, Position at, const char *name) {
    Value *value = read_local(stager, at, name);
    if (!value) value = builtin_named(stager, name);
    if (!value) value = stage_defined(stager, name);
    if (!value) fail(stager->context, at, "the name '%s' is not defined", name);
    const Object *object = stage_object_of(stager, value);
    if (object && object->kind == OBJECT_MISSING)
        fail(stager->context, at,
             "the parameter '%s' has no value: annotate it as a tensor, or give it one with -D %s=...", name, name);
    return value;
}
