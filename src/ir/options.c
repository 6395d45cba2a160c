// The names of the compiler's switches: ours, and TileLang's for the same things.
#include "ir/options.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

#define SWITCH(field) #field, offsetof(Options, field)

static const struct {
    const char *name;
    size_t offset;
} SWITCHES[] = {
    {SWITCH(fast_math)},
    {SWITCH(disable_fma)},
    {SWITCH(block_wide_sync)},
    {SWITCH(disable_tma)},
    {SWITCH(disable_tma_store)},
    {SWITCH(disable_async_copy)},
    {SWITCH(disable_wgmma)},
    {SWITCH(disable_vectorize)},
    {SWITCH(disable_warp_specialization)},
    {SWITCH(disable_shared_reuse)},
    {SWITCH(disable_persistence)},
    {SWITCH(disable_multicast)},
    {SWITCH(disable_overlap)},
    {SWITCH(disable_turns)},
    {SWITCH(disable_loop_splitting)},
    {SWITCH(disable_stream_k)},
    {SWITCH(disable_extra_warps)},
    {SWITCH(disable_extra_stages)},
    {SWITCH(pdl)},
    {SWITCH(disable_pdl)},
};

typedef enum { SAME, OPPOSITE, CLEARS } Sense; // CLEARS: true turns ours off, and false leaves it

// TileLang's options, without their prefix, that stand for one of ours.
static const struct {
    const char *theirs, *ours;
    Sense sense;
} ALIASES[] = {
    {"enable_fast_math", "fast_math", SAME},
    {"disable_fast_math", "fast_math", CLEARS},
    {"disable_thread_storage_sync", "block_wide_sync", SAME},
    {"disable_tma_lower", "disable_tma", SAME},
    {"disable_warp_specialized", "disable_warp_specialization", SAME},
    {"disable_wgmma", "disable_wgmma", SAME},
    {"disable_vectorize", "disable_vectorize", SAME},
    {"disable_shared_memory_reuse", "disable_shared_reuse", SAME},
    {"enable_async_copy", "disable_async_copy", OPPOSITE},
    {"use_async_copy", "disable_async_copy", OPPOSITE},
};

// Those that tune TileLang's own passes, checks and logs, and change no valid kernel's result.
static const char *const IGNORED[] = {
    "add_lower_pass",
    "ast_print_enable",
    "config_index_bitwidth",
    "debug_merge_shared_memory_allocations",
    "disable_buffer_init_check",
    "disable_cse",
    "disable_cse_tir",
    "disable_data_race_check",
    "disable_dynamic_tail_split",
    "disable_loop_unswitching",
    "disable_out_of_bound_warning",
    "disable_prelower_semantic_check",
    "disable_safe_memory_access",
    "disable_safe_memory_legalize",
    "disable_shuffle_elect",
    "disable_storage_rewrite",
    "disable_vectorize_256",
    "dump_ir_dir",
    "dump_ir_path",
    "dynamic_alignment",
    "emit_line_directives",
    "enable_aggressive_shared_memory_merge",
    "enable_auto_schedule",
    "enable_auto_warp_specialization",
    "enable_debug",
    "enable_dump_ir",
    "enable_equiv_terms_in_cse",
    "enable_equiv_terms_in_cse_tir",
    "enable_fp32x2_reduction",
    "enable_lower_ldgstg",
    "enable_lower_ldgstg_predicated",
    "enable_ptxas_verbose_output",
    "enable_reducer_plan_verbose",
    "enable_vectorize_planner_verbose",
    "force_let_inline",
    "if_stmt_binding_inline_replayable_binds",
    "kernels_output_dir",
    "layout_cost_model",
    "layout_visualization_enable",
    "layout_visualization_formats",
    "loop_unswitching_allow_non_trivial_else",
    "merge_static_smem",
    "noalias",
    "pass_profile",
    "pass_profile_threshold_ms",
    "ptxas_register_usage_level",
    "reducer_force_baseline",
    "simplify",
    "storage_rewrite_detect_inplace",
};

