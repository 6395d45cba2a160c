// The top level of a PTX module. Bodies are decoded last, when every function and variable is known.
#include "base/text.h"
#include "sim/isa/isa.h"
#include "sim/read/decoder.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    SimKernel *kernel;
    const PtxToken *parameters, *body;
} Entry;

typedef struct {
    const char *text;
    Context context;
    Decoder decoder;
    Vec(Entry) entries;
    Vec(SharedBuffer) buffers; // declared since the last entry
} ModuleReader;

static void read_buffer_line(ModuleReader *reader, const char *text) {
    Context *lasting = &reader->decoder.module->context;
    unsigned long numbers[3];
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        const char *start = text;
        numbers[i] = strtoul(start, (char **)&text, 10);
        if (text == start || numbers[i] > INT32_MAX)
            sim_syntax_error(&reader->decoder.cursor, "a tilecc.buffer line needs an id, an offset, a size and a name");
    }
    const char *name = copy_string(lasting, text + strspn(text, " "));
    SharedBuffer buffer = {name, (int)numbers[0], (uint32_t)numbers[1], (uint32_t)numbers[2], false};
    vec_each (other, reader->buffers)
        if (other->offset < buffer.offset + buffer.bytes && buffer.offset < other->offset + other->bytes)
            other->overlaps = buffer.overlaps = true;
    vec_push(lasting, &reader->buffers, buffer);
}

static const PtxToken *skip_optional(Cursor *cursor, int open, int close) {
    const PtxToken *start = cursor->at;
    if (start->kind != open) return NULL;
    sim_skip_brackets(cursor, open, close);
    return start;
}

static void read_tuning_directive(Cursor *cursor, SimKernel *kernel) {
    const char *directive = sim_expect(cursor, TOKEN_DIRECTIVE)->name->text;
    uint32_t values[3] = {1, 1, 1};
    for (int i = 0; i < 3 && cursor->at->kind == TOKEN_INTEGER; i++) {
        values[i] = sim_expect_count(cursor);
        sim_accept(cursor, ',');
    }
    if (!strcmp(directive, ".pragma") && sim_accept(cursor, TOKEN_STRING)) sim_expect(cursor, ';');
    if (!strcmp(directive, ".maxntid") || !strcmp(directive, ".reqntid"))
        kernel->max_threads = values[0] * values[1] * values[2];
    if (!strcmp(directive, ".reqntid")) memcpy(kernel->required_block, values, sizeof values);
    if (!strcmp(directive, ".reqnctapercluster")) memcpy(kernel->required_cluster, values, sizeof values);
    if (!strcmp(directive, ".maxnreg")) kernel->max_registers = values[0];
    if (!strcmp(directive, ".minnctapersm")) kernel->min_blocks = values[0];
}

static void read_entry(ModuleReader *reader) {
    Cursor *cursor = &reader->decoder.cursor;
    Context *lasting = &reader->decoder.module->context;
    SimKernel *kernel = NEW(lasting, SimKernel);
    kernel->name = copy_string(lasting, sim_expect(cursor, TOKEN_WORD)->name->text);
    Entry entry = {kernel, skip_optional(cursor, '(', ')'), NULL};
    while (cursor->at->kind == TOKEN_DIRECTIVE) read_tuning_directive(cursor, kernel);
    if (sim_accept(cursor, ';')) return;
    entry.body = cursor->at;
    sim_skip_brackets(cursor, '{', '}');
    kernel->buffers.items = reader->buffers.items;
    kernel->buffers.count = reader->buffers.count;
    vec_each (buffer, kernel->buffers) kernel->has_overlaps |= buffer->overlaps;
    memset(&reader->buffers, 0, sizeof reader->buffers);
    vec_push(&reader->context, &reader->entries, entry);
}

static void read_function(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    const PtxToken *results = skip_optional(cursor, '(', ')');
    Symbol *function = sim_declare(decoder, sim_expect(cursor, TOKEN_WORD)->name, SYMBOL_FUNCTION, 0);
    function->results = results;
    function->parameters = skip_optional(cursor, '(', ')');
    while (sim_accept(cursor, TOKEN_DIRECTIVE)) sim_accept(cursor, TOKEN_INTEGER);
    function->body = skip_optional(cursor, '{', '}');
    if (!function->body) sim_expect(cursor, ';');
}

static void read_file_line(Decoder *decoder) {
    Context *lasting = &decoder->module->context;
    int index = (int)sim_expect_count(&decoder->cursor);
    const char *name = copy_string(lasting, sim_expect(&decoder->cursor, TOKEN_STRING)->name->text);
    vec_push(lasting, &decoder->module->files, (SourceFile){index, name});
    sim_skip_line(&decoder->cursor);
}

static void read_declaration(ModuleReader *reader) {
    Decoder *decoder = &reader->decoder;
    Cursor *cursor = &decoder->cursor;
    bool external = sim_accept_directive(cursor, ".extern");
    while (sim_accept_directive(cursor, ".visible") || sim_accept_directive(cursor, ".weak")) continue;
    if (sim_accept_directive(cursor, ".entry")) {
        read_entry(reader);
    } else if (sim_accept_directive(cursor, ".func")) {
        read_function(decoder);
    } else if (sim_accept_directive(cursor, ".shared")) {
        sim_declare_variable(decoder, sim_parse_variable(cursor), SPACE_SHARED,
                             external ? PRESET_DYNAMIC_SHARED : PRESET_SHARED);
        sim_expect(cursor, ';');
    } else if (sim_accept_directive(cursor, ".global") || sim_accept_directive(cursor, ".const")) {
        sim_parse_module_variable(decoder, cursor->at[-1].name->text[1] == 'c');
    } else {
        sim_syntax_error(cursor, "expected a declaration");
    }
}

