// Executes statements.
//
// A branch or a loop whose course is known is taken or unrolled here, and a Flow carries its `break`, `continue` and
// `return` outward. The others become the kernel's own.
#include "parse/stage.h"

#include <string.h>

// ---- Assignment ----

Value *stage_bind(Stager *stager, Position at, const char *name, Value *value, Value *previous) {
    if (stage_object_of(stager, value) || (!previous && map_get(&stager->large, value))) return value;
    return stage_checked(stager, tilecc_bind(stage_builder(stager, at), name, value, previous));
}

// A definition replaces the first value that the module gives its name.
static Value *overridden(Stager *stager, const char *name, Value *value) {
    Override *override = stager->frame->scope == stager->module ? map_get(&stager->overrides, name) : NULL;
    if (!override || override->is_assigned) return value;
    override->is_assigned = true;
    return stage_replaced(stager, name, value);
}

static void store(Stager *stager, const Node *target, Value *whole, Value *index, Value *value) {
    stage_check(stager, tilecc_store(stage_builder(stager, target->at), whole, index, value));
}

static void unpack(Stager *stager, const Node *target, Value *value, bool is_new);

// The variables of loops and `with` are new even where the name stood for something assignable.
static void assign_as(Stager *stager, const Node *target, Value *value, bool is_new) {
    if (target->kind == NODE_NAME) {
        Value *previous = is_new ? NULL : stage_variable(stager, target->text);
        if (!is_new) value = overridden(stager, target->text, value);
        stage_set(stager, target->text, stage_bind(stager, target->at, target->text, value, previous));
    } else if (target->kind == NODE_INDEX) {
        Value *whole = stage_evaluate(stager, target->a);
        store(stager, target, whole, stage_evaluate(stager, target->b), value);
    } else {
        unpack(stager, target, value, is_new);
    }
}

static void unpack(Stager *stager, const Node *target, Value *value, bool is_new) {
    int count = target->items.count;
    stage_spend(stager, target->at, count);
    Value **items = NEW_ARRAY(stager->context, Value *, count);
    value = stage_drained(stager, target->at, value);
    stage_check(stager, tilecc_unpack(stage_builder(stager, target->at), value, items, count));
    for (int i = 0; i < count; i++) assign_as(stager, target->items.items[i], items[i], is_new);
}

void stage_assign(Stager *stager, const Node *target, Value *value) {
    assign_as(stager, target, value, true);
}

static void execute_assign(Stager *stager, const Node *node) {
    Value *value = stage_evaluate(stager, node->a);
    if (node->items.count > 1 && tilecc_kind_of(value) == TILECC_EXPRESSION)
        value = stage_bind(stager, node->at, "value", value, NULL);
    vec_each (target, node->items) assign_as(stager, *target, value, false);
}

// `old op= ...`, which changes a list under all its names.
static Value *updated(Stager *stager, const Node *node, Value *old) {
    List *list = map_get(&stager->lists, old);
    Value *operand = stage_operand(stager, node->b, node->op);
    if (!list) return stage_binary(stager, node->at, node->op, old, operand);
    if (list->control < tilecc_builder_control(stager->builder))
        fail(stager->context, node->at,
             "this list is older than the run-time branch or loop, and would be changed just once, while compiling");
    operand = stage_drained(stager, node->at, operand);
    list->latest = stage_binary(stager, node->at, node->op, list->latest, operand);
    map_put(stager->context, &stager->lists, list->latest, list);
    return list->latest;
}

static void execute_update(Stager *stager, const Node *node) {
    const Node *target = node->a;
    if (target->kind == NODE_NAME) {
        Value *value = updated(stager, node, stage_evaluate(stager, target));
        Value *variable = stage_variable(stager, target->text);
        stage_set(stager, target->text, stage_bind(stager, node->at, target->text, value, variable));
        return;
    }
    Value *whole = stage_evaluate(stager, target->a), *index = stage_evaluate(stager, target->b);
    Value *old = stage_index(stager, target->at, whole, index);
    store(stager, target, whole, index, stage_binary(stager, node->at, node->op, old, stage_evaluate(stager, node->b)));
}

