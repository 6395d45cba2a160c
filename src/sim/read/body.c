// The statements of a function's body. A call is decoded by decoding the callee in its place.
#include "base/text.h"
#include "sim/isa/isa.h"
#include "sim/read/decoder.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64, MAX_CODE = 1 << 22, MAX_FAMILY = 1 << 22, RECENT_INLININGS = 256 };

void sim_emit_jump(Decoder *decoder, const Symbol *label) {
    vec_push(decoder->cursor.context, &decoder->jumps, (Jump){decoder->code.count, label});
    sim_emit(decoder, sim_jump, 0, 0, NULL);
}

static void declare_registers(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    PtxType type = sim_accept(cursor, TOKEN_DIRECTIVE) ? sim_type_named(cursor->at[-1].name->text + 1) : PTX_NONE;
    if (!type) sim_syntax_error(cursor, "expected the scalar type of a register");
    do {
        Name *name = sim_expect(cursor, TOKEN_WORD)->name;
        uint32_t count = 0;
        if (sim_accept(cursor, '<')) {
            count = sim_expect_count(cursor);
            if (count > MAX_FAMILY) sim_syntax_error(cursor, "the kernel has too many registers");
            sim_expect(cursor, '>');
        }
        sim_declare(decoder, name, SYMBOL_REGISTER, count)->type = type;
    } while (sim_accept(cursor, ','));
    sim_expect(cursor, ';');
}

static void skip_statement(Cursor *cursor) {
    while (cursor->at->kind != ';' && cursor->at->kind != TOKEN_END) cursor->at++;
    sim_expect(cursor, ';');
}

static Inlining read_place(Cursor *cursor) {
    Inlining place = {.file = sim_expect_count(cursor)};
    place.line = sim_expect_count(cursor);
    if (cursor->at->kind == TOKEN_INTEGER) place.column = sim_expect_count(cursor);
    return place;
}

static int own_line_of(const Decoder *decoder, Inlining place) {
    if ((int)place.file == decoder->own_file) return (int)place.line;
    for (int i = decoder->inlinings.count - 1; i >= 0 && i >= decoder->inlinings.count - RECENT_INLININGS; i--) {
        const Inlining *known = &decoder->inlinings.items[i];
        if (known->file == place.file && known->line == place.line && known->column == place.column)
            return known->own_line;
    }
    return 0;
}

// Code that was inlined from another file is reported at the line that called it.
static void read_location(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    int ptx_line = cursor->at[-1].line;
    Inlining place = read_place(cursor);
    bool is_inlined = false;
    while (!is_inlined && cursor->at->line == ptx_line && cursor->at->kind != TOKEN_END) {
        is_inlined = cursor->at->kind == TOKEN_WORD && !strcmp(cursor->at->name->text, "inlined_at");
        cursor->at++;
    }
    if (!is_inlined) decoder->own_file = (int)place.file;
    if ((int)place.file != decoder->own_file) {
        place.own_line = own_line_of(decoder, read_place(cursor));
        vec_push(cursor->context, &decoder->inlinings, place);
    }
    decoder->file = place.own_line ? decoder->own_file : (int)place.file;
    decoder->line = place.own_line ? place.own_line : (int)place.line;
    sim_skip_line(cursor);
}

static void decode_directive(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    if (sim_accept_directive(cursor, ".loc")) {
        read_location(decoder);
    } else if (sim_accept_directive(cursor, ".reg")) {
        declare_registers(decoder);
    } else if (sim_accept_directive(cursor, ".local") || sim_accept_directive(cursor, ".param")) {
        sim_declare_variable(decoder, sim_parse_variable(cursor), SPACE_LOCAL, PRESET_CONSTANT);
        sim_expect(cursor, ';');
    } else if (sim_accept_directive(cursor, ".shared")) {
        sim_declare_variable(decoder, sim_parse_variable(cursor), SPACE_SHARED, PRESET_SHARED);
        sim_expect(cursor, ';');
    } else if (sim_accept_directive(cursor, ".pragma") || sim_accept_directive(cursor, ".callprototype") ||
               sim_accept_directive(cursor, ".branchtargets")) {
        skip_statement(cursor);
    } else {
        sim_syntax_error(cursor, "%s is not supported in a function", cursor->at->name->text);
    }
}

