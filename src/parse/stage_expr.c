// Evaluates expressions.
#include "parse/stage.h"

#include "base/text.h"

#include <string.h>

static Value *evaluate_optional(Stager *stager, const Node *node) {
    return node ? stage_evaluate(stager, node) : stage_checked(stager, tilecc_none(stager->builder));
}

// ---- Operators ----

static Value *evaluate_chain(Stager *stager, const Node *node) {
    Value *value = stage_operand(stager, node->a, node->items.items[0]->op);
    vec_each (link, node->items)
        value = stage_binary(stager, (*link)->at, (*link)->op, value, stage_operand(stager, (*link)->a, (*link)->op));
    return value;
}

// An operand that only a value known at run time decides to use.
static Value *evaluate_skippable(Stager *stager, const Node *node) {
    tilecc_skippable(stager->builder, true);
    Value *value = stage_evaluate(stager, node);
    tilecc_skippable(stager->builder, false);
    return value;
}

static Value *evaluate_comparison(Stager *stager, const Node *node) {
    Value *left = stage_evaluate(stager, node->a), *all = NULL;
    vec_each (slot, node->items) {
        const Node *link = *slot;
        tilecc_truth so_far = all ? tilecc_truth_of(all) : TILECC_TRUE;
        if (so_far == TILECC_FALSE) break;
        Value *right = so_far == TILECC_TRUE ? stage_evaluate(stager, link->a) : evaluate_skippable(stager, link->a);
        Value *test = stage_binary(stager, link->at, link->op, left, right);
        if (link->integer) test = stage_unary(stager, link->at, TILECC_NOT, test);
        all = so_far == TILECC_TRUE ? test : stage_binary(stager, link->at, TILECC_AND, all, test);
        left = right;
    }
    return all;
}

static Value *evaluate_logic(Stager *stager, const Node *node) {
    Value *value = stage_evaluate(stager, node->a);
    vec_each (slot, node->items) {
        const Node *link = *slot;
        tilecc_truth truth = stage_truth_of(stager, link->at, value);
        if (truth == (link->op == TILECC_AND ? TILECC_FALSE : TILECC_TRUE)) break;
        value = truth == TILECC_RUN_TIME
                    ? stage_binary(stager, link->at, link->op, value, evaluate_skippable(stager, link->a))
                    : stage_evaluate(stager, link->a);
    }
    return value;
}

static Value *evaluate_conditional(Stager *stager, const Node *node) {
    Value *condition = stage_evaluate(stager, node->a);
    tilecc_truth truth = stage_truth_of(stager, node->a->at, condition);
    Value *chosen, *other;
    if (truth == TILECC_RUN_TIME) {
        chosen = evaluate_skippable(stager, node->b);
        other = evaluate_skippable(stager, node->c);
    } else { // a number that only ranges chose stays a run-time value if, as an index, it would count from the end
        chosen = other = stage_evaluate(stager, truth == TILECC_TRUE ? node->b : node->c);
        int64_t number;
        if (tilecc_kind_of(condition) != TILECC_EXPRESSION || !tilecc_as_int(chosen, &number) || number >= 0)
            return chosen;
    }
    return stage_checked(stager, tilecc_select(stage_builder(stager, node->at), condition, chosen, other));
}

// ---- Tuples and dicts ----

static void add_item(Stager *stager, Values *values, const Node *node) {
    if (node->kind != NODE_STAR) {
        vec_push(stager->context, values, stage_evaluate(stager, node));
        return;
    }
    Values items = stage_items(stager, node->at, stage_evaluate(stager, node->a));
    vec_each (item, items) vec_push(stager->context, values, *item);
}

static Value *dictionary_of(Stager *stager, Position at, Values pairs) {
    Values keys = {0}, values = {0};
    for (int i = 0; i < pairs.count; i++) vec_push(stager->context, i % 2 ? &values : &keys, pairs.items[i]);
    vec_each (key, keys)
        if (tilecc_truth_of(*key) == TILECC_RUN_TIME && tilecc_builder_depth(stager->builder))
            fail(stager->context, at, "a dict's key must be known while compiling, but is %s",
                 stage_describe(stager, *key));
    return stage_checked(stager, tilecc_dict(stage_builder(stager, at), keys.items, values.items, keys.count));
}

// A tuple, a list or a set, as the node's brackets say.
static Value *bracketed(Stager *stager, const Node *node, Values values) {
    Value *tuple = stage_tuple(stager, node->at, values);
    if (node->op == '}') return stage_object(stager, (Object){.kind = OBJECT_SET, .name = "set", .members = tuple});
    return node->op == ']' ? stage_list(stager, tuple) : tuple;
}

static Value *evaluate_display(Stager *stager, const Node *node) {
    Values values = {0};
    vec_each (item, node->items) {
        if (node->kind == NODE_DICT) vec_push(stager->context, &values, stage_evaluate(stager, *item));
        if (node->kind != NODE_DICT) add_item(stager, &values, *item);
    }
    return node->kind == NODE_DICT ? dictionary_of(stager, node->at, values) : bracketed(stager, node, values);
}

