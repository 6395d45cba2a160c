// Splices a call of the user's C++ into per-thread code.
//
// The call is wrapped in a kernel of its own, whose inputs and outputs are marks in inline assembly:
//
//     asm("mov.b32 %0, TILECC_IN_3;" : "=r"(x));  y = f(x);  asm volatile("mov.b32 TILECC_OUT_4, %0;" :: "r"(y));
//
// NVRTC inlines and optimises it, and that kernel's body, with our operands in place of the marks, is the instruction.
// A local array or a thread's part of a fragment goes in and out whole, word by word, so it stays in registers on both
// sides. NVRTC sees which memory each pointer is in and how it is aligned, so it compiles the function as nvcc would.
#include "lower/snippet.h"

#include "base/integer.h"
#include "base/text.h"
#include "lower/cxx.h"
#include "lower/in_flight.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LOCAL_WORDS = 1024 };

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
    Text before, after;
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
        fail(ir->context, snippet->stmt->at, "'%s' is too large to pass to %s: the limit is %d words", local->name,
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

static const char *pass_registers(Wrapper *wrapper, const Snippet *snippet, int number) {
    const SnippetArgument *all = snippet->arguments.items, *argument = &all[number];
    int first = 0; // to point into this array
    while (!all[first].local || buffer_root(all[first].local) != buffer_root(argument->local)) first++;
    if (first == number) pass_array(wrapper, snippet, number);
    return format_string(wrapper->ir->context, "((char *)array%d + %s)", first,
                         pass_in(wrapper, expr_cast(wrapper->ir, TYPE_I32, argument->value), "int"));
}

static const char *pass_shared(Wrapper *wrapper, Expr *bytes) {
    return format_string(wrapper->ir->context, "(" SHARED_SYMBOL " + (%s & ~%du))", pass_in(wrapper, bytes, "uint32_t"),
                         (int)gcd64(bytes->divisor, 1024) - 1);
}

static const char *pass_argument(Wrapper *wrapper, const Snippet *snippet, int number) {
    Context *context = wrapper->ir->context;
    const SnippetArgument *argument = &snippet->arguments.items[number];
    const char *type = c_type(argument->type);
    Expr *value = argument->value;
    switch (argument->passing) {
    case PASS_SCALAR: return pass_in(wrapper, value, type);
    case PASS_MAP: return pass_in(wrapper, value, "tilecc_map");
    case PASS_GLOBAL:
        return format_string(context, "(%s *)__cvta_global_to_generic(%s)", type, pass_in(wrapper, value, "uint64_t"));
    case PASS_SHARED: return format_string(context, "(%s *)%s", type, pass_shared(wrapper, value));
    case PASS_BARRIERS: return format_string(context, "(tilecc_barrier *)%s", pass_shared(wrapper, value));
    case PASS_BARRIER: return format_string(context, "*(tilecc_barrier *)%s", pass_shared(wrapper, value));
    default: return format_string(context, "(%s *)%s", type, pass_registers(wrapper, snippet, number));
    }
}

static const char *wrapper_body(Wrapper *wrapper, const Snippet *snippet) {
    Context *context = wrapper->ir->context;
    Text arguments = {.context = context};
    for (int i = 0; i < snippet->arguments.count; i++)
        text_printf(&arguments, "%s%s", i ? ", " : "", pass_argument(wrapper, snippet, i));
    DType type = snippet->result ? snippet->result->expr->type : TYPE_VOID;
    if (type) pass_out(wrapper, snippet->result->expr, type, "result");
    const char *call = format_string(context, "%s(%s)", snippet->name, text_string(&arguments));
    // Programs give a dtype to functions that return nothing, too.
    if (type)
        call = format_string(context, "%s result = tilecc_result<%s>([&] { return %s; }, 0)", c_type(type),
                             c_type(type), call);
    return format_string(context, "%s%s;\n%s", text_string(&wrapper->before), call, text_string(&wrapper->after));
}

// ---- From the wrapper's PTX to an instruction ----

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

static const char *line_end(const char *line) {
    return line + strcspn(line, "\n");
}

static bool is_table(const char *line) {
    return starts_with(line, ".global") || starts_with(line, ".const");
}

static const char *next_line(const char *line) {
    return line_end(line) + strspn(line_end(line), " \t\n");
}

// The names in operands and in tables' values, each once and between spaces.
static const char *names_read(Context *context, const char *ptx) {
    Text names = {.context = context};
    text_add(&names, " ");
    for (const char *line = ptx; *line; line = next_line(line)) {
        const char *end = line_end(line);
        for (const char *at = line + strcspn(line, is_table(line) ? "=\n" : " \t\n"); at < end; at++) {
            int length = (int)strcspn(at, " \t\n,;+=()[]{}");
            const char *name = isalpha((unsigned char)*at) || *at == '_' || *at == '$'
                                   ? format_string(context, " %.*s ", length, at)
                                   : NULL;
            if (name && !strstr(names.data, name)) text_add(&names, name + 1);
            at += length;
        }
    }
    return names.data;
}

// CuTe's headers declare thousands of constants that nothing reads.
static void add_tables(const Wrapper *wrapper, const char *ptx) {
    Context *context = wrapper->ir->context;
    const char *read = names_read(context, ptx);
    for (const char *line = ptx; *line; line = next_line(line)) {
        if (!is_table(line)) continue;
        const char *end = line + strcspn(line, "[=;\n"), *name;
        while (end[-1] == ' ') end--;
        for (name = end; name > line && name[-1] != ' ';) name--;
        if (strstr(read, format_string(context, " %.*s ", (int)(end - name), name)))
            add_table(wrapper, line, line_end(line));
    }
}

// Inline PTX has braces of its own.
static const char *closing_brace(Context *context, const char *at) {
    for (int depth = 0;; at++) {
        if (starts_with(at, "//")) at = line_end(at);
        ENSURE(context, *at);
        depth += (*at == '{') - (*at == '}');
        if (!depth) return at;
    }
}

static void splice(const Wrapper *wrapper, const char *body, Text *code, Instruction *instruction) {
    for (const char *line = next_line(body); *line; line = next_line(line))
        if (!starts_with(line, "//")) splice_line(wrapper, line, line_end(line), code, instruction);
}

static Instruction instruction_of(const Wrapper *wrapper, const Wrapped *call) {
    Context *context = wrapper->ir->context;
    Text code = {.context = context}, results = code;
    Instruction instruction = {0};
    const char *body =
        format_string(context, "%.*s", (int)(closing_brace(context, call->code) - call->code), call->code);
    body = accumulate_in_place(context, body, wrapper->operands.items, wrapper->operands.count);
    text_add(&code, "{\n");
    for (int mark = 0; mark < wrapper->operands.count; mark++) {
        const Expr *target_of = wrapper->operands.items[mark].expr;
        if (wrapper->operands.items[mark].role != OPERAND_WRITTEN) continue;
        DType type = target_of->op == EXPR_ADDRESS ? target_of->buffer->type : target_of->type;
        text_printf(&code, ".reg .b%d TILECC_OUT_%d;\n", register_bits(type), mark);
        if (type == TYPE_BOOL)
            text_printf(&results, "setp.ne.b16 $, TILECC_OUT_%d, 0;\n", mark);
        else
            text_printf(&results, "mov.b%d $, TILECC_OUT_%d;\n", register_bits(type), mark);
    }
    splice(wrapper, body, &code, &instruction);
    vec_each (operand, wrapper->operands)
        if (operand->role == OPERAND_WRITTEN) vec_push(context, &instruction.operands, *operand);
    text_printf(&code, "TILECC_DONE:\n%s}", text_string(&results));
    instruction.text = text_string(&code);
    return instruction;
}

void splice_snippets(Ir *ir, Module *module, const Target *target, Snippets snippets) {
    Wrapper *wrappers = NEW_ARRAY(ir->context, Wrapper, snippets.count);
    Wrapped *calls = NEW_ARRAY(ir->context, Wrapped, snippets.count);
    for (int i = 0; i < snippets.count; i++) {
        const Snippet *snippet = &snippets.items[i];
        wrappers[i] = (Wrapper){ir, module, .before.context = ir->context, .after.context = ir->context};
        calls[i] = (Wrapped){snippet->stmt->at, snippet->name, .body = wrapper_body(&wrappers[i], snippet)};
    }
    compile_wrapped(ir->context, module->function, target, calls, snippets.count);
    for (int i = 0; i < snippets.count; i++) {
        if (!i || calls[i].ptx != calls[i - 1].ptx) add_tables(&wrappers[i], calls[i].ptx);
        snippets.items[i].stmt->instruction = instruction_of(&wrappers[i], &calls[i]);
    }
}