// Makes each name in a function's list of parameters another name for the caller's variable.
static void bind_parameters(Decoder *decoder, const PtxToken *list, const Syntax *actual) {
    Cursor cursor = {decoder->cursor.context, list};
    if (!list || !sim_accept(&cursor, '(')) return;
    for (int i = 0; !sim_accept(&cursor, ')'); i++) {
        if (i > 0) sim_expect(&cursor, ',');
        const Symbol *variable = actual && i < actual->count ? actual->items[i].symbol : NULL;
        if (!sim_accept_directive(&cursor, ".param") || !variable || variable->space != SPACE_LOCAL)
            sim_reject(decoder, "it passes something other than .param variables");
        Symbol *alias = sim_declare(decoder, sim_parse_variable(&cursor).name, SYMBOL_VARIABLE, 0);
        alias->space = SPACE_LOCAL;
        alias->offset = variable->offset;
    }
}

static void inline_call(Decoder *decoder, const Symbol *function, const Syntax *results, const Syntax *arguments) {
    if (decoder->depth > MAX_DEPTH / 4) sim_reject(decoder, "its calls are recursive, or nested too deeply");
    int outer = decoder->scope.count;
    bind_parameters(decoder, function->results, results);
    bind_parameters(decoder, function->parameters, arguments);
    Symbol *end = NEW(decoder->cursor.context, Symbol), *caller_end = decoder->return_label;
    if (decoder->guard >= 0) {
        decoder->guard_negated = !decoder->guard_negated;
        sim_emit_jump(decoder, end);
    }
    decoder->return_label = end;
    decoder->cursor.at = function->body;
    sim_decode_block(decoder);
    end->target = decoder->code.count;
    decoder->return_label = caller_end;
    decoder->modifier_count = 0;
    sim_close_scope(decoder, outer);
}

void sim_decode_call(Decoder *decoder) {
    sim_take(decoder, "uni");
    int first = sim_operand(decoder, 0)->kind == SYNTAX_LIST;
    const Symbol *function = sim_operand(decoder, first)->symbol;
    if (!function || function->kind != SYMBOL_FUNCTION) sim_reject(decoder, "it is an indirect call");
    const Syntax *arguments = first + 1 < decoder->operand_count ? sim_operand(decoder, first + 1) : NULL;
    if (function->body)
        inline_call(decoder, function, first ? sim_operand(decoder, 0) : NULL, arguments);
    else if (!strcmp(function->name->text, "__assertfail"))
        sim_emit(decoder, sim_trap, 0, 0, NULL);
    else
        sim_reject(decoder, format_string(decoder->cursor.context, "%s has no body", function->name->text));
}

static void split_opcode(Decoder *decoder) {
    char *word = (char *)copy_string(decoder->cursor.context, decoder->from->opcode);
    decoder->name = word;
    decoder->modifier_count = 0;
    while ((word = strchr(word, '.'))) {
        *word++ = 0;
        if (decoder->modifier_count == MAX_MODIFIERS) sim_reject(decoder, "it has too many modifiers");
        decoder->modifiers[decoder->modifier_count++] = word;
    }
}

static void decode_operation(void *data) {
    Decoder *decoder = data;
    split_opcode(decoder);
    Decode decode = sim_find_decoder(decoder->name);
    if (!decode) sim_reject(decoder, "");
    Vec(Syntax) items = {0};
    while (decoder->cursor.at->kind != ';') {
        if (items.count) sim_expect(&decoder->cursor, ',');
        vec_push(decoder->cursor.context, &items, sim_parse_operand(decoder));
    }
    decoder->operands = items.items;
    decoder->operand_count = items.count;
    decode(decoder);
    for (int i = 0; i < decoder->modifier_count; i++)
        if (decoder->modifiers[i])
            sim_reject(decoder, format_string(decoder->cursor.context, "it has .%s", decoder->modifiers[i]));
}

static void find_noted_buffers(Decoder *decoder, const char *note, Provenance *from) {
    for (int i = 0; i < COUNT_OF(from->buffers) && *note >= '0' && *note <= '9'; i++) {
        long id = strtol(note, (char **)&note, 10);
        note += strspn(note, ", ");
        vec_each (buffer, decoder->kernel->buffers)
            if (buffer->id == id) from->buffers[i] = buffer;
    }
}

