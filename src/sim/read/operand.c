// Names in scope, and operands as they are written.
#include "base/text.h"
#include "sim/isa/isa.h"
#include "sim/read/decoder.h"

enum { MAX_NESTING = 3 };

Symbol *sim_declare(Decoder *decoder, Name *name, SymbolKind kind, uint32_t count) {
    Context *context = decoder->cursor.context;
    Symbol *symbol = NEW(context, Symbol), **meaning = count ? &name->family : &name->symbol;
    *symbol = (Symbol){.kind = kind, .name = name, .hidden = *meaning, .serial = ++decoder->serial, .count = count};
    if (kind == SYMBOL_REGISTER) symbol->slots = NEW_ARRAY(context, uint32_t, count ? count : 1);
    vec_push(context, &decoder->scope, symbol);
    return *meaning = symbol;
}

void sim_close_scope(Decoder *decoder, int outer_count) {
    while (decoder->scope.count > outer_count) {
        Symbol *symbol = decoder->scope.items[--decoder->scope.count];
        *(symbol->count ? &symbol->name->family : &symbol->name->symbol) = symbol->hidden;
    }
}

typedef struct {
    const char *name; // one that ends with a dot takes an axis
    PresetKind kind;
    uint64_t value;
} SpecialRegister;

static const SpecialRegister SPECIAL_REGISTERS[] = {
    {"%tid.", PRESET_TID, 0},
    {"%ntid.", PRESET_NTID, 0},
    {"%ctaid.", PRESET_CTAID, 0},
    {"%nctaid.", PRESET_NCTAID, 0},
    {"%clusterid.", PRESET_CLUSTERID, 0},
    {"%nclusterid.", PRESET_NCLUSTERID, 0},
    {"%cluster_ctaid.", PRESET_CLUSTER_CTAID, 0},
    {"%cluster_nctaid.", PRESET_CLUSTER_NCTAID, 0},
    {"%cluster_ctarank", PRESET_CLUSTER_RANK, 0},
    {"%cluster_nctarank", PRESET_CLUSTER_SIZE, 0},
    {"%laneid", PRESET_LANE, 0},
    {"%warpid", PRESET_WARP, 0},
    {"%nwarpid", PRESET_CONSTANT, 64},
    {"%smid", PRESET_SM, 0},
    {"%nsmid", PRESET_SM_COUNT, 0},
    {"%dynamic_smem_size", PRESET_DYNAMIC_BYTES, 0},
    {"%lanemask_lt", PRESET_LANES, 1},
    {"%lanemask_eq", PRESET_LANES, 2},
    {"%lanemask_le", PRESET_LANES, 3},
    {"%lanemask_gt", PRESET_LANES, 4},
    {"%lanemask_ge", PRESET_LANES, 6},
    {"WARP_SZ", PRESET_CONSTANT, WARP_LANES},
};

static Value special_register(Decoder *decoder, const char *name) {
    for (int i = 0; i < COUNT_OF(SPECIAL_REGISTERS); i++) {
        const SpecialRegister *row = &SPECIAL_REGISTERS[i];
        size_t length = strlen(row->name);
        if (strncmp(name, row->name, length) != 0) continue;
        if (row->name[length - 1] != '.' && !name[length]) return sim_preset(decoder, row->kind, row->value, 32);
        if (row->name[length - 1] == '.' && name[length] >= 'x' && name[length] <= 'z' && !name[length + 1])
            return sim_preset(decoder, row->kind, (uint64_t)(name[length] - 'x'), 32);
    }
    if (!strcmp(name, "%clock") || !strcmp(name, "%clock64") || !strcmp(name, "%globaltimer"))
        return sim_emit_clock(decoder);
    if (!strncmp(name, "%envreg", 7) || !strcmp(name, "%gridid") || !strncmp(name, "%pm", 3) || strstr(name, "smem"))
        sim_reject(decoder, format_string(decoder->cursor.context, "%s has no value here", name));
    sim_syntax_error(&decoder->cursor, "%s is not declared", name);
}

