// Splices a call of the user's C++ into per-thread code.
//
// The call is wrapped in a kernel of its own, whose inputs and outputs are marks in inline assembly:
//
//     asm("mov.b32 %0, TILECC_IN_3;" : "=r"(x));  y = f(x);  asm volatile("mov.b32 TILECC_OUT_4, %0;" :: "r"(y));
//
// NVRTC inlines and optimises it, and that kernel's body, with our operands in place of the marks, is the instruction.
// A local array goes in and out whole, word by word, so it stays in registers on both sides.
#include "lower/snippet.h"

#include "base/text.h"
#include "lower/nvrtc.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LOCAL_WORDS = 1024 };

struct CompiledSnippet {
    const char *source, *ptx;
};

// The names that TileLang gives its snippets.
static const char PRELUDE[] =
    "typedef unsigned char uchar, uint8_t; typedef unsigned short ushort, uint16_t; typedef unsigned uint, uint32_t;\n"
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t;\n"
    "typedef long long int64_t; typedef unsigned long long uint64_t;\n"
    "#define TL_DEVICE __forceinline__ __device__\n"
    "struct tilecc_map { const void *at; template <class M> TL_DEVICE operator const M &() { return *(const M *)at; } "
    "};\n"
    "template <class To, class From> TL_DEVICE To tilecc_bits(From from) {\n"
    "    To to{}; memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from); return to;\n"
    "}\n";

// Each is slow to read, so it is included only if the text has one of its words.
static const struct {
    const char *words[2], *text;
} HEADERS[] = {
    {{"half", "fp16"},
     "#include <cuda_fp16.h>\ntypedef __half half_t;\n"
     "TL_DEVICE unsigned __pack_half2(half_t a, half_t b) { return __half_as_ushort(a) | __half_as_ushort(b) << 16; "
     "}\n"},
    {{"bfloat", "bf16"}, "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 bfloat16_t;\n"},
    {{"CUtensorMap", "CUtensorMap"}, "typedef struct CUtensorMap_st CUtensorMap;\n"},
    {{"fp8", "fp8"}, "#include <cuda_fp8.h>\ntypedef __nv_fp8_e4m3 fp8_e4_t;\ntypedef __nv_fp8_e5m2 fp8_e5_t;\n"},
};

static const char *c_type(DType type) {
    static const char *const NAMES[TYPE_COUNT] = {
        [TYPE_BOOL] = "bool",    [TYPE_I4] = "int8_t",   [TYPE_I8] = "int8_t",       [TYPE_I16] = "int16_t",
        [TYPE_U16] = "uint16_t", [TYPE_I32] = "int32_t", [TYPE_U32] = "uint32_t",    [TYPE_I64] = "int64_t",
        [TYPE_U64] = "uint64_t", [TYPE_F16] = "half_t",  [TYPE_BF16] = "bfloat16_t", [TYPE_F32] = "float",
        [TYPE_TF32] = "float",   [TYPE_F64] = "double",  [TYPE_E4M3] = "fp8_e4_t",   [TYPE_E5M2] = "fp8_e5_t",
    };
    return NAMES[type] ? NAMES[type] : "uint8_t";
}

// ---- The wrapper ----

typedef struct {
    Ir *ir;
    Module *module;
    Text before, arguments, after;
    Vec(Operand) operands; // by the number in a mark
} Wrapper;

static int register_bits(DType type) {
    return dtype_bits(type) < 16 ? 16 : dtype_bits(type);
}

static char constraint(int bits) {
    return bits == 16 ? 'h' : bits == 32 ? 'r' : 'l';
}

// Gives C++ for the value, as `type`.
static const char *pass_in(Wrapper *wrapper, Expr *value, const char *type) {
    Context *context = wrapper->ir->context;
    if (value->type == TYPE_BOOL) value = expr_cast(wrapper->ir, TYPE_U16, value);
    int bits = register_bits(value->type), mark = wrapper->operands.count;
    if (expr_is_const(value))
        return format_string(context, "tilecc_bits<%s>(%" PRIu64 "ull)", type,
                             scalar_to_bits(value->type, value->value));
    vec_push(context, &wrapper->operands, (Operand){OPERAND_REGISTER, value});
    text_printf(&wrapper->before, "uint%d_t in%d; asm(\"mov.b%d %%0, TILECC_IN_%d;\" : \"=%c\"(in%d));\n", bits, mark,
                bits, mark, constraint(bits), mark);
    return format_string(context, "tilecc_bits<%s>(in%d)", type, mark);
}