static void read_top_level(ModuleReader *reader) {
    Cursor *cursor = &reader->decoder.cursor;
    if (sim_accept(cursor, TOKEN_BUFFER_LINE)) {
        read_buffer_line(reader, cursor->at[-1].name->text);
    } else if (sim_accept_directive(cursor, ".version") || sim_accept_directive(cursor, ".pragma")) {
        sim_skip_line(cursor);
    } else if (sim_accept_directive(cursor, ".target")) {
        const char *target = sim_expect(cursor, TOKEN_WORD)->name->text;
        reader->decoder.module->architecture = (int)strtol(target + strcspn(target, "0123456789"), NULL, 10);
        sim_skip_line(cursor);
    } else if (sim_accept_directive(cursor, ".address_size")) {
        if (sim_expect_count(cursor) != 64) sim_syntax_error(cursor, "only 64-bit addresses are supported");
    } else if (sim_accept_directive(cursor, ".file")) {
        read_file_line(&reader->decoder);
    } else if (sim_accept_directive(cursor, ".section")) {
        sim_accept(cursor, TOKEN_DIRECTIVE);
        sim_skip_brackets(cursor, '{', '}');
    } else if (!sim_accept(cursor, TOKEN_BUFFER_NOTE) && !sim_accept(cursor, TOKEN_PLACEHOLDER)) {
        read_declaration(reader);
    }
}

static void declare_parameters(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    Context *lasting = &decoder->module->context;
    sim_expect(cursor, '(');
    while (!sim_accept(cursor, ')')) {
        if (decoder->kernel->parameters.count) sim_expect(cursor, ',');
        if (!sim_accept_directive(cursor, ".param")) sim_syntax_error(cursor, "expected .param");
        const Symbol *symbol =
            sim_declare_variable(decoder, sim_parse_variable(cursor), SPACE_PARAMETER, PRESET_PARAMETER);
        vec_push(lasting, &decoder->kernel->parameters,
                 (KernelParameter){copy_string(lasting, symbol->name->text), (uint32_t)symbol->offset,
                                   (uint32_t)symbol->bytes});
    }
}

static void decode_entry(const Decoder *outer, const Entry *entry) {
    Decoder decoder = {
        .cursor = outer->cursor, .module = outer->module, .kernel = entry->kernel, .serial = outer->serial};
    Context *lasting = &outer->module->context;
    SimKernel *kernel = entry->kernel;
    kernel->static_shared_end = SHARED_START;
    kernel->dynamic_alignment = 16;
    sim_preset(&decoder, PRESET_CONSTANT, 0, 64);
    decoder.cursor.at = entry->parameters;
    if (entry->parameters) declare_parameters(&decoder);
    decoder.cursor.at = entry->body;
    sim_decode_block(&decoder);
    sim_close_scope(&decoder, 0);

    Provenance end = {"ret", decoder.cursor.at[-1].line, decoder.file, decoder.line, {NULL}};
    decoder.from = duplicate(lasting, &end, sizeof end);
    decoder.guard = -1;
    sim_emit(&decoder, sim_exit, 0, 0, NULL);
    vec_each (jump, decoder.jumps) decoder.code.items[jump->instruction].target = jump->label->target;
    kernel->code_count = decoder.code.count;
    kernel->code = duplicate(lasting, decoder.code.items, sizeof(Instruction) * (size_t)decoder.code.count);
    kernel->written_parameters = sim_find_written_parameters(decoder.cursor.context, kernel);
    vec_push(lasting, &outer->module->kernels, kernel);
}

static void read_module(void *data) {
    ModuleReader *reader = data;
    reader->decoder.module->context.escape = reader->context.escape;
    reader->decoder.cursor = (Cursor){&reader->context, sim_tokenize(&reader->context, reader->text)};
    while (reader->decoder.cursor.at->kind != TOKEN_END) read_top_level(reader);
    vec_each (entry, reader->entries) decode_entry(&reader->decoder, entry);
}

tilecc_sim_module *tilecc_sim_parse(const char *ptx, tilecc_sim_error *error) {
    tilecc_sim_module *module = calloc(1, sizeof *module);
    ModuleReader reader = {.text = ptx, .decoder.module = module};
    bool parsed = module && context_protect(&reader.context, read_module, &reader);
    context_release(&reader.context);
    if (parsed) return module;

    const Fault *fault = &reader.context.fault;
    *error = (tilecc_sim_error){TILECC_SIM_NO_MEMORY, "out of memory"};
    if (fault->kind != FAULT_NONE && fault->kind != FAULT_MEMORY) {
        error->status = TILECC_SIM_INVALID;
        snprintf(error->message, sizeof error->message, "ptx:%d: %.1900s", fault->at.line, fault->message);
    }
    tilecc_sim_free(module);
    return NULL;
}

void tilecc_sim_free(tilecc_sim_module *module) {
    if (module) context_release(&module->context);
    free(module);
}
