// Modifiers and operands of the instruction at hand, and the slots behind them.
#include "sim/read/decoder.h"

#include "base/integer.h"
#include "base/text.h"
#include "sim/isa/isa.h"

#include <stdlib.h>

enum { MAX_SLOTS = 1 << 20, MAX_STATIC_SHARED = 1 << 20 };

void sim_reject(Decoder *decoder, const char *why) {
    fail_as(decoder->cursor.context, FAULT_KERNEL, NOWHERE, "%s", why);
}

bool sim_take(Decoder *decoder, const char *modifier) {
    return sim_take_any(decoder, modifier) == 0;
}

static int position_in(const char *choices, const char *word) {
    for (int position = 0;; position++) {
        const char *letter = word;
        while (*letter && *letter == *choices) letter++, choices++;
        if (!*letter && (!*choices || *choices == ' ')) return position;
        while (*choices && *choices != ' ') choices++;
        if (!*choices++) return -1;
    }
}

int sim_take_any(Decoder *decoder, const char *choices) {
    for (int i = 0; i < decoder->modifier_count; i++) {
        int position = decoder->modifiers[i] ? position_in(choices, decoder->modifiers[i]) : -1;
        if (position < 0) continue;
        decoder->modifiers[i] = NULL;
        return position;
    }
    return -1;
}

int sim_take_one(Decoder *decoder, const char *choices) {
    int position = sim_take_any(decoder, choices);
    if (position < 0) sim_reject(decoder, format_string(decoder->cursor.context, "it needs one of: %s", choices));
    return position;
}

const char *sim_take_prefixed(Decoder *decoder, const char *prefix) {
    for (int i = 0; i < decoder->modifier_count; i++) {
        const char *modifier = decoder->modifiers[i];
        if (!modifier || strncmp(modifier, prefix, strlen(prefix)) != 0) continue;
        decoder->modifiers[i] = NULL;
        return modifier + strlen(prefix);
    }
    return NULL;
}

PtxType sim_peek_type(const Decoder *decoder) {
    PtxType type = PTX_NONE;
    for (int i = 0; i < decoder->modifier_count && !type; i++)
        if (decoder->modifiers[i]) type = sim_type_named(decoder->modifiers[i]);
    return type;
}

PtxType sim_take_type(Decoder *decoder) {
    PtxType type = sim_peek_type(decoder);
    if (!type) sim_reject(decoder, "its types are not known");
    sim_take(decoder, SIM_TYPES[type].name);
    return type;
}

Space sim_take_space(Decoder *decoder) {
    static const Space SPACES[] = {SPACE_GENERIC, SPACE_GLOBAL, SPACE_CONSTANT,  SPACE_SHARED,    SPACE_SHARED,
                                   SPACE_CLUSTER, SPACE_LOCAL,  SPACE_PARAMETER, SPACE_PARAMETER, SPACE_PARAMETER};
    return SPACES[1 +
                  sim_take_any(decoder,
                               "global const shared shared::cta shared::cluster local param param::entry param::func")];
}

int sim_take_vector(Decoder *decoder) {
    return 1 << (1 + sim_take_any(decoder, "v2 v4 v8"));
}

void sim_take_cache_hints(Decoder *decoder) {
    if (sim_take(decoder, "L2::cache_hint") && decoder->operand_count > 0) decoder->operand_count--;
    while (sim_take_prefixed(decoder, "L1::") || sim_take_prefixed(decoder, "L2::")) continue;
    sim_take_any(decoder, "ca cg cs lu cv wb wt");
}

unsigned sim_take_order(Decoder *decoder, unsigned otherwise) {
    enum { BOTH = ORDER_STRONG | ORDER_ACQUIRE | ORDER_RELEASE };
    static const unsigned ORDERS[] = {
        ORDER_WEAK, ORDER_STRONG, ORDER_STRONG, ORDER_STRONG | ORDER_ACQUIRE, ORDER_STRONG | ORDER_RELEASE, BOTH, BOTH};
    sim_take_any(decoder, "cta cluster gpu sys");
    int position = sim_take_any(decoder, "weak volatile relaxed acquire release acq_rel sc");
    return position < 0 ? otherwise : ORDERS[position];
}