static void pass_out(Wrapper *wrapper, Expr *target, DType type, const char *value) {
    int bits = register_bits(type);
    const char *extended = dtype_is_float(type) ? format_string(wrapper->ir->context, "tilecc_bits<uint%d_t>", bits)
                                                : format_string(wrapper->ir->context, "(uint%d_t)", bits);
    text_printf(&wrapper->after, "asm volatile(\"mov.b%d TILECC_OUT_%d, %%0;\" :: \"%c\"(%s(%s)));\n", bits,
                wrapper->operands.count, constraint(bits), extended, value);
    vec_push(wrapper->ir->context, &wrapper->operands, (Operand){OPERAND_WRITTEN, target});
}

static void pass_array(Wrapper *wrapper, const Snippet *snippet, int number) {
    Ir *ir = wrapper->ir;
    Buffer *local = snippet->arguments.items[number].local;
    int64_t words = buffer_elements(local);
    if (words > MAX_LOCAL_WORDS)
        fail(ir->context, snippet->at, "'%s' is too large to pass to %s: the limit is %d words", local->name,
             snippet->name, MAX_LOCAL_WORDS);
    text_printf(&wrapper->before, "alignas(16) %s array%d[%d];\n", c_type(local->type), number, (int)words);
    for (int i = 0; i < words; i++) {
        Expr *index = expr_int(ir, i);
        const char *element = format_string(ir->context, "array%d[%d]", number, i);
        const char *value = pass_in(wrapper, expr_load(ir, local, &index), c_type(local->type));
        text_printf(&wrapper->before, "%s = %s;\n", element, value);
        pass_out(wrapper, expr_address(ir, local, &index), local->type, element);
    }
}

static void pass_argument(Wrapper *wrapper, const Snippet *snippet, int number) {
    const SnippetArgument *all = snippet->arguments.items, *argument = &all[number];
    const char *type = argument->is_map ? "tilecc_map" : c_type(argument->type);
    if (number) text_add(&wrapper->arguments, ", ");
    if (!argument->local) {
        if (argument->is_pointer) type = format_string(wrapper->ir->context, "%s *", type);
        text_add(&wrapper->arguments, pass_in(wrapper, argument->value, type));
        return;
    }
    int first = 0; // to point into this array
    while (!all[first].local || buffer_root(all[first].local) != buffer_root(argument->local)) first++;
    if (first == number) pass_array(wrapper, snippet, number);
    const char *offset = pass_in(wrapper, expr_cast(wrapper->ir, TYPE_I32, argument->value), "int");
    text_printf(&wrapper->arguments, "(%s *)((char *)array%d + %s)", type, first, offset);
}

static const char *wrapper_source(Wrapper *wrapper, const Function *function, const Snippet *snippet) {
    Context *context = wrapper->ir->context;
    Text text = {.context = context}, whole = {.context = context};
    for (int i = 0; i < snippet->arguments.count; i++) pass_argument(wrapper, snippet, i);
    DType type = snippet->result ? snippet->result->expr->type : TYPE_VOID;
    if (type) pass_out(wrapper, snippet->result->expr, type, "result");
    vec_each (source, function->sources) text_printf(&text, "#line 1 \"source.cu\"\n%s\n", *source);
    const char *call = format_string(context, "%s(%s)", snippet->name, text_string(&wrapper->arguments));
    // Programs give a dtype to functions that return nothing, too.
    if (type)
        call = format_string(context, "%s result = tilecc_result<%s>([&] { return %s; }, 0)", c_type(type),
                             c_type(type), call);
    text_printf(
        &text,
        "#line 1 \"the call\"\n"
        "template <class T, class F> TL_DEVICE auto tilecc_result(F f, int) -> decltype(T(f())) { return T(f()); }\n"
        "template <class T, class F> TL_DEVICE T tilecc_result(F f, long) { f(); return T(); }\n"
        "extern \"C\" __global__ void tilecc_snippet() {\n%s%s;\n%s}\n",
        text_string(&wrapper->before), call, text_string(&wrapper->after));
    text_add(&whole, PRELUDE);
    for (int i = 0; i < COUNT_OF(HEADERS); i++)
        if (strstr(text.data, HEADERS[i].words[0]) || strstr(text.data, HEADERS[i].words[1]))
            text_add(&whole, HEADERS[i].text);
    text_add(&whole, text.data);
    return text_string(&whole);
}

// ---- From the wrapper's PTX to an instruction ----

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

// One that NVRTC declared, such as %rd4 or %p<2>, and which might hide one of ours.
static bool is_virtual_register(const char *text) {
    size_t letters = strspn(text + 1, "rdsfp");
    return *text == '%' && letters && letters <= 2 &&
           (isdigit((unsigned char)text[1 + letters]) || text[1 + letters] == '<');
}