static Syntax parse_name(Decoder *decoder, Name *name) {
    if (!strcmp(name->text, "_")) return (Syntax){.kind = SYNTAX_SINK};
    Symbol *symbol = name->symbol, *family = name->stem ? name->stem->family : NULL;
    while (family && name->index >= family->count) family = family->hidden;
    if (family && (!symbol || family->serial > symbol->serial)) symbol = family;
    if (!symbol) return (Syntax){.kind = SYNTAX_REGISTER, .value = special_register(decoder, name->text)};
    if (symbol->kind != SYMBOL_REGISTER) return (Syntax){.kind = SYNTAX_SYMBOL, .symbol = symbol};

    uint32_t *slot = &symbol->slots[symbol == family ? name->index : 0];
    int bits = type_bits(symbol->type);
    if (!*slot) *slot = sim_scratch(decoder, bits).slot;
    return (Syntax){.kind = SYNTAX_REGISTER, .value = {*slot, bits, 0}, .type = symbol->type, .symbol = symbol};
}

static Syntax parse_nested(Decoder *decoder, int depth);

static Syntax parse_list(Decoder *decoder, SyntaxKind kind, int close, int depth) {
    Cursor *cursor = &decoder->cursor;
    Vec(Syntax) items = {0};
    if (cursor->at->kind != close) {
        do vec_push(cursor->context, &items, parse_nested(decoder, depth + 1));
        while (sim_accept(cursor, ','));
    }
    sim_expect(cursor, close);
    return (Syntax){.kind = kind, .items = items.items, .count = items.count};
}

static Syntax parse_number(Cursor *cursor) {
    bool negative = sim_accept(cursor, '-');
    const PtxToken *token = cursor->at;
    Syntax number = {.kind = SYNTAX_NUMBER, .type = PTX_S64};
    if (sim_accept(cursor, TOKEN_SINGLE) || sim_accept(cursor, TOKEN_DOUBLE)) {
        number.type = token->kind == TOKEN_SINGLE ? PTX_F32 : PTX_F64;
        number.bits = token->bits ^ (uint64_t)negative << (type_bits(number.type) - 1);
    } else if (sim_accept(cursor, TOKEN_INTEGER)) {
        number.bits = negative ? 0 - token->bits : token->bits;
    } else {
        sim_syntax_error(cursor, "expected an operand");
    }
    return number;
}

// Inline assembly leaves sums of products behind.
static uint64_t parse_term(Cursor *cursor) {
    uint64_t product = parse_number(cursor).bits;
    while (sim_accept(cursor, '*')) product *= parse_number(cursor).bits;
    return product;
}

static Syntax parse_nested(Decoder *decoder, int depth) {
    Cursor *cursor = &decoder->cursor;
    if (depth > MAX_NESTING) sim_syntax_error(cursor, "an operand is nested too deeply");
    if (sim_accept(cursor, '{')) return parse_list(decoder, SYNTAX_LIST, '}', depth);
    if (sim_accept(cursor, '(')) return parse_list(decoder, SYNTAX_LIST, ')', depth);
    if (sim_accept(cursor, '[')) return parse_list(decoder, SYNTAX_ADDRESS, ']', depth);
    bool negated = sim_accept(cursor, '!');
    Syntax syntax = sim_accept(cursor, TOKEN_WORD) ? parse_name(decoder, cursor->at[-1].name) : parse_number(cursor);
    syntax.negated = negated;
    while (syntax.kind == SYNTAX_NUMBER && sim_accept(cursor, '*')) syntax.bits *= parse_number(cursor).bits;
    while (sim_accept(cursor, '+') || cursor->at->kind == '-') syntax.bits += parse_term(cursor);
    return syntax;
}

Syntax sim_parse_operand(Decoder *decoder) {
    Syntax syntax = parse_nested(decoder, 0);
    if (sim_accept(&decoder->cursor, '|')) {
        syntax.second = NEW(decoder->cursor.context, Syntax);
        *syntax.second = parse_nested(decoder, 0);
    }
    return syntax;
}