void sim_take_scoped_order(Decoder *decoder, Instruction *in, unsigned otherwise) {
    int scope = sim_take_any(decoder, "cta cluster gl");
    in->scope = scope < 0 ? SCOPE_GPU : (Scope)scope;
    in->order = sim_take_order(decoder, otherwise);
    if (in->order) decoder->kernel->scopes |= 1U << in->scope;
    if (in->order & ORDER_RELEASE) decoder->kernel->uses |= USES_RELEASES;
}

const Syntax *sim_operand(Decoder *decoder, int index) {
    if (index >= decoder->operand_count) sim_reject(decoder, "it has too few operands");
    return &decoder->operands[index];
}

void sim_expect_items(Decoder *decoder, const Syntax *list, int count) {
    if ((list->kind == SYNTAX_LIST ? list->count : 1) != count)
        sim_reject(decoder, format_string(decoder->cursor.context, "one of its vectors must have %d values", count));
}

const Syntax *sim_item(Decoder *decoder, const Syntax *list, int index) {
    bool several = list->kind == SYNTAX_LIST || list->kind == SYNTAX_ADDRESS;
    if (index >= (several ? list->count : 1)) sim_reject(decoder, "one of its vectors is too short");
    return several ? &list->items[index] : list;
}

int64_t sim_immediate(Decoder *decoder, int index) {
    const Syntax *syntax = sim_operand(decoder, index);
    if (syntax->kind != SYNTAX_NUMBER) sim_reject(decoder, "it has a register where a constant must be");
    return (int64_t)syntax->bits;
}

Value sim_scratch(Decoder *decoder, int bits) {
    Value value = {decoder->kernel->slot_count, bits, 0};
    decoder->kernel->slot_count += (uint32_t)(bits + 31) / 32;
    if (decoder->kernel->slot_count > MAX_SLOTS)
        sim_syntax_error(&decoder->cursor, "the kernel has too many registers");
    return value;
}

Value sim_preset(Decoder *decoder, PresetKind kind, uint64_t value, int bits) {
    bool wide = bits > 32;
    if (kind != PRESET_CONSTANT) {
        vec_each (preset, decoder->kernel->presets)
            if (preset->kind == kind && preset->value == value && preset->wide == wide)
                return (Value){preset->slot, bits, 0};
    }
    Value result = sim_scratch(decoder, bits);
    vec_push(&decoder->module->context, &decoder->kernel->presets, (Preset){kind, result.slot, wide, value});
    return result;
}

Value sim_constant(Decoder *decoder, uint64_t value, int bits) {
    if (bits > 64) sim_reject(decoder, "it has a 128-bit constant");
    value &= low_bits(bits);
    if (!value) return (Value){ZERO_SLOT, bits, 0};
    Map *constants = &decoder->constants[bits > 32];
    const void *key = (const void *)(uintptr_t)value; // NOLINT(performance-no-int-to-ptr): never dereferenced
    Value *known = map_get(constants, key);
    if (!known) {
        known = NEW(decoder->cursor.context, Value);
        *known = sim_preset(decoder, PRESET_CONSTANT, value, bits);
        map_put(decoder->cursor.context, constants, key, known);
    }
    return (Value){known->slot, bits, 0};
}

static uint64_t number_as(const Syntax *number, PtxType type) {
    if (type == PTX_PRED) return number->bits ? UINT32_MAX : 0;
    if (number->type == PTX_S64 || number->type == type) return number->bits;
    if (type == PTX_F32 || type == PTX_F64 || type == PTX_F16 || type == PTX_BF16)
        return sim_encode(type, sim_decode(number->type, number->bits), ROUND_EVEN, false);
    return number->bits;
}

// C++ calls a variable `tile` within a function `_ZZ<function>E4tile`.
static const char *plain_name(const char *name) {
    for (const char *at = strncmp(name, "_ZZ", 3) ? NULL : strchr(name, 'E'); at; at = strchr(at + 1, 'E')) {
        char *rest;
        unsigned long length = strtoul(at + 1, &rest, 10);
        if (length && strlen(rest) == length) return rest;
    }
    return name;
}