// Outputs go to registers of the snippet's own, since an operand may be both written and read.
static void splice_line(const Wrapper *wrapper, const char *line, const char *end, Text *code,
                        Instruction *instruction) {
    for (const char *at = line; at < end && !starts_with(at, "//"); at++) {
        char *after;
        if (starts_with(at, "TILECC_IN_")) {
            long mark = strtol(at + strlen("TILECC_IN_"), &after, 10);
            ENSURE(code->context, instruction && mark >= 0 && mark < wrapper->operands.count);
            vec_push(code->context, &instruction->operands, wrapper->operands.items[mark]);
            text_add(code, "$");
            at = after - 1;
        } else if (starts_with(at, "ret;") && (at == line || isspace((unsigned char)at[-1]))) {
            text_add(code, "bra TILECC_DONE;");
            at += strlen("ret;") - 1;
        } else {
            text_append(code, *at == '$' ? "L" : *at == '\t' ? " " : at, 1);
            if (is_virtual_register(at)) text_add(code, "x");
        }
    }
    text_add(code, "\n");
}

static void add_table(const Wrapper *wrapper, const char *line, const char *end) {
    Text table = {.context = wrapper->ir->context};
    splice_line(wrapper, line, end, &table, NULL);
    vec_each (known, wrapper->module->tables)
        if (!strcmp(*known, table.data)) return;
    vec_push(table.context, &wrapper->module->tables, table.data);
}

// Only tables may stand beside the wrapper.
static void splice(const Wrapper *wrapper, const Snippet *snippet, const char *ptx, Text *code,
                   Instruction *instruction) {
    const char *entry = strstr(ptx, ".entry tilecc_snippet"), *body = entry ? strchr(entry, '{') : NULL;
    ENSURE(code->context, body);
    if (strstr(ptx, ".func") || strstr(ptx, ".shared .align"))
        fail(code->context, snippet->at,
             "%s must inline whole, so it cannot recurse, call printf or declare shared memory", snippet->name);
    const char *last = strrchr(body, '}');
    for (const char *line = ptx, *end; line < last; line = end + 1) {
        end = line + strcspn(line, "\n");
        line += strspn(line, " \t");
        bool is_table = starts_with(line, ".global") || starts_with(line, ".const");
        bool is_code = line > body && line < last && line < end && !starts_with(line, "//");
        if (is_table)
            add_table(wrapper, line, end);
        else if (is_code)
            splice_line(wrapper, line, end, code, instruction);
    }
}

static const char *compiled(Context *context, const Target *target, const Snippet *snippet, const char *source,
                            SnippetCache *cache) {
    vec_each (known, *cache)
        if (!strcmp(known->source, source)) return known->ptx;
    vec_push(context, cache,
             (struct CompiledSnippet){source, nvrtc_compile(context, snippet->at, target, snippet->name, source,
                                                            snippet->fuses, snippet->flags)});
    return vec_last(*cache).ptx;
}

Instruction snippet_instruction(Ir *ir, Module *module, const Target *target, const Snippet *snippet,
                                SnippetCache *cache) {
    Text code = {.context = ir->context}, results = code;
    Wrapper wrapper = {ir, module, code, code, code, {0}};
    const char *ptx =
        compiled(ir->context, target, snippet, wrapper_source(&wrapper, module->function, snippet), cache);
    Instruction instruction = {0};
    text_add(&code, "{\n");
    for (int mark = 0; mark < wrapper.operands.count; mark++) {
        const Expr *target_of = wrapper.operands.items[mark].expr;
        if (wrapper.operands.items[mark].role != OPERAND_WRITTEN) continue;
        DType type = target_of->op == EXPR_ADDRESS ? target_of->buffer->type : target_of->type;
        text_printf(&code, ".reg .b%d TILECC_OUT_%d;\n", register_bits(type), mark);
        if (type == TYPE_BOOL)
            text_printf(&results, "setp.ne.b16 $, TILECC_OUT_%d, 0;\n", mark);
        else
            text_printf(&results, "mov.b%d $, TILECC_OUT_%d;\n", register_bits(type), mark);
    }
    splice(&wrapper, snippet, ptx, &code, &instruction);
    vec_each (operand, wrapper.operands)
        if (operand->role == OPERAND_WRITTEN) vec_push(ir->context, &instruction.operands, *operand);
    text_printf(&code, "TILECC_DONE:\n%s}", text_string(&results));
    instruction.text = text_string(&code);
    return instruction;
}
