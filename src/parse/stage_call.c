// Calls: of the language's operations, of the file's own functions, and of the entry that describes the kernel.
#include "parse/stage.h"

#include <string.h>

Value *stage_function(Stager *stager, const Node *node) {
    stage_spend(stager, node->at, node->items.count);
    Value **defaults = NEW_ARRAY(stager->context, Value *, node->items.count);
    for (int i = 0; i < node->items.count; i++)
        if (node->items.items[i]->b) defaults[i] = stage_evaluate(stager, node->items.items[i]->b);
    const char *name = node->kind == NODE_DEF ? node->text : "lambda";
    return stage_object(
        stager,
        (Object){
            .kind = OBJECT_FUNCTION, .name = name, .node = node, .scope = stager->frame->scope, .defaults = defaults});
}

// ---- Arguments ----

static void add_argument(Stager *stager, Arguments *arguments, const char *keyword, Value *value) {
    vec_push(stager->context, &arguments->values, value);
    vec_push(stager->context, &arguments->keywords, keyword);
}

static void add_keywords(Stager *stager, Arguments *arguments, Position at, Value *dictionary) {
    if (tilecc_kind_of(dictionary) != TILECC_DICT)
        fail(stager->context, at, "** takes a dict, not %s", stage_describe(stager, dictionary));
    stage_spend(stager, at, tilecc_length(dictionary));
    for (int i = 0; i < tilecc_length(dictionary); i += 2) {
        Value *key = tilecc_item(dictionary, i);
        if (tilecc_kind_of(key) != TILECC_STRING) fail(stager->context, at, "the keys after ** must be strings");
        add_argument(stager, arguments, stage_name(stager, tilecc_as_string(key)), tilecc_item(dictionary, i + 1));
    }
}

Arguments stage_arguments(Stager *stager, const Node *call) {
    Arguments arguments = {.at = call->at};
    vec_each (slot, call->items) {
        const Node *node = *slot;
        Value *value = stage_evaluate(stager, node->kind == NODE_STAR || node->kind == NODE_KEYWORD ? node->a : node);
        if (node->kind == NODE_STAR) {
            Values items = stage_items(stager, node->at, value);
            vec_each (item, items) add_argument(stager, &arguments, NULL, *item);
        } else if (node->kind == NODE_KEYWORD && !node->text) {
            add_keywords(stager, &arguments, node->at, value);
        } else {
            add_argument(stager, &arguments, node->kind == NODE_KEYWORD ? node->text : NULL, value);
        }
    }
    return arguments;
}

// What a call gives to each parameter. Those marked * and ** gather what is left.
typedef struct {
    Value **given;
    Values extra, extra_keys, extra_values;
} Matching;

static int parameter_for(const Node *function, const char *keyword, int position) {
    int gatherer = -1;
    for (int i = 0; i < function->items.count; i++) {
        const Node *parameter = function->items.items[i];
        if (parameter->op == (keyword ? 2 : 1)) gatherer = i;
        if (!parameter->op && (keyword ? parameter->text == keyword : i == position && !parameter->integer)) return i;
    }
    return gatherer;
}

static void match_argument(Stager *stager, const Object *function, const Arguments *arguments, int index,
                           Matching *matching) {
    Context *context = stager->context;
    const char *keyword = arguments->keywords.items[index];
    Value *value = arguments->values.items[index];
    int found = parameter_for(function->node, keyword, index);
    if (found < 0 && keyword) fail(context, arguments->at, "%s() has no parameter '%s'", function->name, keyword);
    if (found < 0) fail(context, arguments->at, "%s() takes at most %d positional arguments", function->name, index);
    int stars = function->node->items.items[found]->op;
    if (matching->given[found]) fail(context, arguments->at, "%s() is given '%s' twice", function->name, keyword);
    if (stars == 0) matching->given[found] = value;
    if (stars == 1) vec_push(context, &matching->extra, value);
    if (stars == 2)
        vec_push(context, &matching->extra_keys, stage_checked(stager, tilecc_string(stager->builder, keyword)));
    if (stars == 2) vec_push(context, &matching->extra_values, value);
}

