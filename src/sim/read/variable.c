// Declarations of variables, and the initial values of those that belong to the module.
#include "base/integer.h"
#include "base/text.h"
#include "sim/read/decoder.h"

enum { MAX_LOCAL_BYTES = 512 * 1024, MAX_PARAMETER_BYTES = 32764 };

static uint64_t checked_product(Cursor *cursor, uint64_t bytes, uint32_t count) {
    if (bytes * count > INT32_MAX) sim_syntax_error(cursor, "a variable is too large");
    return bytes * count;
}

VariableHead sim_parse_variable(Cursor *cursor) {
    VariableHead head = {0};
    uint32_t width = 1;
    bool pointer = false; // after .ptr, a space and an alignment describe what it points at
    while (sim_accept(cursor, TOKEN_DIRECTIVE)) {
        const char *word = cursor->at[-1].name->text + 1;
        if (!strcmp(word, "align")) {
            uint32_t alignment = sim_expect_count(cursor);
            if (!pointer) head.alignment = alignment;
        } else if (!strcmp(word, "v2") || !strcmp(word, "v4")) {
            width = (uint32_t)(word[1] - '0');
        } else if (sim_type_named(word)) {
            head.type = sim_type_named(word);
        } else if (!strcmp(word, "ptr")) {
            pointer = true;
        } else if (!pointer) {
            sim_syntax_error(cursor, ".%s is not supported in a declaration", word);
        }
    }
    if (type_bits(head.type) < 8) sim_syntax_error(cursor, "expected a type");
    head.name = sim_expect(cursor, TOKEN_WORD)->name;
    head.bytes = (uint64_t)type_bits(head.type) / 8 * width;
    if (!head.alignment) head.alignment = (uint32_t)head.bytes;
    if (!is_power_of_two(head.alignment) || head.alignment > 65536)
        sim_syntax_error(cursor, "the alignment is not valid");
    while (sim_accept(cursor, '[')) {
        head.bytes = checked_product(cursor, head.bytes, cursor->at->kind == ']' ? 0 : sim_expect_count(cursor));
        sim_expect(cursor, ']');
    }
    return head;
}

static uint64_t place(Decoder *decoder, uint32_t *used, VariableHead head, uint32_t limit) {
    uint64_t offset = (uint64_t)round_up(*used, head.alignment);
    if (offset + head.bytes > limit) sim_syntax_error(&decoder->cursor, "there is no room for %s", head.name->text);
    *used = (uint32_t)(offset + head.bytes);
    return offset;
}

Symbol *sim_declare_variable(Decoder *decoder, VariableHead head, Space space, PresetKind base) {
    Symbol *symbol = sim_declare(decoder, head.name, SYMBOL_VARIABLE, 0);
    symbol->space = space;
    symbol->base = base;
    symbol->bytes = head.bytes;
    symbol->alignment = head.alignment;
    if (space == SPACE_LOCAL) symbol->offset = place(decoder, &decoder->kernel->local_bytes, head, MAX_LOCAL_BYTES);
    if (space == SPACE_PARAMETER)
        symbol->offset = place(decoder, &decoder->kernel->parameter_bytes, head, MAX_PARAMETER_BYTES);
    return symbol;
}

// `name`, or `generic(name)`, with an offset.
static void parse_initial_address(Decoder *decoder, size_t at) {
    Cursor *cursor = &decoder->cursor;
    const Name *name = sim_expect(cursor, TOKEN_WORD)->name;
    if (sim_accept(cursor, '(')) {
        name = sim_expect(cursor, TOKEN_WORD)->name;
        sim_expect(cursor, ')');
    }
    if (!name->symbol || (name->symbol->space != SPACE_GLOBAL && name->symbol->space != SPACE_CONSTANT))
        sim_syntax_error(cursor, "the address of %s is not supported as an initial value", name->text);
    size_t target = name->symbol->offset + (sim_accept(cursor, '+') ? sim_expect_count(cursor) : 0);
    vec_push(&decoder->module->context, &decoder->module->relocations, (Relocation){at, target});
}

static uint64_t parse_initial_number(Cursor *cursor, PtxType type) {
    bool negative = sim_accept(cursor, '-');
    const PtxToken *token = cursor->at;
    if (!sim_accept(cursor, TOKEN_SINGLE) && !sim_accept(cursor, TOKEN_DOUBLE)) {
        uint64_t integer = sim_expect(cursor, TOKEN_INTEGER)->bits;
        return negative ? 0 - integer : integer;
    }
    PtxType written = token->kind == TOKEN_SINGLE ? PTX_F32 : PTX_F64;
    uint64_t bits = token->bits ^ (uint64_t)negative << (type_bits(written) - 1);
    return type == written || (type != PTX_F32 && type != PTX_F64)
               ? bits
               : sim_encode(type, sim_decode(written, bits), ROUND_EVEN, false);
}

static Text parse_initializer(Decoder *decoder, PtxType type, size_t offset) {
    Cursor *cursor = &decoder->cursor;
    Text bytes = {.context = &decoder->module->context};
    do {
        while (sim_accept(cursor, '{')) continue;
        uint64_t value[2] = {0};
        if (cursor->at->kind == TOKEN_WORD && type_bits(type) == 64)
            parse_initial_address(decoder, offset + bytes.length);
        else
            value[0] = parse_initial_number(cursor, type);
        text_append(&bytes, (const char *)value, (size_t)type_bits(type) / 8);
        while (sim_accept(cursor, '}')) continue;
    } while (sim_accept(cursor, ','));
    return bytes;
}

void sim_parse_module_variable(Decoder *decoder, bool constant) {
    enum { GAP = 64 }; // so that running off the end of one variable does not land in the next
    tilecc_sim_module *module = decoder->module;
    VariableHead head = sim_parse_variable(&decoder->cursor);
    size_t offset = (size_t)round_up((int64_t)module->variable_bytes, head.alignment);
    Text initial = sim_accept(&decoder->cursor, '=') ? parse_initializer(decoder, head.type, offset) : (Text){0};
    if (head.bytes < initial.length) head.bytes = initial.length;
    sim_expect(&decoder->cursor, ';');

    sim_declare_variable(decoder, head, constant ? SPACE_CONSTANT : SPACE_GLOBAL,
                         constant ? PRESET_CONSTANT : PRESET_VARIABLE)
        ->offset = offset;
    module->variable_bytes = offset + head.bytes + GAP;
    vec_push(&module->context, &module->variables,
             (ModuleVariable){copy_string(&module->context, head.name->text), offset, head.bytes, initial.length,
                              (const uint8_t *)initial.data, constant});
}