// NULL if the name is not TileLang's.
static const char *without_prefix(const char *name) {
    static const char *const PREFIXES[] = {"tl.", "tir.", "tirx.", "cuda.", "TL_", "TIR_", "CUDA_"};
    for (int i = 0; i < COUNT_OF(PREFIXES); i++)
        if (!strncmp(name, PREFIXES[i], strlen(PREFIXES[i]))) return name + strlen(PREFIXES[i]);
    return NULL;
}

static bool *find_switch(Options *options, const char *name) {
    for (int i = 0; i < COUNT_OF(SWITCHES); i++)
        if (!strcmp(SWITCHES[i].name, name)) return (bool *)((char *)options + SWITCHES[i].offset);
    return NULL;
}

static bool parse_flag(Context *context, Position at, const char *name, const char *value) {
    if (!value || !strcmp(value, "1") || !strcasecmp(value, "true")) return true;
    if (!strcmp(value, "0") || !strcasecmp(value, "false") || !strcmp(value, "None")) return false;
    fail(context, at, "the option '%s' is true or false, not '%s'", name, value);
}

// Whether the last of nvcc's flags of that name, if there is one, is given that value.
static bool flag_is(const char *flags, const char *name, const char *value) {
    const char *given = NULL;
    for (const char *found = strstr(flags, name); found; found = strstr(given, name)) given = found + strlen(name);
    return given && !strncmp(given + strspn(given, "= "), value, strlen(value));
}

// Of nvcc's flags only those on floating point could change a result, and the preprocessor's, which go to NVRTC.
// `--prec-div` and `--prec-sqrt` can only allow less accuracy than tilecc gives.
static void set_compile_flags(Context *context, Position at, Options *options, const char *flags) {
    bool is_fast = strstr(flags, "-use_fast_math");
    options->compile_flags = options->compile_flags ? format_string(context, "%s %s", options->compile_flags, flags)
                                                    : copy_string(context, flags);
    options->fast_math |= is_fast;
    options->disable_fma |= flag_is(flags, "-fmad", "false");
    if (flag_is(flags, "-ftz", "true") && !is_fast)
        fail(context, at, "the compile flag '--ftz=true' flushes small floats to zero, and tilecc has no such switch");
}

static bool set_theirs(Context *context, Position at, Options *options, const char *name, const char *value) {
    const char *key = without_prefix(name);
    if (!key) return false;
    if (!strcasecmp(key, "device_compile_flags")) {
        set_compile_flags(context, at, options, value ? value : "");
        return true;
    }
    for (int i = 0; i < COUNT_OF(ALIASES); i++) {
        if (strcasecmp(ALIASES[i].theirs, key) != 0) continue;
        bool flag = parse_flag(context, at, name, value);
        if (flag || ALIASES[i].sense != CLEARS)
            *find_switch(options, ALIASES[i].ours) = flag == (ALIASES[i].sense == SAME);
        return true;
    }
    for (int i = 0; i < COUNT_OF(IGNORED); i++)
        if (!strcasecmp(IGNORED[i], key)) return true;
    return false;
}

void options_set(Context *context, Position at, Options *options, const char *name, const char *value) {
    bool *ours = find_switch(options, name);
    if (ours) {
        *ours = parse_flag(context, at, name, value);
    } else if (!set_theirs(context, at, options, name, value)) {
        Text known = {.context = context};
        for (int i = 0; i < COUNT_OF(SWITCHES); i++) text_printf(&known, "%s, ", SWITCHES[i].name);
        fail(context, at, "there is no option '%s'; tilecc has %sand takes TileLang's pass options", name,
             text_string(&known));
    }
}

const char *options_switch(const Options *options, int index, bool *is_on) {
    if (index >= COUNT_OF(SWITCHES)) return NULL;
    *is_on = *(const bool *)((const char *)options + SWITCHES[index].offset);
    return SWITCHES[index].name;
}