// `A: T.Tensor(...)` in the body of an eager function makes its parameter a tensor.
static void execute_annotation(Stager *stager, const Node *node) {
    const char *name = node->a->text;
    Value *value = stager->frame->is_entry ? map_get(&stager->frame->scope->values, name) : NULL;
    const Object *object = value ? stage_object_of(stager, value) : NULL;
    if (!object || object->kind != OBJECT_MISSING) return;
    Value *annotation = stage_evaluate(stager, node->b);
    stage_set(stager, name, stage_parameter(stager, node->at, name, annotation));
}

// ---- Control flow ----

static void close_scope(Stager *stager, const Node *node) {
    stage_check(stager, tilecc_end(stage_builder(stager, node->at)));
}

static Flow execute_if(Stager *stager, const Node *node) {
    Value *condition = stage_evaluate(stager, node->a);
    tilecc_truth truth = stage_truth_of(stager, node->a->at, condition);
    if (truth == TILECC_TRUE) return stage_execute(stager, node->b);
    if (truth == TILECC_FALSE) return node->c ? stage_execute(stager, node->c) : FLOW_ON;
    stage_check(stager, tilecc_begin_if(stage_builder(stager, node->a->at), condition));
    stage_execute(stager, node->b);
    if (node->c) {
        stage_check(stager, tilecc_else(stage_builder(stager, node->at)));
        stage_execute(stager, node->c);
    }
    close_scope(stager, node);
    return FLOW_ON;
}

static Flow execute_body(Stager *stager, const Node *body, LoopState loop) {
    LoopState outer = stager->frame->loop;
    stager->frame->loop = loop;
    Flow flow = stage_execute(stager, body);
    stager->frame->loop = outer;
    return flow;
}

static Flow execute_trip(Stager *stager, const Node *body) {
    return execute_body(stager, body, (LoopState){IN_UNROLLED_LOOP, tilecc_builder_control(stager->builder)});
}

static Flow unroll(Stager *stager, const Node *node, Value *sequence) {
    Iterator *iterator = stage_iterate(stager, node->b->at, sequence);
    for (Value *item; (item = stage_next(stager, node->b->at, iterator));) {
        stage_assign(stager, node->a, item);
        Flow flow = execute_trip(stager, node->c);
        if (flow == FLOW_BREAK) break;
        if (flow == FLOW_RETURN) return flow;
    }
    return FLOW_ON;
}

static bool builds_loops(const Stager *stager) {
    return stager->frame->is_staged && tilecc_builder_depth(stager->builder) > 0 &&
           !tilecc_builder_is_skippable(stager->builder);
}

typedef Vec(tilecc_local *) Locals;

static void find_assigned(Stager *stager, const Node *node, bool is_target, Locals *found) {
    if (!node || node->kind == NODE_DEF || node->kind == NODE_LAMBDA) return;
    bool is_name = node->kind == NODE_NAMING || (node->kind == NODE_NAME && is_target);
    tilecc_local *local = is_name ? map_get(&stager->frame->scope->locals, node->text) : NULL;
    if (local) vec_push(stager->context, found, local);
    bool holds_targets = node->kind == NODE_ASSIGN || (node->kind == NODE_TUPLE && is_target);
    vec_each (item, node->items) find_assigned(stager, *item, holds_targets, found);
    find_assigned(stager, node->a, node->kind == NODE_UPDATE || node->kind == NODE_FOR, found);
    find_assigned(stager, node->b, false, found);
    find_assigned(stager, node->c, false, found);
}

typedef struct {
    Stager *stager;
    const Node *body;
} Attempt;

static void attempt_body(void *data) {
    execute_body(((Attempt *)data)->stager, ((Attempt *)data)->body, (LoopState){IN_KERNEL_LOOP, 0});
}

// Ends a loop of the kernel's, or else says that it must be built again.
static bool is_taken_back(Stager *stager, const Node *node) {
    bool again;
    stage_check(stager, tilecc_end_loop(stage_builder(stager, node->at), &again));
    return again;
}

