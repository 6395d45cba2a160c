// The arguments of a kernel's decorator, as in `@tilecc.jit(pass_configs={...})`.
#include "parse/stage.h"

#include "base/text.h"

#include <string.h>

static void set_option(Stager *stager, Position at, const char *name, Value *value) {
    Value *key = tilecc_string(stager->builder, name);
    Value *options = stage_checked(stager, tilecc_dict(stage_builder(stager, at), &key, &value, 1));
    stage_call_language(stager, "annotate_pass_configs", &(Arguments){.at = at, .values = {&options, 1, 1}});
}

static void add_flags(Stager *stager, Position at, Text *flags, Value *given) {
    if (tilecc_kind_of(given) == TILECC_NONE) return;
    Values words = tilecc_kind_of(given) == TILECC_STRING ? (Values){&given, 1, 1} : stage_items(stager, at, given);
    vec_each (word, words) {
        if (tilecc_kind_of(*word) != TILECC_STRING)
            fail(stager->context, at, "a compile flag is a string, not %s", stage_describe(stager, *word));
        text_printf(flags, " %s", tilecc_as_string(*word));
    }
}

// A key is a string, or a name such as `tilecc.PassConfigKey.TL_DISABLE_WGMMA`.
static void set_pass_configs(Stager *stager, Position at, Text *flags, Value *configs) {
    if (tilecc_kind_of(configs) == TILECC_NONE) return;
    if (tilecc_kind_of(configs) != TILECC_DICT)
        fail(stager->context, at, "pass_configs is a dict, not %s", stage_describe(stager, configs));
    for (int i = 0; i < tilecc_length(configs); i += 2) {
        Value *key = tilecc_item(configs, i), *value = tilecc_item(configs, i + 1);
        const Object *object = stage_object_of(stager, key);
        const char *name = object && strchr(object->name, '.') ? strrchr(object->name, '.') + 1 : tilecc_as_string(key);
        if (!name) fail(stager->context, at, "%s names no option", stage_describe(stager, key));
        if (!strcmp(name, "TL_DEVICE_COMPILE_FLAGS") || !strcmp(name, "tl.device_compile_flags"))
            add_flags(stager, at, flags, value);
        else
            set_option(stager, at, name, value);
    }
}

// These say how Python calls the kernel, and mean nothing to the kernel itself.
static bool is_for_python(const char *keyword) {
    static const char *const KEYWORDS[] = {"target",          "target_host", "execution_backend", "verbose",
                                           "debug_root_path", "private",     "check_well_formed"};
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (!strcmp(keyword, KEYWORDS[i])) return true;
    return false;
}

void stage_outputs(Stager *stager, Position at, Value *given) {
    if (tilecc_kind_of(given) == TILECC_NONE) return;
    Values indices = tilecc_kind_of(given) == TILECC_INT ? (Values){&given, 1, 1} : stage_items(stager, at, given);
    vec_each (item, indices) {
        int64_t index;
        if (!tilecc_as_int(*item, &index) || index != (int)index)
            fail(stager->context, at, "out_idx lists the numbers of parameters, not %s", stage_describe(stager, *item));
        stage_check(stager, tilecc_list_output(stage_builder(stager, at), (int)index));
    }
}

Value *stage_options(Stager *stager, const Object *function) {
    Value *outputs = NULL;
    const Node *call = function->node->b;
    Text flags = {.context = stager->context};
    vec_each (slot, call->items) {
        const Node *argument = *slot;
        if (argument->kind != NODE_KEYWORD || !argument->text)
            fail(stager->context, argument->at, "in a .tile file, a decorator's options are given by keyword");
        if (!strcmp(argument->text, "pass_configs"))
            set_pass_configs(stager, argument->at, &flags, stage_evaluate(stager, argument->a));
        else if (!strcmp(argument->text, "compile_flags"))
            add_flags(stager, argument->at, &flags, stage_evaluate(stager, argument->a));
        else if (!strcmp(argument->text, "out_idx"))
            outputs = stage_evaluate(stager, argument->a);
        else if (!is_for_python(argument->text))
            fail(stager->context, argument->at, "the decorator has no option '%s'", argument->text);
    }
    if (flags.length)
        set_option(stager, call->at, "tl.device_compile_flags",
                   tilecc_string(stager->builder, text_string(&flags) + 1));
    return outputs;
}