static Value **match_arguments(Stager *stager, const Object *function, const Arguments *arguments) {
    const Node *node = function->node;
    stage_spend(stager, arguments->at, node->items.count);
    Matching matching = {.given = NEW_ARRAY(stager->context, Value *, node->items.count)};
    for (int i = 0; i < arguments->values.count; i++) match_argument(stager, function, arguments, i, &matching);
    for (int i = 0; i < node->items.count; i++) {
        const Node *parameter = node->items.items[i];
        Value **given = &matching.given[i];
        if (parameter->op == 1) *given = stage_tuple(stager, arguments->at, matching.extra);
        if (parameter->op == 2)
            *given = stage_checked(stager, tilecc_dict(stager->builder, matching.extra_keys.items,
                                                       matching.extra_values.items, matching.extra_keys.count));
        if (!*given) *given = function->defaults[i];
        if (!*given)
            fail(stager->context, arguments->at, "%s() needs its argument '%s'", function->name, parameter->text);
    }
    return matching.given;
}

// ---- Calls ----

static bool is_named(const Node *annotation, const char *name) {
    return annotation && (annotation->kind == NODE_ATTRIBUTE || annotation->kind == NODE_NAME) &&
           !strcmp(annotation->text, name);
}

// A macro names what it is given. A plain function takes it as it is.
static Value *pass(Stager *stager, const Node *parameter, Role role, Position at, Value *value) {
    if (is_named(parameter->a, "Ref") || is_named(parameter->a, "Var"))
        return stage_checked(stager, tilecc_reference(stage_builder(stager, at), value));
    if (role != ROLE_MACRO) return value;
    return stage_bind(stager, at, parameter->text, value, NULL);
}

static Frame frame_for(Stager *stager, const Object *function) {
    return (Frame){.scope = stage_scope(stager, function->scope),
                   .is_staged = function->node->op != ROLE_HELPER,
                   .control = tilecc_builder_control(stager->builder)};
}

static Value *call_function(Stager *stager, const Object *function, const Arguments *arguments) {
    const Node *node = function->node;
    if (node->op == ROLE_PRIM_FUNC || node->op == ROLE_JIT)
        fail(stager->context, arguments->at, "'%s' is a kernel, which a .tile file cannot call", function->name);
    Value **given = match_arguments(stager, function, arguments);
    Frame frame = frame_for(stager, function), *caller = stager->frame;
    stager->frame = &frame;
    for (int i = 0; i < node->items.count; i++)
        stage_set(stager, node->items.items[i]->text,
                  pass(stager, node->items.items[i], node->op, arguments->at, given[i]));
    if (node->kind == NODE_LAMBDA)
        frame.result = stage_evaluate(stager, node->a);
    else
        stage_execute(stager, node->a);
    stager->frame = caller;
    return frame.result ? frame.result : stage_checked(stager, tilecc_none(stager->builder));
}

Value *stage_call(Stager *stager, Value *callee, const Arguments *arguments) {
    const Object *object = stage_object_of(stager, callee);
    if (object && object->kind == OBJECT_FUNCTION) return call_function(stager, object, arguments);
    if (object && object->kind == OBJECT_BUILTIN) return object->builtin(stager, arguments);
    if (object) fail(stager->context, arguments->at, "'%s' cannot be called in a .tile file", object->name);
    vec_each (value, arguments->values)
        *value = stage_known(stager, arguments->at, stage_drained(stager, arguments->at, *value));
    return stage_checked(stager, tilecc_call(stage_builder(stager, arguments->at), callee, arguments->values.items,
                                             arguments->keywords.items, arguments->values.count));
}

Value *stage_call_language(Stager *stager, const char *name, const Arguments *arguments) {
    return stage_call(stager, stage_checked(stager, tilecc_lookup(stage_builder(stager, arguments->at), name)),
                      arguments);
}

typedef struct {
    const Object *object;
    Value *const *values;
    int count;
    Value *result;
} Callback;

static void run_callback(void *data) {
    Callback *callback = data;
    const Object *object = callback->object;
    Stager *stager = object->stager;
    Arguments arguments = {.at = stager->at};
    if (object->kind != OBJECT_FUNCTION)
        fail(stager->context, stager->at, "'%s' cannot be a layout's formula", object->name);
    for (int i = 0; i < callback->count; i++) add_argument(stager, &arguments, NULL, callback->values[i]);
    callback->result = call_function(stager, object, &arguments);
    stage_builder(stager, arguments.at);
}

// A failure must not jump across the builder's own frames, so it waits in the context until the builder has returned.
Value *stage_callback(void *object, Value *const *values, int count) {
    Callback callback = {object, values, count, NULL};
    Stager *stager = callback.object->stager;
    if (context_protect(stager->context, run_callback, &callback)) return callback.result;
    stager->fault_passed = true;
    return NULL;
}