// Reads the opcode, and finds the token that follows the instruction.
static const PtxToken *begin_instruction(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    Context *lasting = &decoder->module->context;
    Provenance *from = NEW(lasting, Provenance);
    *from = (Provenance){.ptx_line = cursor->at->line, .file = decoder->file, .line = decoder->line};
    from->opcode = copy_string(lasting, sim_expect(cursor, TOKEN_WORD)->name->text);
    while (sim_accept(cursor, TOKEN_DIRECTIVE))
        from->opcode = format_string(lasting, "%s%s", from->opcode, cursor->at[-1].name->text);
    Cursor ahead = *cursor;
    skip_statement(&ahead);
    if (sim_accept(&ahead, TOKEN_BUFFER_NOTE)) find_noted_buffers(decoder, ahead.at[-1].name->text, from);
    decoder->from = from;
    return ahead.at;
}

static void decode_guard(Decoder *decoder) {
    decoder->guard = -1;
    if (!sim_accept(&decoder->cursor, '@')) return;
    decoder->guard_negated = sim_accept(&decoder->cursor, '!');
    if (decoder->cursor.at->kind != TOKEN_WORD) sim_expect(&decoder->cursor, TOKEN_WORD);
    Syntax guard = sim_parse_operand(decoder);
    if (guard.type != PTX_PRED) sim_syntax_error(&decoder->cursor, "a guard must be a predicate");
    decoder->guard = (int)guard.value.slot;
}

static void decode_instruction(Decoder *decoder) {
    Context *context = decoder->cursor.context;
    decode_guard(decoder);
    const PtxToken *next = begin_instruction(decoder);
    int code_count = decoder->code.count, jump_count = decoder->jumps.count, scope_count = decoder->scope.count;
    if (code_count > MAX_CODE) sim_syntax_error(&decoder->cursor, "the kernel is too long");
    bool is_placeholder = next->kind == TOKEN_PLACEHOLDER && !strncmp(decoder->from->opcode, "mov.", 4);
    if (!is_placeholder && !context_protect(context, decode_operation, decoder)) {
        if (context->fault.kind != FAULT_KERNEL) fail_again(context);
        decoder->code.count = code_count;
        decoder->jumps.count = jump_count;
        sim_close_scope(decoder, scope_count);
        sim_emit(decoder, sim_unsupported, 0, 0, NULL)->detail =
            copy_string(&decoder->module->context, context->fault.message);
        context->fault.kind = FAULT_NONE;
    }
    decoder->cursor.at = next;
}

static bool is_label(const PtxToken *token) {
    return token[0].kind == TOKEN_WORD && token[1].kind == ':';
}

// A branch may come before its label, and a nested block may use the same name for a label of its own.
static void declare_labels(Decoder *decoder) {
    int depth = 0;
    for (const PtxToken *token = decoder->cursor.at; depth >= 0 && token->kind != TOKEN_END; token++) {
        depth += (token->kind == '{') - (token->kind == '}');
        if (depth == 0 && is_label(token)) sim_declare(decoder, token->name, SYMBOL_LABEL, 0)->body = token + 2;
    }
}

static void decode_statement(Decoder *decoder) {
    Cursor *cursor = &decoder->cursor;
    const PtxToken *token = cursor->at;
    if (token->kind == '{') {
        sim_decode_block(decoder);
    } else if (token->kind == TOKEN_DIRECTIVE) {
        decode_directive(decoder);
    } else if (is_label(token) && token->name->symbol) {
        token->name->symbol->target = decoder->code.count;
        cursor->at += 2;
    } else if (token->kind == TOKEN_END) {
        sim_expect(cursor, '}');
    } else if (!sim_accept(cursor, ';') && !sim_accept(cursor, TOKEN_BUFFER_NOTE) &&
               !sim_accept(cursor, TOKEN_BUFFER_LINE) && !sim_accept(cursor, TOKEN_PLACEHOLDER)) {
        decode_instruction(decoder);
    }
}

void sim_decode_block(Decoder *decoder) {
    sim_expect(&decoder->cursor, '{');
    if (++decoder->depth > MAX_DEPTH) sim_syntax_error(&decoder->cursor, "blocks are nested too deeply");
    int outer = decoder->scope.count;
    declare_labels(decoder);
    while (!sim_accept(&decoder->cursor, '}')) decode_statement(decoder);
    sim_close_scope(decoder, outer);
    decoder->depth--;
}
