// Writes a program as C: the PTX of its best and its most general variant, and a function that chooses between them.
//
// The function keeps a launch's values in `v`, by slot, as launch.c does. Users' names appear only in the header, and
// only as identifiers made safe for C and C++.
#include "runtime/export.h"

#include "base/integer.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

// The text of cuda_abi.h and export_support.h.
static const unsigned char SUPPORT[] = {
#include "export_support.inc"
    0};

typedef struct {
    Context *context;
    Program *program;
    const char *name;
    const Variant *variants[2];
    int variant_count;
    Text text;
} Exporter;

#define EMIT(...) text_printf(&exporter->text, __VA_ARGS__)

// ---- Names, types and formulas ----

static bool is_reserved(Context *context, const char *name) {
    static const char WORDS[] =
        " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const "
        "consteval constexpr "
        "constinit continue decltype default delete do double else enum errno explicit export extern false float for "
        "friend goto if inline int linux long main mutable namespace new noexcept not not_eq NULL nullptr operator or "
        "or_eq private "
        "protected public register requires restrict return short signed sizeof static stream struct switch template "
        "this throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile while xor "
        "xor_eq ";
    size_t length = strlen(name);
    return strstr(WORDS, format_string(context, " %s ", name)) || (length > 2 && !strcmp(name + length - 2, "_t"));
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static const char *identifier(Context *context, const char *name) {
    char *safe = (char *)format_string(context, "%s%s", is_letter(*name) ? "" : "x", name);
    for (char *at = safe; *at; at++)
        if (!is_letter(*at) && (*at < '0' || *at > '9')) *at = '_';
    return is_reserved(context, safe) ? format_string(context, "%s_", safe) : safe;
}

static const char *c_type(Context *context, const Slot *slot) {
    const char *scalar =
        slot->type == TYPE_BOOL  ? "bool"
        : slot->type == TYPE_F64 ? "double"
        : dtype_is_float(slot->type) && slot->bits == 32
            ? "float"
            : format_string(context, "%sint%d_t", dtype_is_signed(slot->type) ? "" : "u", (int)max64(slot->bits, 8));
    if (!slot->rank) return format_string(context, "%s ", scalar);
    bool is_opaque = slot->bits < 8 || (dtype_is_float(slot->type) && slot->bits < 32);
    return format_string(context, "%s%s *", slot->is_written ? "" : "const ", is_opaque ? "void" : scalar);
}

static const char *c_formula(Context *context, const Formula *formula) {
    static const char *const PATTERNS[FORMULA_COUNT][4] = {
        [FORMULA_ADD] = {"(", " + "},
        [FORMULA_MULTIPLY] = {"(", " * "},
        [FORMULA_FLOOR_DIVIDE] = {"tcc_floor_divide(", ", "},
        [FORMULA_FLOOR_MODULO] = {"tcc_floor_modulo(", ", "},
        [FORMULA_DIVIDE] = {"tcc_divide(", ", "},
        [FORMULA_MODULO] = {"tcc_modulo(", ", "},
        [FORMULA_MIN] = {"tcc_min(", ", "},
        [FORMULA_MAX] = {"tcc_max(", ", "},
        [FORMULA_AND] = {"(", " & "},
        [FORMULA_OR] = {"(", " | "},
        [FORMULA_XOR] = {"(", " ^ "},
        [FORMULA_SHIFT_LEFT] = {"(int64_t)((uint64_t)", " << "},
        [FORMULA_SHIFT_RIGHT] = {"((int64_t)", " >> "},
        [FORMULA_EQUAL] = {"(int64_t)(", " == "},
        [FORMULA_LESS] = {"(int64_t)(", " < "},
        [FORMULA_SELECT] = {"(int64_t)(0 != ", " ? ", " : "},
    };
    if (formula->op == FORMULA_CONSTANT) return format_string(context, "%" PRId64, formula->value);
    if (formula->op == FORMULA_SLOT) return format_string(context, "v[%d]", (int)formula->value);
    Text text = {.context = context};
    for (int i = 0; i < 3 && formula->operands[i]; i++)
        text_printf(&text, "%s%s", PATTERNS[formula->op][i], c_formula(context, formula->operands[i]));
    return format_string(context, "%s)", text_string(&text));
}

static bool is_passed(const Program *program, int slot) {
    return slot >= program->parameter_count || program->slots[slot].argument >= 0;
}

// ---- The header ----

// As EOF, SIZE_MAX and complex.h's I are.
static bool may_be_macro(const char *name) {
    size_t capitals = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return !name[capitals] && (capitals >= 3 || !strcmp(name, "I"));
}

static const char *parameter_name(Exporter *exporter, const char **names, int index) {
    const char *name = identifier(exporter->context, exporter->program->slots[index].name);
    if (may_be_macro(name)) name = format_string(exporter->context, "%s_", name);
    for (int i = 0; i < index; i++) {
        if (strcmp(names[i], name) != 0) continue;
        name = format_string(exporter->context, "%s_", name);
        i = -1;
    }
    return name;
}

static void describe_extents(Exporter *exporter, const char *heading, const Extent *extents, int rank) {
    EMIT("%s (", heading);
    for (int dim = 0; dim < rank; dim++) {
        EMIT("%s", dim ? ", " : "");
        for (const char *at = extents[dim].text; *at; at++)
            EMIT("%c", *at < ' ' || *at > '~' || *at == '\\' ? '_' : *at);
    }
    EMIT(")");
}

static void write_header(Exporter *exporter) {
    const Program *program = exporter->program;
    const char **names = NEW_ARRAY(exporter->context, const char *, program->slot_count);
    EMIT("// Generated by tilecc for %s.\n#ifndef TILECC_EXPORTED_%s\n#define TILECC_EXPORTED_%s\n\n",
         program->target->name, exporter->name, exporter->name);
    EMIT("#include <stdbool.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    EMIT("// Launches in `stream`, a CUstream or cudaStream_t of the thread's current context. Returns 0 or a "
         "CUresult: 1 for\n"
         "// arguments that the kernel cannot take, 100 if there is no driver or GPU. Tensors are in GPU memory.\n");
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = &program->slots[i];
        names[i] = parameter_name(exporter, names, i);
        if (!is_passed(program, i)) continue;
        EMIT("//   %s: %s", names[i], dtype_name(slot->type));
        if (slot->rank) describe_extents(exporter, ", shape", slot->shape, slot->rank);
        if (slot->rank) describe_extents(exporter, ", strides", slot->strides, slot->rank);
        if (slot->is_output && slot->is_sum) EMIT(", cleared first");
        EMIT("%s\n", !slot->rank && dtype_is_float(slot->type) && slot->bits < 32 ? ", as its bits" : "");
    }
    EMIT("int %s(", exporter->name);
    for (int i = 0; i < program->slot_count; i++)
        if (is_passed(program, i)) EMIT("%s%s, ", c_type(exporter->context, &program->slots[i]), names[i]);
    EMIT("void *stream);\n\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}

// ---- A variant ----

static void write_ptx(Exporter *exporter, const char *ptx) {
    EMIT("    \"");
    for (const unsigned char *at = (const unsigned char *)ptx; *at; at++) {
        if (*at == '\n')
            EMIT("\\n%s", at[1] ? "\"\n    \"" : "");
        else if (*at == '\t')
            EMIT("\\t");
        else if (*at < ' ' || *at > '~' || strchr("\"\\?", *at))
            EMIT("\\%03o", *at);
        else
            text_append(&exporter->text, (const char *)at, 1);
    }
    EMIT("\",\n");
}

static void write_tables(Exporter *exporter, const Variant *variant, int number) {
    EMIT("\nstatic const TccEntry tcc_entries_%d[] = {\n", number);
    for (const Stage *stage = variant->stages; stage < variant->stages + variant->stage_count; stage++)
        EMIT("    {\"%s\", {%d, %d, %d}, %d, %d, %d, %d, %d},\n", stage->name, stage->cluster[0], stage->cluster[1],
             stage->cluster[2], stage->threads, stage->shared_bytes, stage->persistent, stage->cooperative,
             stage->overlaps);
    EMIT("};\n\nstatic TccVariant tcc_variant_%d = {\n", number);
    write_ptx(exporter, variant->ptx);
    EMIT("    tcc_entries_%d, %d, NULL};\n", number, variant->stage_count);
}

static void write_formulas(Exporter *exporter, const char *prefix, const Formula *const *formulas, int count) {
    for (int i = 0; i < count; i++) EMIT("%s%s%s", i ? ", " : "", prefix, c_formula(exporter->context, formulas[i]));
}

static void write_map(Exporter *exporter, const MapRecipe *recipe, int index) {
    const TensorMapFields *map = &recipe->fields;
    EMIT("    if (!tcc_encode(&maps[%d], v[%d], (TccMapFields){%d, %d, %d, %d, %d, %d, %d, %d,\n            {", index,
         recipe->slot, map->type, map->rank, tensor_map_type_bits(map->type),
         tensor_map_enumerator(map->interleave, 16), tensor_map_enumerator(map->swizzle, 32),
         tensor_map_enumerator(map->l2_promotion, 64), map->nan_fill, map->im2col);
    write_formulas(exporter, "(uint64_t)", recipe->sizes, map->rank);
    EMIT("}, {%s", map->rank == 1 ? "0" : "");
    write_formulas(exporter, "(uint64_t)", recipe->strides, map->rank - 1);
    for (int i = 0; i < TENSOR_MAP_RANK; i++) EMIT("%s%d", i ? ", " : "},\n            {", (int)map->box[i]);
    for (int i = 0; i < TENSOR_MAP_RANK; i++) EMIT("%s%d", i ? ", " : "}, {", (int)map->element_strides[i]);
    for (int i = 0; i < TENSOR_MAP_RANK - 2; i++) EMIT("%s%d", i ? ", " : "}, {", map->lower_corner[i]);
    for (int i = 0; i < TENSOR_MAP_RANK - 2; i++) EMIT("%s%d", i ? ", " : "}, {", map->upper_corner[i]);
    EMIT("}}))\n        return false;\n");
}

static void write_stage(Exporter *exporter, const Variant *variant, int number, int index) {
    const Stage *stage = &variant->stages[index];
    int offered = exporter->program->slot_count;
    EMIT("    v[%d] = tcc_offer(call, &tcc_variant_%d, %d, ", offered, number, index);
    write_formulas(exporter, "", stage->grid, 3);
    EMIT(");\n");
    for (int i = 0; i < stage->derived_count; i++)
        EMIT("    v[%d] = %s;\n", offered + 1 + i, c_formula(exporter->context, stage->derived[i]));
    if (stage->blocks)
        EMIT("    if (v[%d] > 0 && v[%d] <= INT32_MAX) v[%d] = %s;\n", offered, offered, offered,
             c_formula(exporter->context, stage->blocks));
    EMIT("    tcc_launch(call, &tcc_variant_%d, %d, v[%d], ", number, index, offered);
    write_formulas(exporter, "", stage->grid + 1, 2);
    EMIT(",\n               (void *[]){");
    for (const Passed *passed = stage->passed; passed < stage->passed + stage->passed_count; passed++) {
        if (passed->kind == PASS_SLOT || passed->kind == PASS_MAP)
            EMIT("&%s[%d], ", passed->kind == PASS_SLOT ? "v" : "maps", passed->index);
        else if (passed->kind == PASS_MESSAGES)
            EMIT("&(int64_t){0}, ");
        else
            EMIT("&%s, ", passed->kind == PASS_COUNTERS  ? "counters"
                          : passed->kind == PASS_SCRATCH ? "scratch"
                                                         : "messages");
    }
    EMIT("NULL});\n");
}

static void write_variant(Exporter *exporter, int number) {
    const Variant *variant = exporter->variants[number];
    write_tables(exporter, variant, number);
    EMIT("\n// False, with nothing launched, if a tensor map is refused.\nstatic bool tcc_run_%d(TccCall *call, "
         "int64_t *v) {\n    (void)v;\n",
         number);
    if (variant->map_count) EMIT("    TccMap maps[%d];\n", variant->map_count);
    for (int i = 0; i < variant->map_count; i++) write_map(exporter, &variant->maps[i], i);
    EMIT("    tcc_load(call, &tcc_variant_%d);\n", number);
    if (variant->counter_bytes)
        EMIT("    int64_t counters = tcc_reserve(call, %d);\n    tcc_clear(call, counters, %d);\n",
             variant->counter_bytes, variant->counter_bytes);
    if (variant->scratch_bytes) EMIT("    int64_t scratch = tcc_reserve(call, %zu);\n", variant->scratch_bytes);
    if (variant->message_count)
        EMIT("    int64_t messages = tcc_reserve(call, %zu);\n    tcc_clear(call, messages, 8);\n",
             LOG_WORDS * sizeof(uint64_t));
    for (int i = 0; i < variant->stage_count; i++) write_stage(exporter, variant, number, i);
    EMIT("    return true;\n}\n");
}

// ---- The launch function ----

static bool is_used_tensor(const Program *program, int slot) {
    return program->slots[slot].rank && program->slots[slot].is_used;
}

static void write_conditions(Exporter *exporter, const Assumed *assumed) {
    const Program *program = exporter->program;
    for (int i = 0; i < program->slot_count; i++) {
        if (assumed->divisors[i] > 1 && program->slots[i].is_used)
            EMIT(" && v[%d] %% %d == 0", i, assumed->divisors[i]);
        if (!is_used_tensor(program, i)) continue;
        if (!assumed->empty) EMIT(" && bytes[%d]", i);
        for (int other = 0; other < i && !assumed->overlapping; other++)
            if (is_used_tensor(program, other) && (program->slots[i].is_written || program->slots[other].is_written))
                EMIT("\n        && tcc_apart(v, bytes, %d, %d)", other, i);
    }
}

static void write_value(Exporter *exporter, int index) {
    const Slot *slot = &exporter->program->slots[index];
    if (slot->rank)
        EMIT("    v[%d] = (int64_t)(uintptr_t)p%d;\n", index, index);
    else if (dtype_is_float(slot->type))
        EMIT("    memcpy(&v[%d], &p%d, sizeof p%d);\n", index, index, index);
    else
        EMIT("    v[%d] = (int64_t)p%d;\n", index, index);
    if (index >= exporter->program->parameter_count) EMIT("    if (p%d < 0) return CUDA_ERROR_INVALID_VALUE;\n", index);
}

static void write_extents(Exporter *exporter, const Slot *slot) {
    EMIT("%d, (const int64_t[]){", slot->rank);
    for (int dim = 0; dim < slot->rank; dim++)
        EMIT("%s%s, %s", dim ? ", " : "", c_formula(exporter->context, slot->shape[dim].formula),
             c_formula(exporter->context, slot->strides[dim].formula));
    EMIT("}");
}

static void write_tensor(Exporter *exporter, int index) {
    const Slot *slot = &exporter->program->slots[index];
    EMIT("    bytes[%d] = tcc_bytes(%d, ", index, slot->bits);
    write_extents(exporter, slot);
    EMIT(");\n");
    if (slot->argument < 0) {
        EMIT("    v[%d] = tcc_reserve(&call, bytes[%d]);\n", index, index);
        return;
    }
    EMIT("    if (bytes[%d] && (!v[%d] || v[%d] %% %d", index, index, index, (int)max64(slot->bits / 8, 1));
    if (slot->is_written && !slot->is_sum) {
        EMIT(" || tcc_overlaps_itself(");
        write_extents(exporter, slot);
        EMIT(")");
    }
    EMIT("))\n        return tcc_end(&call, false);\n");
}

// Outputs and workspaces that the kernel only adds to start as zeros, even if the grid is empty.
static void write_clearing(Exporter *exporter) {
    for (int i = 0; i < exporter->program->parameter_count; i++) {
        const Slot *slot = &exporter->program->slots[i];
        if (slot->is_sum && (slot->is_output || slot->argument < 0))
            EMIT("    if (bytes[%d]) tcc_clear(&call, v[%d], (size_t)bytes[%d]);\n", i, i, i);
    }
}

static void write_function(Exporter *exporter) {
    const Program *program = exporter->program;
    EMIT("\nint %s(", exporter->name);
    for (int i = 0; i < program->slot_count; i++)
        if (is_passed(program, i)) EMIT("%sp%d, ", c_type(exporter->context, &program->slots[i]), i);
    EMIT("void *stream) {\n    int64_t v[%d] = {0}, bytes[%d] = {0};\n    (void)bytes;\n",
         program->slot_count + DERIVED_SLOTS, program->slot_count + 1);
    for (int i = 0; i < program->slot_count; i++)
        if (is_passed(program, i)) write_value(exporter, i);
    EMIT("    CUdeviceptr temporaries[%d];\n    TccCall call = {.stream = stream, .temporaries = temporaries};\n    "
         "tcc_begin(&call);\n",
         program->parameter_count + 2);
    for (int i = 0; i < program->parameter_count; i++)
        if (is_used_tensor(program, i)) write_tensor(exporter, i);
    write_clearing(exporter);
    EMIT("    bool ran = call.status || (true");
    for (int i = 0; i < 3 * program->kernel_count; i++)
        EMIT("%s%s <= 0%s", i % 3 ? " || " : " && (", c_formula(exporter->context, program->grids[i]),
             i % 3 == 2 ? ")" : "");
    EMIT(");\n");
    if (program->outgrowth->op != FORMULA_CONSTANT)
        EMIT("    if (!ran && %s) return tcc_end(&call, false);\n", c_formula(exporter->context, program->outgrowth));
    for (int i = 0; i < program->requirement_count; i++)
        EMIT("    if (!ran && !%s) return tcc_end(&call, false);\n",
             c_formula(exporter->context, program->requirements[i].formula));
    for (int i = 0; i < exporter->variant_count; i++) {
        EMIT("    if (!ran");
        write_conditions(exporter, &exporter->variants[i]->assumed);
        EMIT(")\n        ran = tcc_run_%d(&call, v);\n", i);
    }
    EMIT("    return tcc_end(&call, ran);\n}\n");
}

static void add_general_variant(void *data) {
    Exporter *exporter = data;
    Assumed worst;
    program_worst_case(exporter->program, &worst);
    exporter->variants[1] = program_variant(exporter->context, exporter->program, &worst);
    exporter->variant_count = 2;
}

Exported export_program(Context *context, Program *program, const char *stem) {
    Exporter exporter = {context, program, identifier(context, stem), {program->variants}, 1, {.context = context}};
    for (const char *at = stem; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("\"\\'", *at))
            fail_as(context, FAULT_VALUE, NOWHERE,
                    "C cannot include a header whose name has quotes, backslashes or control characters");
    // A kernel that asks for TMA by name has no general variant, and refuses the arguments that would need one.
    if (!context_protect(context, add_general_variant, &exporter) && context->fault.kind != FAULT_SOURCE)
        fail_again(context);

    write_header(&exporter);
    const char *header = text_string(&exporter.text);
    exporter.text = (Text){.context = context};
    text_printf(&exporter.text,
                "// Generated by tilecc for %s. Link with -ldl -lpthread where the C library keeps those "
                "apart.\n#include \"%s.h\"\n\n%s",
                program->target->name, stem, (const char *)SUPPORT);
    for (int i = 0; i < exporter.variant_count; i++) write_variant(&exporter, i);
    write_function(&exporter);
    return (Exported){text_string(&exporter.text), header};
}