// ---- The entry ----

static bool is_run_time_type(const Node *annotation, const Value *type) {
    return tilecc_kind_of(type) == TILECC_TENSOR_TYPE || tilecc_kind_of(type) == TILECC_DTYPE ||
           is_named(annotation, "ptr") || is_named(annotation, "handle");
}

// Those of a prim_func all matter. Elsewhere an annotation such as `Optional[int]` is only a remark.
static bool is_worth_evaluating(Stager *stager, const Node *annotation, Role role) {
    if (!annotation || role == ROLE_PRIM_FUNC) return annotation != NULL;
    while (annotation->kind == NODE_ATTRIBUTE || annotation->kind == NODE_CALL || annotation->kind == NODE_INDEX)
        annotation = annotation->a;
    if (annotation->kind != NODE_NAME) return false;
    const Object *object = stage_object_of(stager, stage_get(stager, annotation->at, annotation->text));
    return !object || (object->kind == OBJECT_MODULE && !strcmp(object->name, "T"));
}

static Value *entry_parameter(Stager *stager, const Object *function, int index) {
    const Node *parameter = function->node->items.items[index];
    Role role = function->node->op;
    if (parameter->op) fail(stager->context, parameter->at, "a kernel cannot have a starred parameter");
    Value *type = is_worth_evaluating(stager, parameter->a, role) ? stage_evaluate(stager, parameter->a) : NULL;
    if (role == ROLE_PRIM_FUNC && !type)
        fail(stager->context, parameter->at, "the parameter '%s' needs a type, such as T.Tensor((64, 64), T.float16)",
             parameter->text);
    if (type && stage_object_of(stager, type))
        type = stage_checked(stager, tilecc_string(stager->builder, stage_object_of(stager, type)->name));
    if (type && (role == ROLE_PRIM_FUNC || is_run_time_type(parameter->a, type)))
        return stage_parameter(stager, parameter->at, parameter->text, type);
    Value *value = stage_replaced(stager, parameter->text, function->defaults[index]);
    if (!value) value = stage_configured(stager, parameter->text);
    return value ? value : stage_object(stager, (Object){.kind = OBJECT_MISSING, .name = parameter->text});
}

// A lazy function returns the prim_func, or just defines it.
static const Object *inner_prim_func(Stager *stager, const Node *function, const Frame *frame) {
    Value *value = frame->result;
    vec_each (statement, function->a->items)
        if (!frame->result && (*statement)->kind == NODE_DEF && (*statement)->op == ROLE_PRIM_FUNC)
            value = map_get(&frame->scope->values, (*statement)->text);
    const Object *object = value ? stage_object_of(stager, value) : NULL;
    return object && object->kind == OBJECT_FUNCTION && object->node->op == ROLE_PRIM_FUNC ? object : NULL;
}

// An eager function's body may annotate its tensors in any order.
static void restore_order(Stager *stager, const Node *function, const Frame *frame) {
    int place = 0;
    vec_each (parameter, function->items)
        if (map_get(&frame->declared, (*parameter)->text))
            stage_check(stager, tilecc_move_parameter(stager->builder, (*parameter)->text, place++));
}

Value *stage_parameter(Stager *stager, Position at, const char *name, Value *type) {
    map_put(stager->context, &stager->frame->declared, name, type);
    return stage_checked(stager, tilecc_parameter(stage_builder(stager, at), name, type));
}

void stage_entry(Stager *stager, const Object *function) {
    const Node *node = function->node;
    Frame frame = frame_for(stager, function), *caller = stager->frame;
    frame.is_staged = frame.is_entry = true;
    stager->frame = &frame;
    Value *outputs = node->b ? stage_options(stager, function) : NULL;
    for (int i = 0; i < node->items.count; i++)
        stage_set(stager, node->items.items[i]->text, entry_parameter(stager, function, i));
    if (stage_execute(stager, node->a) != FLOW_RETURN) stage_builder(stager, node->at);
    stager->frame = caller;
    restore_order(stager, node, &frame);
    const Object *inner = node->op == ROLE_PRIM_FUNC ? NULL : inner_prim_func(stager, node, &frame);
    if (inner)
        stage_entry(stager, inner);
    else
        stage_check(stager, tilecc_return(stager->builder, frame.result ? frame.result : tilecc_none(stager->builder)));
    if (outputs) stage_outputs(stager, node->b->at, outputs);
}
