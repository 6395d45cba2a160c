// Finds a file's kernel, runs the module around it, and then the kernel's own function.
#include "parse/stage.h"

#include "base/text.h"

#include <string.h>

static bool has_prim_func(const Node *function) {
    vec_each (statement, function->a->items)
        if ((*statement)->kind == NODE_DEF && (*statement)->op == ROLE_PRIM_FUNC) return true;
    return false;
}

static bool has_kernel(const Node *function) {
    vec_each (statement, function->a->items) {
        const Node *frame = (*statement)->kind == NODE_WITH ? (*statement)->b : NULL;
        if (frame && frame->kind == NODE_CALL && frame->a->kind == NODE_ATTRIBUTE && strstr(frame->a->text, "Kernel"))
            return true;
    }
    return false;
}

// A decorated function is preferred to one that only looks like a kernel.
static int claim_to_be_entry(const Node *node) {
    if (node->kind != NODE_DEF || node->op == ROLE_MACRO) return 0;
    return node->op != ROLE_HELPER ? 2 : has_prim_func(node) || has_kernel(node);
}

static const Node *find_entry(Context *context, const ParseRequest *request, const Node *module) {
    int best = 1, count = 0;
    vec_each (node, module->items) best = claim_to_be_entry(*node) > best ? claim_to_be_entry(*node) : best;
    const Node *entry = NULL;
    Text names = {.context = context};
    vec_each (node, module->items) {
        if (claim_to_be_entry(*node) < (request->function ? 1 : best)) continue;
        text_printf(&names, count++ ? ", %s" : "%s", (*node)->text);
        if (!request->function || !strcmp(request->function, (*node)->text)) entry = *node;
    }
    Position at = {request->file, 0, 0};
    if (!count) fail(context, at, "there is no kernel here: no function is marked @T.prim_func or @tilecc.jit");
    if (!entry)
        fail_as(context, FAULT_VALUE, at, "there is no kernel '%s' here, only %s", request->function, names.data);
    if (count > 1 && !request->function)
        fail_as(context, FAULT_VALUE, at, "there are several kernels here; choose one by name: %s", names.data);
    return entry;
}

static void add_overrides(Stager *stager, const ParseRequest *request) {
    for (int i = 0; i < request->definition_count; i++) {
        Override *override = NEW(stager->context, Override);
        override->definition = &request->definitions[i];
        map_put(stager->context, &stager->overrides, stage_name(stager, override->definition->name), override);
    }
}

static void check_overrides_used(Stager *stager, const ParseRequest *request) {
    for (int i = 0; i < request->definition_count; i++) {
        const char *name = stage_name(stager, request->definitions[i].name);
        const Override *override = map_get(&stager->overrides, name);
        if (!override->is_used)
            fail_as(stager->context, FAULT_VALUE, (Position){request->file, 0, 0},
                    "there is no constant '%s' here to define", name);
    }
}

void parse_tile(Context *context, const ParseRequest *request, tilecc_builder **builder) {
    *builder = NULL;
    Stager *stager = NEW(context, Stager);
    stager->context = context;
    stager->names = NEW(context, Names);
    const Node *module = parse_module(context, stager->names, request->file, request->source);
    const Node *entry = find_entry(context, request, module);
    *builder = stager->builder = tilecc_builder_new(entry->text);
    if (!*builder) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory");
    stage_builder(stager, entry->at);

    add_overrides(stager, request);
    stager->module = stage_scope(stager, NULL);
    stager->frame = NEW(context, Frame);
    stager->frame->scope = stager->module;
    if (stage_execute(stager, module) == FLOW_RETURN) fail(context, stager->at, "'return' is outside any function");

    const Object *function = stage_object_of(stager, stage_get(stager, entry->at, entry->text));
    if (!function || function->node != entry)
        fail(context, entry->at, "the name '%s' is later given to something else", entry->text);
    stage_entry(stager, function);
    check_overrides_used(stager, request);
    stage_check(stager, tilecc_builder_finish(stage_builder(stager, entry->at)));
}