// Builds the body of the loop that has just begun, and ends it. False if it must be built again.
static bool build_body(Stager *stager, const Node *node, const Node *body) {
    int depth = tilecc_builder_depth(stager->builder) - 1, calls = stager->depth;
    Frame *frame = stager->frame, before = *frame;
    if (context_protect(stager->context, attempt_body, &(Attempt){stager, body})) return !is_taken_back(stager, node);
    if (stager->context->fault.kind != FAULT_SOURCE || stager->steps > STEP_LIMIT) fail_again(stager->context);
    *(stager->frame = frame) = before;
    stager->depth = calls;
    stager->fault_passed = false;
    Locals assigned = {0};
    find_assigned(stager, body, false, &assigned);
    if (!tilecc_retry_loop(stager->builder, depth, assigned.items, assigned.count)) fail_again(stager->context);
    return false;
}

// In a kernel or a macro, `for ... in range(...)` is a loop of the kernel's even when its bounds are constants.
static Value *evaluate_loop(Stager *stager, const Node *node) {
    if (node->kind != NODE_CALL) return stage_evaluate(stager, node);
    Value *callee = stage_evaluate(stager, node->a);
    Arguments arguments = stage_arguments(stager, node);
    const Object *object = stage_object_of(stager, callee);
    if (builds_loops(stager) && object && object->builtin == builtin_range)
        return stage_call_language(stager, "serial", &arguments);
    return stage_call(stager, callee, &arguments);
}

static Flow execute_for(Stager *stager, const Node *node) {
    Value *loop = evaluate_loop(stager, node->b);
    if (stage_is_iterable(stager, loop)) return unroll(stager, node, loop);
    stage_known(stager, node->b->at, loop);
    do {
        Value *indices = stage_checked(stager, tilecc_begin_for(stage_builder(stager, node->b->at), loop));
        stage_assign(stager, node->a, indices);
    } while (!build_body(stager, node, node->c));
    return FLOW_ON;
}

// Whether a `break` or a `continue` in the statement belongs to the loop around it.
static bool has_jump(const Node *node) {
    if (!node) return false;
    if (node->kind == NODE_IF || node->kind == NODE_WITH) return has_jump(node->b) || has_jump(node->c);
    for (int i = 0; node->kind == NODE_BLOCK && i < node->items.count; i++)
        if (has_jump(node->items.items[i])) return true;
    return node->kind == NODE_BREAK || node->kind == NODE_CONTINUE;
}

// Builds the rest of a `while` as a loop of the kernel's, and gives TILECC_RUN_TIME. But a condition that is known only
// gives its truth, unless it is a constant that was written as true, or the body may jump.
static tilecc_truth build_while(Stager *stager, const Node *node) {
    bool stays_open = node->a->kind == NODE_BOOL || node->a->kind == NODE_INT || has_jump(node->b);
    tilecc_truth truth;
    do {
        stage_check(stager, tilecc_begin_while(stage_builder(stager, node->at)));
        Value *condition = stage_evaluate(stager, node->a);
        truth = stage_truth_of(stager, node->a->at, condition);
        if (truth == TILECC_TRUE && stays_open) truth = TILECC_RUN_TIME;
        if (truth != TILECC_RUN_TIME) condition = tilecc_bool(stager->builder, false);
        stage_check(stager, tilecc_while_condition(stage_builder(stager, node->a->at), condition));
    } while (truth == TILECC_RUN_TIME ? !build_body(stager, node, node->b) : is_taken_back(stager, node));
    return truth;
}

static Flow execute_while(Stager *stager, const Node *node) {
    while (builds_loops(stager) ? build_while(stager, node) == TILECC_TRUE
                                : stage_truth(stager, node->a->at, stage_evaluate(stager, node->a))) {
        Flow flow = execute_trip(stager, node->b);
        if (flow == FLOW_BREAK) break;
        if (flow == FLOW_RETURN) return flow;
    }
    return FLOW_ON;
}

static Flow execute_with(Stager *stager, const Node *node) {
    Value *frame = stage_evaluate(stager, node->b);
    Value *received = stage_checked(stager, tilecc_begin_with(stage_builder(stager, node->b->at), frame));
    if (node->a) stage_assign(stager, node->a, received);
    Flow flow = stage_execute(stager, node->c);
    close_scope(stager, node);
    return flow;
}