static Value *evaluate_comprehension(Stager *stager, const Node *node) {
    Value *generator = stage_generator(stager, node);
    if (!node->op) return generator;
    Values items = stage_items(stager, node->at, generator), pairs = {0};
    if (!node->b) return bracketed(stager, node, items);
    vec_each (pair, items)
        for (int i = 0; i < 2; i++) vec_push(stager->context, &pairs, tilecc_item(*pair, i));
    return dictionary_of(stager, node->at, pairs);
}

// ---- Attributes and subscripts ----

Value *stage_attribute(Stager *stager, Position at, Value *value, const char *name) {
    const Object *object = stage_object_of(stager, value);
    if (object && object->kind == OBJECT_MODULE) return builtin_attribute(stager, at, object->name, name);
    if (tilecc_kind_of(value) == TILECC_TUPLE && (!strcmp(name, "append") || !strcmp(name, "extend")))
        fail(stager->context, at, "a list cannot be changed in a .tile file; use += or a comprehension");
    return stage_checked(stager, tilecc_attribute(stage_builder(stager, at), value, name));
}

static Value *evaluate_slice(Stager *stager, const Node *node) {
    Value *start = evaluate_optional(stager, node->a), *stop = evaluate_optional(stager, node->b);
    Value *step = evaluate_optional(stager, node->c);
    return stage_checked(stager, tilecc_slice(stage_builder(stager, node->at), start, stop, step));
}

// An item that is a variable is read there and then.
Value *stage_index(Stager *stager, Position at, Value *whole, Value *index) {
    tilecc_builder *builder = stage_builder(stager, at);
    Value *part = stage_checked(stager, tilecc_index(builder, whole, index));
    if (tilecc_kind_of(part) != TILECC_VARIABLE) return part;
    return stage_checked(stager, tilecc_index(builder, part, tilecc_int(builder, 0)));
}

static Value *evaluate_index(Stager *stager, const Node *node) {
    Value *whole = stage_evaluate(stager, node->a), *index = stage_evaluate(stager, node->b);
    Value *part = stage_index(stager, node->at, whole, index);
    bool is_copy = node->b->kind == NODE_SLICE && tilecc_kind_of(part) == TILECC_TUPLE;
    if (!is_copy) return part;
    part = stage_tuple(stager, node->at, stage_items(stager, node->at, part));
    return stage_is_list(stager, whole) ? stage_list(stager, part) : part;
}

static Value *evaluate_call(Stager *stager, const Node *node) {
    Value *callee = stage_evaluate(stager, node->a);
    Arguments arguments = stage_arguments(stager, node);
    return stage_call(stager, callee, &arguments);
}

// Unlike an assignment, this adds no statement, unless it stores to a variable. The name is never a comprehension's.
static Value *evaluate_naming(Stager *stager, const Node *node) {
    Value *value = stage_evaluate(stager, node->a);
    Scope *scope = stager->frame->scope;
    while (stager->frame->scope->is_comprehension) stager->frame->scope = stager->frame->scope->outer;
    Value *variable = stage_variable(stager, node->text);
    stage_set(stager, node->text, variable ? stage_bind(stager, node->at, node->text, value, variable) : value);
    value = stage_get(stager, node->at, node->text);
    stager->frame->scope = scope;
    return value;
}

static Value *evaluate_node(Stager *stager, const Node *node) {
    tilecc_builder *builder = stager->builder;
    switch (node->kind) {
    case NODE_NAME: return stage_get(stager, node->at, node->text);
    case NODE_INT: return stage_integer(stager, node->integer);
    case NODE_FLOAT: return tilecc_float(builder, node->real);
    case NODE_STRING: return tilecc_string(builder, node->text);
    case NODE_BOOL: return tilecc_bool(builder, node->integer != 0);
    case NODE_NONE: return tilecc_none(builder);
    case NODE_TUPLE:
    case NODE_DICT: return evaluate_display(stager, node);
    case NODE_COMPREHENSION: return evaluate_comprehension(stager, node);
    case NODE_SLICE: return evaluate_slice(stager, node);
    case NODE_UNARY: return stage_unary(stager, node->at, node->op, stage_evaluate(stager, node->a));
    case NODE_CHAIN: return evaluate_chain(stager, node);
    case NODE_COMPARISON: return evaluate_comparison(stager, node);
    case NODE_LOGIC: return evaluate_logic(stager, node);
    case NODE_CONDITIONAL: return evaluate_conditional(stager, node);
    case NODE_NAMING: return evaluate_naming(stager, node);
    case NODE_LAMBDA: return stage_function(stager, node);
    case NODE_ATTRIBUTE: return stage_attribute(stager, node->at, stage_evaluate(stager, node->a), node->text);
    case NODE_INDEX: return evaluate_index(stager, node);
    case NODE_CALL: return evaluate_call(stager, node);
    case NODE_FORMAT_STRING:
        fail(stager->context, node->at, "an f-string can only be the message of an assert or a raise");
    default: fail(stager->context, node->at, "a starred expression belongs in a tuple or a call");
    }
}

Value *stage_evaluate(Stager *stager, const Node *node) {
    stage_enter(stager, node->at);
    Value *value = stage_checked(stager, evaluate_node(stager, node));
    stager->depth--;
    return stage_latest(stager, value);
}