static void place_shared(Decoder *decoder, Symbol *symbol) {
    SimKernel *kernel = decoder->kernel;
    symbol->placed_in = kernel;
    if (symbol->base == PRESET_DYNAMIC_SHARED) {
        if (symbol->alignment > kernel->dynamic_alignment) kernel->dynamic_alignment = symbol->alignment;
        return;
    }
    symbol->offset = (uint64_t)round_up(kernel->static_shared_end, symbol->alignment);
    if (symbol->offset + symbol->bytes > MAX_STATIC_SHARED)
        sim_syntax_error(&decoder->cursor, "%s does not fit in shared memory", symbol->name->text);
    kernel->static_shared_end = (uint32_t)(symbol->offset + symbol->bytes);
    Context *lasting = &decoder->module->context;
    vec_push(lasting, &kernel->variables,
             (SharedBuffer){copy_string(lasting, plain_name(symbol->name->text)), -1, (uint32_t)symbol->offset,
                            (uint32_t)symbol->bytes, false});
}

static Value address_of(Decoder *decoder, Symbol *symbol, uint64_t offset, int bits) {
    if (symbol->kind != SYMBOL_VARIABLE) sim_reject(decoder, "it takes the address of code");
    if (symbol->space == SPACE_SHARED && symbol->placed_in != decoder->kernel) place_shared(decoder, symbol);
    offset += symbol->offset;
    return symbol->base == PRESET_CONSTANT ? sim_constant(decoder, offset, bits)
                                           : sim_preset(decoder, symbol->base, offset, bits);
}

Value sim_read(Decoder *decoder, const Syntax *syntax, PtxType type) {
    int bits = type_bits(type);
    if (syntax->kind == SYNTAX_LIST && syntax->count == 1) syntax = syntax->items;
    if (syntax->kind == SYNTAX_NUMBER) return sim_constant(decoder, number_as(syntax, type), bits);
    if (syntax->kind == SYNTAX_SYMBOL && bits <= 64) return address_of(decoder, syntax->symbol, syntax->bits, bits);
    if (syntax->kind != SYNTAX_REGISTER || syntax->bits) sim_reject(decoder, "an operand is of the wrong kind");
    if (bits > 32 && syntax->value.bits < bits) sim_reject(decoder, "a register is too narrow");
    Value value = {syntax->value.slot, bits < syntax->value.bits ? bits : syntax->value.bits, 0};
    return syntax->negated ? sim_emit_not(decoder, value) : value;
}

Value sim_write(Decoder *decoder, const Syntax *syntax, PtxType type) {
    if (syntax->kind == SYNTAX_LIST && syntax->count == 1) syntax = syntax->items;
    if (syntax->kind == SYNTAX_SINK) return sim_scratch(decoder, type_bits(type));
    if (syntax->kind != SYNTAX_REGISTER || syntax->symbol == NULL) sim_reject(decoder, "its result is not a register");
    if (syntax->value.bits < type_bits(type)) sim_reject(decoder, "a register is too narrow");
    return syntax->value;
}

Value sim_source(Decoder *decoder, int index, PtxType type) {
    return sim_read(decoder, sim_operand(decoder, index), type);
}

Value sim_result(Decoder *decoder, int index, PtxType type) {
    return sim_write(decoder, sim_operand(decoder, index), type);
}

Value sim_address(Decoder *decoder, int index, Space *space) {
    const Syntax *address = sim_operand(decoder, index);
    if (address->kind != SYNTAX_ADDRESS) sim_reject(decoder, "an address has no brackets");
    const Syntax *base = sim_item(decoder, address, 0);
    if (base->kind == SYNTAX_NUMBER) return sim_constant(decoder, base->bits, 64);
    if (base->kind != SYNTAX_REGISTER && base->kind != SYNTAX_SYMBOL) sim_reject(decoder, "an address is malformed");
    Value value = base->value;
    if (base->kind == SYNTAX_SYMBOL) {
        value = address_of(decoder, base->symbol, 0, 64);
        if (space) *space = base->symbol->space;
    }
    value.offset = (int32_t)base->bits;
    return value;
}

void sim_add(Decoder *decoder, Values *values, Value value) {
    vec_push(decoder->cursor.context, values, value);
}

Instruction *sim_emit(Decoder *decoder, Execute execute, int result_count, int count, const Value *operands) {
    vec_push(decoder->cursor.context, &decoder->code,
             (Instruction){
                 .execute = execute,
                 .operands = duplicate(&decoder->module->context, operands, sizeof(Value) * (size_t)count),
                 .result_count = result_count,
                 .operand_count = count,
                 .guard = decoder->guard,
                 .guard_negated = decoder->guard_negated,
                 .from = decoder->from,
             });
    return &vec_last(decoder->code);
}