static Flow execute_jump(Stager *stager, const Node *node) {
    LoopState loop = stager->frame->loop;
    bool breaks = node->kind == NODE_BREAK;
    const char *word = breaks ? "break" : "continue";
    if (loop.kind == IN_NO_LOOP) fail(stager->context, node->at, "'%s' is outside any loop", word);
    if (loop.kind == IN_KERNEL_LOOP) {
        stage_check(stager, (breaks ? tilecc_break : tilecc_continue)(stage_builder(stager, node->at)));
        return FLOW_ON;
    }
    if (loop.control != tilecc_builder_control(stager->builder))
        fail(stager->context, node->at,
             "this loop is unrolled while compiling, so its '%s' cannot depend on a run-time value; use T.serial",
             word);
    return breaks ? FLOW_BREAK : FLOW_CONTINUE;
}

static Flow execute_return(Stager *stager, const Node *node) {
    if (stager->frame->control != tilecc_builder_control(stager->builder)) {
        if (!stager->frame->is_entry || node->a)
            fail(stager->context, node->at,
                 "'return' cannot leave a run-time branch or loop; assign a name, and return it afterwards");
        stage_call_language(stager, "thread_return", &(Arguments){.at = node->at});
        return FLOW_ON;
    }
    stager->frame->result = node->a ? stage_evaluate(stager, node->a) : NULL;
    stage_builder(stager, node->at);
    return FLOW_RETURN;
}

// ---- The rest ----

static Value *message_value(Stager *stager, const Node *node) {
    if (!node) return stage_checked(stager, tilecc_none(stager->builder));
    if (node->kind == NODE_FORMAT_STRING) return stage_checked(stager, tilecc_string(stager->builder, node->text));
    return stage_evaluate(stager, node);
}

static void execute_assert(Stager *stager, const Node *node) {
    Value *condition = stage_evaluate(stager, node->a);
    if (stage_truth_of(stager, node->a->at, condition) == TILECC_TRUE) return;
    Value *message = message_value(stager, node->b);
    stage_check(stager, tilecc_assert(stage_builder(stager, node->at), condition, message));
}

static _Noreturn void execute_raise(Stager *stager, const Node *node) {
    const Node *what = node->a;
    bool has_message = what->kind == NODE_CALL && what->items.count && what->items.items[0]->kind != NODE_KEYWORD;
    const char *text = has_message ? tilecc_as_string(message_value(stager, what->items.items[0])) : NULL;
    fail(stager->context, node->at, "%s", text ? text : "the file raises an exception here");
}

static void execute_import(Stager *stager, const Node *node) {
    size_t length = strcspn(node->text, ".");
    Value *value = builtin_module(stager, names_intern(stager->context, stager->names, node->text, length));
    for (const char *part = node->text + length; *part; part += length) {
        length = strcspn(++part, ".");
        value = stage_attribute(stager, node->at, value, names_intern(stager->context, stager->names, part, length));
    }
    stage_set(stager, node->a->text, value);
}

static Flow execute_block(Stager *stager, const Node *block) {
    vec_each (statement, block->items) {
        Flow flow = stage_execute(stager, *statement);
        if (flow != FLOW_ON) return flow;
    }
    return FLOW_ON;
}

static Flow execute_node(Stager *stager, const Node *node) {
    switch (node->kind) {
    case NODE_BLOCK: return execute_block(stager, node);
    case NODE_IF: return execute_if(stager, node);
    case NODE_FOR: return execute_for(stager, node);
    case NODE_WHILE: return execute_while(stager, node);
    case NODE_BREAK:
    case NODE_CONTINUE: return execute_jump(stager, node);
    case NODE_RETURN: return execute_return(stager, node);
    case NODE_RAISE: execute_raise(stager, node);
    case NODE_ASSIGN: execute_assign(stager, node); break;
    case NODE_UPDATE: execute_update(stager, node); break;
    case NODE_ANNOTATION: execute_annotation(stager, node); break;
    case NODE_WITH: return execute_with(stager, node);
    case NODE_DEF: stage_set(stager, node->text, stage_function(stager, node)); break;
    case NODE_ASSERT: execute_assert(stager, node); break;
    case NODE_IMPORT: execute_import(stager, node); break;
    default: stage_evaluate(stager, node->a);
    }
    return FLOW_ON;
}

Flow stage_execute(Stager *stager, const Node *node) {
    stage_enter(stager, node->at);
    Flow flow = execute_node(stager, node);
    stager->depth--;
    return flow;
}
